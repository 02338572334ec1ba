import json
import re

import pytest
from typer.testing import CliRunner

from fedvul.cli.app import app
from fedvul.core.errors import InputError

SOURCE = """#include <string.h>

void greet(char *name) {
\tchar line[8];
\tputs("say \\"hi\\" \x1b[2J");
\tstrcpy(line, name);
}

int zero(void) { return 0; }
"""


@pytest.fixture
def show(tmp_path):
    (tmp_path / "a.c").write_bytes(SOURCE.replace("\n", "\r\n").encode("utf-16"))

    def run(*words, file="a.c"):
        return CliRunner().invoke(app, ["show", str(tmp_path / file), *words], catch_exceptions=False).stdout

    return run


def test_slices_come_with_the_files_line_numbers(show):
    assert show("--as", "gadget").splitlines() == [
        "greet: call strcpy on line 6",
        "     3  void greet(char *name) {",
        "     4          char line[8];",
        "     6          strcpy(line, name);",
        "  sees  void FUN1 ( char * VAR1 ) char VAR2 [ 8 ] ; strcpy ( VAR2 , VAR1 ) ;",
        "",
        "zero: no seed, so all of it",
        "     9  int zero(void) { return 0; }",
        "  sees  int FUN1 ( void ) return 0 ;",
    ]
    greet, _ = json.loads(show("--as", "sevc", "--json"))["functions"]
    assert [(item["seed"], item["lines"]) for item in greet["slices"]] == [("strcpy", [3, 4, 6]), ("name", [3, 6])]


def test_a_graph_as_json(show):
    assert json.loads(show("--as", "cfg", "--json", "--function", "zero"))["functions"] == [
        {
            "name": "zero",
            "parse": "clean",
            "cut": False,
            "edge_counts": {"cfg": 2},
            "nodes": [
                {"kind": "function", "tokens": ["int", "zero", "(", "void", ")"], "lines": [9]},
                {"kind": "return", "tokens": ["return", "0", ";"], "lines": [9]},
                {"kind": "exit", "tokens": [], "lines": []},
            ],
            "edges": [{"source": 0, "target": 1, "type": "cfg"}, {"source": 1, "target": 2, "type": "cfg"}],
        }
    ]


def test_a_graph_for_graphviz(show):
    dot = show("--as", "cpg")
    assert 'label="greet: 5 nodes, 4 ast, 4 cfg, 2 last_write, 4 next"' in dot
    assert r'n0_2 [label="5: call\nputs ( \"say \\\"hi\\\" ?[2J\" ) ;"]' in dot
    assert re.findall(r"(\w+) -> (\w+) \[label=last_write", dot) == [("n0_0", "n0_3"), ("n0_1", "n0_3")]


def test_options_apply_and_control_characters_are_spelt_out(show):
    listing = show("--as", "gadget", "gadget.calls", "puts")
    assert "call puts on line 5" in listing and "\x1b" not in listing


def test_what_the_terminal_cannot_encode_is_spelt_out(tmp_path):
    (tmp_path / "a.c").write_text('void f() { system("日"); }', encoding="utf-8")
    result = CliRunner(charset="cp1252").invoke(app, ["show", str(tmp_path / "a.c"), "--as", "gadget"])
    assert r'system("\u65e5");' in result.stdout


@pytest.mark.parametrize(
    ("words", "file", "message"),
    [
        ("--as gadgets", "a.c", "Did you mean 'gadget'"),
        ("--as cfg", "b.c", "Cannot read .*b.c"),
        ("--as cfg", ".", "Give one source file"),
        ("--as cfg --function gret", "a.c", "Did you mean 'greet'"),
        ("--as cfg cpg.level syntax", "a.c", "cpg.level has no effect"),
    ],
)
def test_mistakes_get_a_message(show, words, file, message):
    with pytest.raises(InputError, match=message):
        show(*words.split(), file=file)


def test_the_ending_names_the_language_and_the_neutral_form_is_the_same_in_each(show, tmp_path):
    (tmp_path / "a.py").write_text("class A:\n    def half(self, n):\n        return readInt(n) // 2\n")
    (tmp_path / "A.java").write_text("class A { int half(int n) { return read_int(n) / 2; } }")
    (tmp_path / "a.txt").write_text("int half(int n) { return read_int(n) / 2; }")
    shown = {show("--as", "neutral", "--function", "half", file=file) for file in ("a.py", "A.java", "a.txt")}
    assert {text.partition(": ")[2] for text in shown} == {"function VAR1 { return read_int ( VAR1 ) / NUMBER ; }\n"}


@pytest.mark.parametrize(("file", "message"), [("a.rs", r"reads no \.rs files"), ("a.min.js", r"skips .*\(minified\)")])
def test_a_file_that_no_model_would_see_is_refused(show, tmp_path, file, message):
    (tmp_path / file).write_text("function f() {}")
    with pytest.raises(InputError, match=message):
        show("--as", "neutral", file=file)
