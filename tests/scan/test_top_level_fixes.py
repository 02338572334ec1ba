"""A fix outside any function is mined from a real repository, and then found in copies of its file."""

import pytest

from fedvul.core.errors import InputError
from fedvul.scan.scanner import scan_tree
from tests.cli.test_mine import FIX, Scratch

PARSE = "import os\nfrom xml.etree.ElementTree import parse\n\ndef load(path):\n    return parse(path)\n"
#: Each has a file, the flawed text, the fix, and a line that a drifted copy gains before the flaw.
CASES = {
    "pattern.js": ("const RE = /(a+)+$/;\nfunction ok(s) { return RE.test(s); }\n", "(a+)+", "a+", "let n = count(1);"),
    "pattern.py": ('import re\nRE = re.compile(r"(a+)+$")\n', "(a+)+", "a+", "LOG = logging.getLogger('a')"),
    "flag.py": ("DEBUG = True\n", "True", "False", "VERBOSE = True"),
    "V.java": (
        'class V {\n static final Pattern P = Pattern.compile("(a+)+$");\n boolean ok() { return true; }\n}\n',
        *("(a+)+", "a+", "import java.util.List;"),
    ),
    "imports.py": (PARSE, "xml.etree", "defusedxml", "import sys"),
    "imports.js": ("import parse from 'lax';\nexport function f(a) { return parse(a); }\n", "lax", "strict", "run();"),
}


@pytest.fixture
def repo(tmp_path):
    return Scratch(tmp_path / "widget")


def flagged(repo, tree, files):
    tree.mkdir()
    for name, text in files.items():
        (tree / name).write_text(text)
    findings = scan_tree(tree, fixes=[repo.out], evidence="known-fix", gitignore=False).findings
    return {one.file.rpartition("/")[2]: one.lines[0].text for one in findings}


def test_a_small_fix_is_found_in_its_file_and_in_a_drifted_copy_but_not_once_it_is_made(repo, tmp_path):
    repo.commit("Start", {name: text for name, (text, *_) in CASES.items()})
    files, expected = {}, {}
    for number, (name, (text, old, new, extra)) in enumerate(CASES.items()):
        fixed = text.replace(old, new)
        repo.commit(f"Fix CVE-2024-100{number}", {name: fixed})
        files |= {
            f"a_{name}": text,
            f"b_{name}": f"{extra}\n{text}",
            f"c_{name}": fixed,
            f"d_{name}": f"{extra}\n{fixed}",
        }
        line = next(line.strip() for line in text.split("\n") if old in line)
        expected |= {f"a_{name}": line, f"b_{name}": line}
    repo.mine()
    assert flagged(repo, tmp_path / "tree", files) == expected


def test_only_a_long_literal_is_enough_without_the_code_around_it(repo, tmp_path):
    rest = "import os\nROOT = os.environ['ROOT']\nos.makedirs(ROOT, exist_ok=True)\nos.chdir(os.path.join(ROOT, 'a'))\n"
    lines = {"a.py": "MAIL = r'^([a-z0-9]+[._-]?)+@[a-z]+[.][a-z]+$'\n", "b.py": "HOST = '0.0.0.0'\n"}
    repo.commit("Start", {name: rest + line for name, line in lines.items()})
    repo.commit(FIX, {name: rest + line.replace("?)+", ")*").replace("0.0.0.0", "::1") for name, line in lines.items()})
    repo.mine()
    assert list(flagged(repo, tmp_path / "tree", lines)) == ["a.py"]


def test_another_file_with_the_same_import_or_an_ignore_comment_is_quiet(repo, tmp_path):
    repo.commit("Start", {"a.py": PARSE})
    repo.commit(FIX, {"a.py": PARSE.replace("xml.etree", "defusedxml")})
    repo.mine()
    others = "".join(f"from widget.part{number} import first, second\n" for number in range(9))
    files = {"a.py": PARSE, "b.py": others + PARSE, "c.py": PARSE.replace("parse\n", "parse  # fedvul: ignore\n", 1)}
    assert list(flagged(repo, tmp_path / "tree", files)) == ["a.py"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"a.py": PARSE.replace("\n\n", "  # why\n")}, "beyond its layout"),
        ({"a.py": f"import sys\n{PARSE}"}, "changing imports"),
        ({"a.py": f"{PARSE}def new():\n    pass\n"}, "only adding"),
        ({"a.min.js": "f(2)"}, "no source file that fedvul reads"),
    ],
)
def test_a_commit_without_a_pair_is_given_its_true_reason(repo, change, reason):
    repo.commit("Start", {"a.py": PARSE, "a.min.js": "f(1)"})
    repo.commit(FIX, change)
    with pytest.raises(InputError, match=reason):
        repo.mine()
