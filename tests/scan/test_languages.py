import json
import subprocess
import sys
from pathlib import Path

import pytest

import fedvul
from fedvul.analysis.code import Code
from fedvul.analysis.functions import extract_functions
from fedvul.scan.definitions import definitions
from tests.scan.sources import commit, function, git, names

PYTHON = "import os\n\n\ndef run(a):\n    if a:\n        a = 1\n    return a\n\n\nlimit = run(2)\n"
JAVA = "class A {\n    int f(int a) { return a; }\n    int f(String a) { return 0; }\n}\n"
SCRIPT = (
    "const app = make();\napp.get('/a', (q, r) => {\n  r.end();\n}, x => x); go(function () {});\napp.listen(80);\n"
)
SOURCES = {"a.py": PYTHON, "A.java": JAVA, "a.js": SCRIPT}
LOOSE = "int before(void) { return 0; }\nif (ready) {\n    char line[8];\n    gets(line);\n}\n"


def test_the_summary_names_a_function_that_is_too_deep_to_search_for_flows(tmp_path):
    (tmp_path / "a.js").write_text("function f() {}\nfunction g(a) {" + "if (a) {\n" * 50 + "b();" + "}" * 51)
    for report in (fedvul.scan_tree(tmp_path), fedvul.scan_tree(tmp_path)):  # The second is from the cache.
        assert report.summary.partly_analysed == ["a.js:2"]
        assert all("1 function (a.js:2)" in shown for shown in (report.text(), report.html(), report.sarif()))


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("python", PYTHON),
        ("python", "def f():\n    pass\nx = f()\nclass A:\n    def g(self): pass\n    n = 2\n"),
        ("java", JAVA),
        ("javascript", SCRIPT),
        ("javascript", "function f(){}g();function f(){}\n"),
        ("c", "void f(){} void f(){}\n"),
    ],
)
def test_a_definition_gives_back_the_code_that_a_model_was_trained_on(language, text):
    found = definitions(text := Code(text, language))
    codes = [one.code_in(text) for one in found]
    assert codes == [one.code for one in extract_functions(text)] and {code.language for code in codes} == {language}
    assert len({one.signature for one in found}) == len({(one.start, one.end) for one in found}) == len(found)


def test_a_model_scores_only_its_own_languages_unless_asked(everything, write):
    write(SOURCES | {"a.c": function("f")})
    report = everything()
    assert names(report) == ["f"] and report.summary.functions == 1
    assert report.summary.other_languages == {"java": 2, "javascript": 4, "python": 2}
    assert all("2 in Python" in shown for shown in (report.text(), report.html(), report.sarif()))
    asked = everything(any_language=True)
    assert len(asked.findings) == 9 and not asked.summary.other_languages
    for finding in asked.findings:
        for line in (finding.head, *finding.lines):
            assert Path(finding.file).read_text().split("\n")[line.line - 1][line.column - 1 :].startswith(line.text)


def test_indentation_is_a_change_only_where_it_has_a_meaning(everything, write):
    write(SOURCES)
    git("init")
    commit()
    write({name: text.replace("    ", "\t").replace("\n", "\n\n") for name, text in SOURCES.items()})
    assert names(everything(diff="HEAD", any_language=True)) == []
    write({"a.py": PYTHON.replace("    return", "        return")})
    assert names(everything(diff="HEAD", any_language=True)) == ["run"]


def test_an_overload_keeps_its_id_when_another_is_added(everything, write):
    write({"A.java": JAVA})
    write({"baseline": everything(any_language=True).json(), "A.java": JAVA.replace("{\n", "{\n int f() { }\n", 1)})
    assert [one.start_line for one in everything(any_language=True, baseline="baseline").findings] == [2]


@pytest.mark.parametrize(
    ("language", "text", "suppressed"),
    [
        ("python", "# fedvul: ignore\n@cache\ndef f():\n    pass\ndef g():\n    pass\nf()\n", ["f"]),
        ("python", "def f():\n    g()  # fedvul: ignore\ndef g():\n    pass\nf()\n", ["f"]),
        ("python", "def f():\n    # fedvul: ignore\n    g()\nf()\n", ["f"]),
        ("python", "def f():\n    pass\nf()  # fedvul: ignore\ndef g():\n    pass\n", ["<module>"]),
        ("python", "# See src/*.py\n# fedvul: ignore\n\ndef f():\n    pass\n", []),
        ("python", 'def f(x):\n    """fedvul: ignore"""\n    return f"# fedvul: ignore {x}"\n', []),
        ("python", "def f(fedvul: ignore):\n    pass\n", []),
        ("java", "class A {\n /** fedvul: ignore */\n @Deprecated\n void f() {}\n void g() {}\n}", ["A.f"]),
        ("java", 'class A { void f() { g("// fedvul: ignore"); } }', []),
        ("javascript", "// fedvul: ignore\napp.get('/a', (q) => {});\napp.get('/b', (q) => {});", ["<app.get '/a'>"]),
        ("javascript", "function f(x) { return `${x} // fedvul: ignore`; }", []),
        ("javascript", "function f(x) { return <p>fedvul: ignore</p>; }", []),
    ],
)
def test_a_comment_suppresses_in_its_own_syntax_and_never_from_a_string(language, text, suppressed):
    assert [one.name for one in definitions(Code(text, language)) if one.suppressed] == suppressed


@pytest.mark.parametrize(
    ("language", "text", "suppressed"),
    [
        ("python", "def f():\n    a()\n    # fedvul: ignore\ndef g():\n    b()\n", ["f"]),
        ("python", "def f():\n    a()\n\n    # why\n    # fedvul: ignore\n\nb()\n", ["f"]),
        ("python", "class A:\n  def f():\n    a()\n  # fedvul: ignore\n  def g():\n    b()\n", ["A.g"]),
        ("python", "run(key=lambda a: a)  # fedvul: ignore\n", ["<module>", "key"]),
        ("javascript", "go(() => { a(); }, 5); // fedvul: ignore\nfunction g() {}", ["<go>"]),
        ("javascript", "go(() => { a(); }); b(); // fedvul: ignore\n", ["<module>"]),
    ],
)
def test_a_comment_at_the_end_of_a_function_is_its_own(language, text, suppressed):
    assert [one.name for one in definitions(Code(text, language)) if one.suppressed] == suppressed


def test_scripts_are_read_by_their_first_line_and_templates_are_counted(write):
    tool = "#!/usr/bin/env -S python3.11 -u\nimport os\ndef f():\n    os.system('ls ' + input())\n"
    others = {"run": "#!/bin/sh\n", "a.cgi": "#! /usr/bin/perl -w\n", "a.c.in": "", "a.rake": ""}
    write(others | {"tool": tool, "LICENSE": "Free.", "Makefile.in": "", "notes.txt": tool})
    git("init")
    commit()
    whole = fedvul.scan_tree(".")
    assert [finding.file for finding in whole.findings] == ["tool"] and whole.summary.files == 1
    assert whole.summary.unsupported == {"#!sh": 1, "#!perl": 1, ".c.in": 1, ".rake": 1}
    write({"tool": tool + "def g():\n    os.system(input())\n", "run": "#!/bin/sh\nls\n"})
    changed = fedvul.scan_tree(".", diff="HEAD")
    assert [finding.function for finding in changed.findings] == ["g"]
    assert changed.unread_changes == {"unsupported language": ["run"]}


def test_a_change_to_code_that_no_statement_holds_is_named(write):
    texts = {
        "branch.c": "void f(void) {\n#ifndef B\n}\n#else\n  char b[8]; CALL; } // the end\n#endif\n",
        "macro.c": "#define DEF(n) void n(void) { char b[8]; CALL; }\nDEF(a)\n",
    }
    write({name: text.replace("CALL", "use(b)") for name, text in texts.items()})
    git("init")
    commit()
    write({name: text.replace("CALL", "gets(b)") for name, text in texts.items()})
    assert fedvul.scan_tree(".", diff="HEAD").unread_changes == {"code that no function holds": list(texts)}


def test_what_is_not_read_is_counted_and_named_when_a_change_touches_it(write):
    unread = {
        "a.min.js": "f();",
        "gen.py": "# @generated\nf()\n",
        "a.rs": "",
        "b.rs": "",
        "c.PHP": "",
        "loose.c": LOOSE,
    }
    write(unread | {"notes.txt": ""})
    git("init")
    commit()
    whole = fedvul.scan_tree(".")
    assert whole.summary.skipped == {"generated": 1, "minified": 1, "unsupported language": 3}
    assert whole.summary.unsupported == {".rs": 2, ".php": 1} and "(2 .rs, 1 .php)" in whole.text()
    assert whole.summary.uncovered_lines == 4 and json.loads(whole.json())["uncovered"] == {"loose.c": [[2, 5]]}
    assert all("loose.c:2-5" in shown for shown in (whole.text(), whole.html(), whole.sarif()))
    write(unread | {"loose.c": "\n" + LOOSE.replace("return 0", "return 1"), "notes.txt": "new"})
    assert fedvul.scan_tree(".", "notes.txt", diff="HEAD").unread_changes == {}
    write({name: unread[name] + "g();" for name in ("a.min.js", "gen.py", "a.rs")})
    write({"loose.c": LOOSE.replace("ready", "done")})
    report = fedvul.scan_tree(".", diff="HEAD")
    assert report.unread_changes == {
        "code that no function holds": ["loose.c"],
        "generated": ["gen.py"],
        "minified": ["a.min.js"],
        "unsupported language": ["a.rs"],
    }
    assert all("examined, minified: 1 file" in shown for shown in (report.text(), report.html(), report.sarif()))


def test_a_flaw_that_no_function_holds_is_found(write):
    write({"loose.c": LOOSE})
    (finding,) = fedvul.scan_tree(".").findings
    assert (finding.function, finding.evidence[0].variable, finding.lines[0].line) == ("<uncovered>", "line", 4)


@pytest.mark.integration
def test_a_plug_in_adds_a_language(write):
    plugin = """
from fedvul.analysis.language import register_language
from fedvul.analysis.languages.c.language import C

@register_language("pawn")
class Pawn(C):
    "Pawn, which is much like C."
    title, suffixes, dialect_of = "Pawn", (".pwn",), "c"
"""
    write({"pawn.py": plugin, "src/a.pwn": function("f")})
    command = [sys.executable, "-m", "fedvul", "scan", "src", "--fail-on=flaw"]
    assert [subprocess.run([*command, *more]).returncode for more in ([], ["--plugins=pawn.py"])] == [0, 1]
