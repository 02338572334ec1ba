"""Python, Java and JavaScript give their functions, tokens and data flow, and a user can add a language."""

import ast
import re
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import pytest

from fedvul.analysis.code import Code
from fedvul.analysis.flow import Flow
from fedvul.analysis.functions import extract_functions
from fedvul.analysis.language import language_named, language_of
from fedvul.data.representations import Neutral
from tests.analysis.language_samples import PYTHON, SAMPLES
from tests.analysis.python_truth import our_effects, true_effects, true_tokens

UNITS = {
    "python": [("<module>", 1, 30), ("Box.fill", 7, 28)],
    "java": [("<module>", 1, 16), ("Box.fill", 4, 14), ("Box.Box", 15, 15)],
    "javascript": [("<module>", 1, 10), ("<app.get '/run'>", 2, 6), ("Box.get", 8, 8), ("inner", 10, 10)],
    "typescript": [("Store.Box.fill", 7, 8), ("make", 11, 11)],
}


@pytest.mark.parametrize("language", SAMPLES)
def test_units_have_their_names_and_lines_and_parse_alone(language):
    units = extract_functions(SAMPLES[language], language)
    assert [unit[:3] for unit in units] == UNITS[language]
    for unit in units:
        flow = Flow(unit.code)
        assert flow.parse == "clean" and bool(flow.statements[0].positions) == (unit.name != "<module>")


@pytest.mark.parametrize("language", ["python", "java", "javascript"])
def test_every_token_is_in_a_unit_on_its_own_line(language):
    reader, text = language_named(language), SAMPLES[language]
    units = reader.functions(text)
    held = Counter((word, line + unit.first_line - 1) for unit in units for word, line in reader.tokenize(unit.code))
    assert {word for word, _ in Counter(reader.tokenize(text)) - held} <= {";", "{", "}"}


@pytest.mark.parametrize(
    ("language", "text", "runs"),
    [
        ("python", "import os\nclass A:\n def f(self): g()", False),
        ("python", "exec code", True),
        ("python", "raise Stop", True),
        ("javascript", "export const f = () => g()", False),
        ("javascript", "export default { secret: 'a' }", True),
        ("java", "enum A { B(1); A(int n) {} }", True),
    ],
)
def test_the_top_level_is_a_unit_if_anything_runs_there(language, text, runs):
    assert ("<module>" in [unit.name for unit in extract_functions(text, language)]) == runs


def test_definitions_uses_calls_and_tokens_are_those_of_pythons_own_parser():
    for text in (PYTHON, Path(textwrap.__file__).read_text()):
        nodes = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
        ending_at = {node.end_lineno: node for node in reversed(nodes)}
        for unit in extract_functions(text, "python")[1:]:
            node = ending_at[unit.last_line]
            assert our_effects(unit.code) == true_effects(node)
            node.body = node.body[bool(ast.get_docstring(node)) :]
            if not any(isinstance(part, ast.JoinedStr) for part in ast.walk(node)):
                assert language_named("python").tokens(ast.unparse(node)) == true_tokens(ast.unparse(node))


@pytest.mark.parametrize(
    ("language", "one", "other", "alike"),
    [
        ("python", "def f():\n if a:\n  b()\n c()", "def f():\n if a:\n  b()\n  c()", False),
        ("python", "def f():\n return\n a", "def f():\n return a", False),
        ("python", 'f"""{a}b\nc"""', 'f"""{a}bc"""', False),
        ("python", 'f"{a:>{b}}"', 'f"{a:<{b}}"', False),
        ("python", "f('é')", "f('è')", False),
        ("python", "def f(): a; b(1)", 'def f():\n\t"Doc."\n\ta # c\n\n\tb \\\n(\n1)', True),
        ("javascript", "`${a}b\nc`", "`${a}bc`", False),
        ("javascript", "() => { return\na }", "() => { return a }", False),
        ("javascript", "// a\u2028b()", "// a b()", False),
        ("javascript", "() => { a; return <b>c d</b>; }", "()=>{a /* e */\nreturn <b>\n c\n d\n</b>}", True),
        ("java", 'void f() { g("a b"); }', 'void f() { g("a  b"); }', False),
        ("java", "void f() { g(a); }", "/** Doc. */ void f(){g(\na); // b\n}", True),
    ],
)
def test_tokens_change_with_the_code_and_not_with_its_layout(language, one, other, alike):
    tokens = language_named(language).tokens
    assert (tokens(one) == tokens(other)) == alike


@pytest.mark.parametrize(
    ("language", "code", "lines"),
    [
        ("javascript", "function f() {\n if (a) { var x = 1 }\n use(x) }", {2}),
        ("javascript", "function f(x) {\n { let x = 1 }\n use(x) }", {1}),
        ("javascript", "function f(x) { try {}\n catch (x) {\n use(x) } }", {2}),
        ("python", "def f(x):\n [1 for x in y]\n use(x)", {1, 2}),
        ("python", "def f():\n match y:\n  case [x]: pass\n use(x)", {3}),
        ("python", "def f():\n for a in b:\n  x = 1\n  break\n else: x = 2\n use(x)", {3, 5}),
    ],
)
def test_the_right_writes_reach_the_last_read(language, code, lines):
    flow = Flow(code, language=language)
    assert {flow.outline.lines[flow.uses[write].position] for write in flow.last_writes[-1]} == lines


def test_one_function_reads_alike_in_four_languages():
    body = "{ TYPE t = 0; while (t < n && p != null) { if (!isOk(p)) break; t = (t + 1) * n; n--; } return t; }"
    codes = {
        "c": "int f(char *p, int n) " + body.replace("TYPE", "int").replace("null", "NULL").replace("isOk", "is_ok"),
        "java": "public int f(String p, int n) " + body.replace("TYPE", "int"),
        "javascript": "(p, n) => " + body.replace("TYPE", "let").replace("!=", "!=="),
        "python": "def f(self, p, n):\n t = 0\n while t < n and p is not None:\n  if not is_ok(p): break\n"
        "  t = (t + 1) * n\n  n -= 1\n return t",
    }
    expected = (
        "function VAR1 , VAR2 { VAR3 = 0 ; while VAR3 < VAR2 && VAR1 != null { if ! is_ok ( VAR1 ) { break ; } "
        "VAR3 = ( VAR3 + 1 ) * VAR2 ; VAR2 -= 1 ; } return VAR3 ; }"
    )
    assert {name: Neutral().render(Code(code, name)) for name, code in codes.items()} == dict.fromkeys(codes, expected)


@pytest.mark.parametrize(
    ("path", "text", "reason"),
    [
        ("a.min.js", "f()", "minified"),
        ("a.js", "function a(b){return b+1};" * 50, "minified"),
        ("a.js", f"const image = '{'QUJD' * 500}'", ""),
        ("a.py", "# Generated by the protocol buffer compiler.  DO NOT EDIT!\nf()", "generated"),
        ("a.js", '"use strict";\n// THIS FILE IS AUTOGENERATED\nf()', "generated"),
        ("a.py", f'"""{"Fills templates. " * 20}Its output says: generated, do not edit."""', ""),
        ("a.py", "f()\n# Generated by hand. Do not edit.", ""),
        ("calc-min.py", "f()", ""),
        ("find-min.js", "f()", ""),
        ("a.js", "/**\n * Serves the reports that are\n * generated by the nightly job.\n */\nf()", ""),
        ("a.py", "# Serves the reports that are\n# generated by the nightly job.\nf()", ""),
        ("a.py", "# Helpers for tokens generated by the server. Do not modify them in place.\nf()", ""),
        ("a.py", '"""Generated code is checked here.\n\nGenerated by: any tool. Skips @generated files."""', ""),
        ("a.py", "# -*- coding: utf-8 -*-\n# Generated by Django 3.2\nf()", "generated"),
        ("a.go", "// Copyright Acme\n// Code generated by stringer; DO NOT EDIT.\npackage a", "generated"),
        ("A.java", "/*\n * Copyright Acme\n * WARNING: This file is auto-generated.\n */ class A {}", "generated"),
        ("a.js", "/**\n * Copyright Acme\n * @generated\n */", "generated"),
        ("A.java", "/** Returns keys that are generated by the database. */ class A {}", ""),
    ],
)
def test_minified_and_generated_files_are_skipped(path, text, reason):
    assert language_named(language_of(path)).reason_to_skip(path, text) == reason


@pytest.mark.integration
def test_the_manuals_language_is_listed_and_reads_its_files(tmp_path):
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    (tmp_path / "starlark.py").write_text(re.search(r"## A language.*?```python\n(.*?)```", page, re.DOTALL)[1])
    program = """
from fedvul.analysis.language import language_of
assert not language_of("rules.BZL")
import starlark
from fedvul.analysis.flow import file_flows
(flow,) = file_flows("def f(a):\\n  if a:\\n    return g(a)", language_of("rules.BZL"))
print(flow.name, *(effects.kind for effects in flow.effects), flow.last_writes)
from fedvul.cli import main
main()
"""
    done = subprocess.run(
        [sys.executable, "-c", program, "list", "language"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.startswith("f function if return exit [[], [0], [0]]"), done.stderr
    assert "starlark" in done.stdout and "python" in done.stdout
