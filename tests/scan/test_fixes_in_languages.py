"""Invented fixes in other languages than C go from a table to the findings of a scan."""

import json
import textwrap
from pathlib import Path

import pytest

from fedvul.data.fixes import matching
from fedvul.data.fixes.checks import accepted
from fedvul.data.fixes.packing import pack
from fedvul.data.fixes.pairs import FixPair, read_pairs
from fedvul.data.fixes.signature import signatures_of
from fedvul.data.fixes.signature_set import SignatureSet, as_set
from fedvul.data.fixes.sources import read_fixes
from fedvul.data.fixes.withholding import withheld_among
from fedvul.scan.scanner import scan_tree

STORED = Path(__file__).parents[1] / "formats" / "signatures-languages-v1"
CVE = "CVE-2024-12345"
PYTHON = """def send_report(self, name):
    target = os.path.join(self.report_folder, name)
    self.audit_log.info('sending a report', target)
    with open(target, 'rb') as stream:
        return self.reply(stream.read(), kind='report')
"""
PYTHON_FIXED = PYTHON.replace("    target =", "    if '..' in name:\n        raise Forbidden(name)\n    target =")
SCRIPT = """function (target, source) {
  for (const key of Object.keys(source)) {
    if (typeof source[key] === 'object') target[key] = this.mergeDeep(target[key] || {}, source[key]);
    else target[key] = source[key];
  }
  this.emit('merged', target);
  return target;
}"""
SCRIPT_FIXED = SCRIPT.replace("    if (typeof", "    if (key === '__proto__') continue;\n    if (typeof")
JAVA = """Document readFeed(InputStream stream) {
    DocumentBuilderFactory factory = DocumentBuilderFactory.newInstance();
    factory.setNamespaceAware(true);
    return factory.newDocumentBuilder().parse(stream);
}"""
JAVA_FIXED = JAVA.replace("    return", "    factory.setFeature(NO_DOCTYPE, true);\n    return")


@pytest.fixture
def table(tmp_path):
    def write(flawed, fixed, **columns):
        rows = ({"code": code, "label": label, "pair": "1", "cves": CVE} for label, code in enumerate((fixed, flawed)))
        (path := tmp_path / "fixes.jsonl").write_text("".join(json.dumps(row | columns) + "\n" for row in rows))
        return path

    return write


@pytest.fixture
def found(tmp_path):
    def scan(fixes, **files):
        (tree := tmp_path / "tree").mkdir()
        for name, text in files.items():
            (tree / name.replace("_", ".")).write_text(text)
        findings = scan_tree(tree, fixes=[fixes], evidence="known-fix", gitignore=False).findings
        return sorted((one.file, one.function, one.lines[0].text) for one in findings)

    return scan


def as_method(code):
    return "class Reports:\n    @route('/report')\n" + textwrap.indent(code, "    ")


def test_a_row_without_decorators_matches_the_method_in_a_file(table, found):
    fork = PYTHON.replace("'", '"').replace("target", "where").replace("send_report", "download")
    files = {"a_py": as_method(PYTHON), "b_py": as_method(PYTHON_FIXED), "c_py": fork}
    assert found(table(PYTHON, PYTHON_FIXED, path="views.py"), **files) == [
        ("a.py", "Reports.send_report", "target = os.path.join(self.report_folder, name)"),
        ("c.py", "download", "where = os.path.join(self.report_folder, name)"),
    ]


def test_a_fix_that_only_adds_a_decorator(table, found):
    fixes = table(PYTHON, f"@login_required\n{PYTHON}", language="python")
    files = {"a_py": as_method(PYTHON), "b_py": as_method(f"@login_required\n{PYTHON}")}
    assert [file for file, _, _ in found(fixes, **files)] == ["a.py"]


def test_a_fix_that_only_indents(table, found):
    flawed = PYTHON.replace("    with", "    if self.is_public:\n        self.count(name)\n    with")
    fixed = flawed.replace("    with", "        with").replace("        return", "            return")
    assert [one[0] for one in found(table(flawed, fixed, language="python"), a_py=flawed, b_py=fixed)] == ["a.py"]


def test_a_nameless_function_is_found_in_a_bundle_and_in_typescript_whatever_the_style(table, found):
    def bundled(code):
        inner = code.replace("function ", "function merge").replace("'", '"').replace(";", "")
        return f"(function () {{\nfunction library(exports) {{\n{inner}\nexports.merge = merge\n}}\n}})()\n"

    files = {"a_js": bundled(SCRIPT), "b_js": bundled(SCRIPT_FIXED), "c_ts": f"export default {SCRIPT}"}
    assert [one[:2] for one in found(table(SCRIPT, SCRIPT_FIXED, language="javascript"), **files)] == [
        ("a.js", "library.merge"),
        ("c.ts", "<anonymous>"),
    ]


def test_a_signature_matches_only_its_own_language(table, found):
    files = {
        "A_java": f"class A {{ @Override public {JAVA} }}",
        "B_java": f"class B {{ public {JAVA_FIXED} }}",
        "a_cpp": JAVA,
    }
    assert [one[:2] for one in found(table(JAVA, JAVA_FIXED, path="Feed.java"), **files)] == [("A.java", "A.readFeed")]


def test_a_signature_of_c_does_not_match_the_same_text_in_java(table, found):
    files = {"A_java": f"class A {{ {JAVA} }}", "a_cpp": JAVA}
    assert [one[0] for one in found(table(JAVA, JAVA_FIXED), **files)] == ["a.cpp"]


def test_a_fix_at_the_top_level(table, found):
    script = "import os, sys\nhost = sys.argv[1]\nprint('checking', host)\nos.system('ping -c 1 ' + host)\n"
    fixed = script.replace("+ host", "+ shlex.quote(host)")
    files = {"a_py": f"def idle():\n    pass\n{script}", "b_py": fixed, "c_py": "import os, sys\nprint(sys.argv)\n"}
    assert found(table(script, fixed, path="check.py"), **files) == [
        ("a.py", "<module>", "os.system('ping -c 1 ' + host)")
    ]


def test_a_pair_of_files_is_cut_into_its_functions(table):
    flawed, fixed = (f"def idle():\n    pass\n\n{code}" for code in (PYTHON, PYTHON_FIXED))
    (pair,) = read_pairs(table(flawed, fixed, path="views.py"))
    assert (pair.name, pair.language, pair.fixed) == ("send_report", "python", PYTHON_FIXED.strip())


def test_a_shared_signature_finds_the_flaw_at_another_site(found, tmp_path):
    shared = accepted(pack(signatures_of([FixPair(PYTHON, PYTHON_FIXED, (CVE,), language="python")])), "acme")
    as_set(shared).write(fixes := tmp_path / "shared.safetensors")
    assert [one[0] for one in found(fixes, a_py=PYTHON, b_py=PYTHON_FIXED)] == ["a.py"]


def test_a_shared_signature_of_what_most_functions_have_is_refused(caplog):
    vague = FixPair("def get(a):\n    return a", "def get(a):\n    a.check()\n    return a", (CVE,), language="python")
    assert accepted(pack(signatures_of([vague])), "acme") == [] and "would match almost any function" in caplog.text


def test_a_later_fix_of_a_withheld_function_stays():
    later = PYTHON_FIXED.replace("'rb'", "'r'")
    secret = FixPair(PYTHON, PYTHON_FIXED, (CVE,), language="python", time=1)
    follower = FixPair(PYTHON_FIXED, later, ("CVE-2024-54321",), language="python", time=2)
    assert set(withheld_among([secret, follower], [CVE], "")) == {secret, follower}


def test_files_of_a_language_without_signatures_are_not_outlined(table, found, monkeypatch):
    outlined, stock = [], matching.outline_of
    monkeypatch.setattr(matching, "outline_of", lambda code, *more: outlined.append(code) or stock(code, *more))
    found(table(JAVA, JAVA_FIXED, path="Feed.java"), A_java=f"class A {{ {JAVA} }}", a_py=PYTHON, a_c=JAVA)
    assert outlined == [JAVA]


def test_a_stored_file_finds_its_flaws_and_is_what_its_table_still_gives():
    found = scan_tree(STORED, fixes=STORED / "fixes.parquet", evidence="known-fix").findings
    assert sorted((*Path(one.file).parts[-2:], one.function, one.evidence[0].lines[0].line) for one in found) == [
        ("flawed", "Feed.java", "Feed.readFeed", 7),
        ("flawed", "merge.js", "<module>", 1),
        ("flawed", "merge.js", "merge", 5),
        ("flawed", "parsing.py", "<module>", 1),
        ("flawed", "reports.py", "Reports.erase", 8),
        ("flawed", "reports.py", "Reports.send_report", 3),
    ]
    assert list(read_fixes(STORED / "fixes.jsonl").signatures) == list(SignatureSet.read(STORED / "fixes.parquet"))
