import pytest

from fedvul.analysis.functions import extract_functions
from fedvul.data.mining.changes import Definition, changed_lines, compare

BODY = "{ start(); check(x); work(x); finish(); }"
MENDED = BODY.replace("check(x)", "check(x + 1)")


def definitions(files):
    functions = ((file, function) for file, text in enumerate(files) for function in extract_functions(text))
    return [Definition(function, f"{file}.c", file) for file, function in functions]


def outcome(before, after):
    comparison = compare(definitions(before), definitions(after))
    changed = [(old.function.code, new.function.code) for old, new in comparison.changed]
    return changed, [each.function.name for each in comparison.untouched]


def test_overloads_are_paired_by_likeness_not_by_order():
    first, second, third = f"void f(int x) {BODY}", "void f(char c) { put(c); }", "void f() { reset(); }"
    mended = first.replace(BODY, MENDED), second.replace("(c)", "(c & 127)")
    changed, untouched = outcome([first + second + third], [third + mended[1] + mended[0]])
    assert (changed, untouched) == ([(first, mended[0]), (second, mended[1])], ["f"])


def test_moving_or_renaming_alone_is_no_change():
    assert outcome([f"void f() {BODY}", ""], ["", f"void f() {BODY}"]) == ([], ["f"])
    assert outcome([f"void f() {BODY}"], [f"void g() {BODY}"]) == ([], ["g"])


def test_a_fix_is_followed_through_a_move_or_a_new_name():
    old = f"void f() {BODY}"
    assert outcome([old, ""], ["", f"void f() {MENDED}"]) == ([(old, f"void f() {MENDED}")], [])
    assert outcome([old], [f"void g() {MENDED}"]) == ([(old, f"void g() {MENDED}")], [])


def test_a_deleted_function_is_not_paired_with_an_unrelated_new_one():
    assert outcome([f"void f() {BODY}"], ["int g(int y) { return y; }"]) == ([], [])
    assert outcome(["void f() { a(); }"], ["void g() { b(); }"]) == ([], [])
    assert outcome([f"void init() {BODY}", ""], ["", "void init() { other(); }"]) == ([], [])


@pytest.mark.parametrize(
    ("after", "removed", "added"),
    [
        ("void f() {\n free(p);\n free(q);\n use(a,\n c);\n}", [4, 5], [4, 5]),
        ("void f() {\n free(q);\n use(a,\n b);\n}", [2], []),
        ("void f() {\n free(p);\n if (!q) return;\n free(q);\n use(a,\n b);\n}", [3], [3]),
        ("void f()\n{\n\n\tfree( p ); /* tidied */\n\tfree(r);\n\tuse(a, b);\n}", [3], [5]),
    ],
)
def test_changed_lines_ignore_layout(after, removed, added):
    old, new = definitions(["void f() {\n free(p);\n free(q);\n use(a,\n b);\n}", after])
    assert changed_lines(old, new) == (removed, added)
