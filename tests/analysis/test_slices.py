"""Slices worked out from the definitions, by their lines."""

import pytest

from fedvul.analysis.flow import file_flows
from fedvul.analysis.languages.c.lexer import token_texts
from fedvul.analysis.renaming import rename
from fedvul.analysis.slices import Slicer


def sliced(lines, **options):
    return [item for found in Slicer(**options).slice(file_flows("\n".join(lines))) for item in found.slices]


# fmt: off
#: The lines of a file, the call that is the seed, and the lines of its gadget and of its SeVC.
CALLS = {
    "a guard is control, not data": (
        ["void f(char *s, int n) {", "char d[8];", "if (n < 8)", "memcpy(d, s, n); }"],
        "memcpy", [1, 2, 4], [1, 2, 3, 4]),
    "an early return guards too, and brings its own data": (
        ["void f(char *d) {", "int room = left();", "if (!room)", "return;", "strcpy(d, NAME); }"],
        "strcpy", [1, 5], [1, 2, 3, 5]),
    "an overwritten value is left out": (
        ["void f() {", "int n = 1;", "n = size();", "n *= 2;", "char *p = malloc(n);", "use(p); }"],
        "malloc", [3, 4, 5], [1, 3, 4, 5, 6]),
    "a gadget follows the arguments alone": (
        ["void f() {", "int n = size();", "int i = slot();", "table[i] = malloc(n); }"],
        "malloc", [2, 4], [1, 2, 3, 4]),
    "input goes forward, and control never does": (
        ["void f() {", "char b[8];", "gets(b);", "int n = b[0];", "if (n)", "launch(); }"],
        "gets", [3, 4, 5], [1, 2, 3, 4, 5]),
    "a loop carries data backward": (
        ["void f() {", "char *p = 0;", "while (more()) {", "free(p);", "p = next(); } }"],
        "free", [2, 4, 5], [1, 2, 3, 4, 5]),
    "a project's wrapper": (
        ["void f(int w) {", "int h = 2;", "log_size();", "av_mallocz(w * h); }"],
        "av_mallocz", [1, 2, 4], [1, 2, 4]),
    "a use after free": (
        ["void f(S *s) {", "g_free(s->name);", "show(s->id);", "show(s->name); }"],
        "g_free", [1, 2], [1, 2, 4]),
    "back to the caller's one argument": (
        ["void put(int a, int n) {", "malloc(n); }", "void f() {", "int x = 1;", "int y = 2;",
         "if (A)", "put(x, y); }"],
        "malloc", [1, 2, 5, 7], [1, 2, 3, 5, 6, 7]),
    "back into a callee, and not out to its other callers": (
        ["int twice(int k) {", "log();", "return 2 * k; }", "void g() {", "twice(9); }",
         "void f() {", "int n = twice(4);", "malloc(n); }"],
        "malloc", [1, 3, 7, 8], [1, 3, 6, 7, 8]),
    "back through an output parameter": (
        ["void measure(int *out) {", "*out = 64; }", "void f() {", "int n;", "measure(&n);", "malloc(n); }"],
        "malloc", [1, 2, 4, 5, 6], [1, 2, 3, 4, 5, 6]),
    "forward into a callee's one parameter": (
        ["void run(int a, char *c) {", "log(a);", "go(c); }", "void f() {", 'char *e = getenv("E");', "run(1, e); }"],
        "getenv", [1, 3, 5, 6], [1, 3, 4, 5, 6]),
    "forward out of a return": (
        ["char *ask() {", 'return getenv("E"); }', "void f() {", "char *e = ask();", "go(e); }"],
        "getenv", [2, 4, 5], [1, 2, 3, 4, 5]),
    "recursion": (
        ["void f(int n) {", "alloca(n);", "int m = n - 1;", "f(m); }"],
        "alloca", [1, 2, 3, 4], [1, 2, 3, 4]),
}
# fmt: on


@pytest.mark.parametrize("name", CALLS)
def test_the_slices_of_a_call(name):
    lines, seed, *expected = CALLS[name]
    found = [[item.lines for item in sliced(lines, sevc=sevc) if item.seed == seed] for sevc in (False, True)]
    assert found == [[lines] for lines in expected]


def test_the_four_kinds_of_seed():
    lines = [
        "int f(int a, int b, long *out) {",
        "int table[4];",
        "char *text;",
        "text = name();",
        "a = a * b;",
        "b = b + 1;",
        "show(text);",
        "*out = table[0];",
        "if (9 / b)",
        "system(CMD); }",
    ]
    assert [(item.kind, item.seed, item.line, item.lines) for item in sliced(lines, sevc=True)] == [
        ("call", "system", 10, [1, 6, 9, 10]),
        ("pointer", "out", 1, [1, 8]),
        ("array", "table", 2, [1, 2, 8]),
        ("pointer", "text", 3, [1, 3, 4, 7]),
        ("arithmetic", "", 5, [1, 5]),
        ("arithmetic", "", 9, [1, 6, 9]),
    ]


def test_the_parameters_of_main_are_input():
    lines = ["int main(int argc, char **argv) {", "int n = argc;", "go(argv[1]);", "return n; }"]
    found = [(item.kind, item.seed, item.lines) for item in sliced(lines, sevc=True)]
    assert found == [("call", "argc", [1, 2, 4]), ("call", "argv", [1, 3])]


def test_an_unrelated_statement_leaves_a_gadget_unchanged():
    lines = ["void f(char *s) {", "char d[8];", "for (int i = 0; i < 2; i++)", "strcpy(d + i, s);", "}"]
    text = (
        "void FUN1 ( char * VAR1 ) char VAR2 [ 8 ] ; for ( int VAR3 = 0 ; VAR3 < 2 ; VAR3 ++ ) "
        "strcpy ( VAR2 + VAR3 , VAR1 ) ;"
    )
    for place in (1, 2, 4):
        changed = [*lines[:place], "int other = tick(); other++;", *lines[place:]]
        assert [item.text for item in sliced(changed)] == [item.text for item in sliced(lines)] == [text]


def test_a_function_with_no_seed_is_its_own_slice():
    [item] = sliced(["", "int f(int n) {", "if (n) return 1; else return 2;", "}"])
    assert (item.kind, item.lines) == ("function", [2, 3, 4])
    assert item.text == "int FUN1 ( int VAR1 ) if ( VAR1 ) return 1 ; else return 2 ;"


@pytest.mark.parametrize(("sizes", "kept", "cut"), [("1 1 2 2", "1 2", False), ("1 2 1 3", "1 2", True)])
def test_slices_are_distinct_and_bounded(sizes, kept, cut):
    code = "void f() {" + "".join(f"malloc({size});" for size in sizes.split()) + "}"
    [found] = Slicer(max_slices=2).slice(file_flows(code))
    assert ([item.text for item in found.slices], found.cut) == ([f"malloc ( {n} ) ;" for n in kept.split()], cut)


def renamed(code):
    return " ".join(rename(token_texts(code)))


def test_renaming_numbers_a_projects_names_and_keeps_the_librarys():
    code = 'size_t copy_bad(Buf *b, int time) { strcpy(b->data, L"b é"); return log_it(time, INT_MAX, copy_bad); } // b'
    assert renamed(code) == (
        'size_t FUN1 ( VAR1 * VAR2 , int VAR3 ) { strcpy ( VAR2 -> VAR4 , L"b ?" ) ; '
        "return FUN2 ( VAR3 , INT_MAX , FUN1 ) ; }"
    )
    assert renamed(code.replace("copy_bad", "VAR2").replace("time", "FUN1")) == renamed(code) == renamed(renamed(code))
