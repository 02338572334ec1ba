"""Code that would run is reported when no function covers it, and declarations never are."""

from itertools import combinations

import pytest

from fedvul.analysis.form import MAX_STATEMENTS
from fedvul.analysis.language import language_named
from fedvul.analysis.languages.c.functions import function_spans
from fedvul.analysis.languages.c.uncovered import uncovered_lines


def lines(text, functions=None):
    ranges = uncovered_lines(text, function_spans(text) if functions is None else functions)
    return [line for item in ranges for line in item]


@pytest.mark.parametrize(
    "code",
    [
        "gets(line);",
        "  prepare(state);",
        "prepare(state->next);",
        "total += 1;",
        "*to++ = *from++;",
        "state->items[2] = 0;",
        "stream.flush();",
        "std::cout << 1;",
        "kernel<<<1, 2>>>(p);",
        "delete p;",
        "return;",
        "case ADD:\n  PUSH(a + b);\n  break;",
        "prepare(a);\nCHECK(a);\nn = 1;\nfinish(a);",
        "if (a) {\n  run();\n} else {\n  stop();\n}",
        "do {\n  STEP(a);\n} while (a);",
        "{\n  STEP(a);\n}",
        "auto handler = [](int a) {\n  run(a);\n};",
        "static Hook hook{[] {\n  run();\n}};",
        "Entry table[] = {\n  {1, [] { run(); }},\n};",
        "DEFINE_HANDLER(read, {\n  run();\n})",
    ],
)
def test_code_outside_any_function(code):
    text = f"#include <a.h>\nint before(void) {{ return 0; }}\nint global;\n{code}\n"
    assert lines(text) == list(range(4, 5 + code.count("\n")))


@pytest.mark.parametrize(
    "code",
    [
        "int f(int);\nextern char *gets(char *);\nsize_t (*pointer)(int) = 0;",
        "static int count = start(1), *p = &count;\nstd::string name(3, 'a');\nBox box{1, f(2)};",
        "struct point { int x : 3, y; void (*draw)(void); } origin = {0};",
        "enum { A = 1, B = A << 1 } kind = A;\nenum class E : char { C } e = E::C;",
        "struct entry table[] = {\n  { .a = F(1), .b = { 2 } },\n  [3] = { 0 },\n};",
        '{ "add", ADD(1) },\n{ "sub", SUB(2) },',
        "#if A\nint t[] = {\n#else\nlong t[] = {\n#endif\n1 };\nint u;",
        "module_init(start);\nEXPORT_SYMBOL(start);\nX(a)\nX(b)\nstatic_assert(1);",
        "namespace n VISIBLE(default) {\n  register_type(Box);\n}",
        "class Box {\n  Box(int);\n  ~Box() = default;\n  Box &operator=(Box);\n  operator->();\n  int n{0};\n};",
        "struct A { void (*callback)(int){nullptr}; void f(B b = {}); };",
        "template <class T> concept C = requires(T t) { t.size(); };",
        "template <class T> requires requires { T::f(); } struct A;",
        "template <class T> struct A<T, decltype(T{})> { int n; };",
        '#define STEP(a) \\\n  a = 1; return;\n/* n = 1; */ // gets(s);\nchar *s = "; n = 1;", *r = R"(\n; n = 1;)";',
        "#if 0\nvoid f() { gets(s); }\n#if A\n#endif\nn = 1;\n#endif",
        "#if A\nvoid f() {}\n#elif 0\nn = 1;\n#endif",
        "#if A\nstruct B { void f() {} };\n#else\nstruct B { void f() {} int n; };\n#endif",
        '#ifdef __cplusplus\nextern "C" {\n#endif\n  int f(void);\n#ifdef __cplusplus\n}\n#endif',
        'PACKED(struct header {\n  int n;\n});\nCPP(extern "C" {)\n  int f(void);\nCPP(})',
        "SEQUENCE(a) = {\n  FIELD(b)\n} SEQUENCE_end(a)\nint f(void);",
        "",
    ],
)
def test_what_does_not_run(code):
    assert lines(code) == []


SOURCE = """\
#include <a.h>
static int first(int a)
{
    int b = a;
    CHECK(b);
    if (b) { b--; }
    finish(b);
}
int table[] = {1, 2};
void empty(void) {}
namespace n {
struct Box {
    int size() const { return n; }
    int n;
    template <class T> void put(T t) try { add(t); } catch (...) { clear(); }
};
}
TEST(suite, name) {
    EXPECT(1);
}
"""


def test_any_functions_that_are_left_out_are_reported():
    spans = function_spans(SOURCE)
    own = dict(zip(spans, [range(2, 9), [10], [13], [15], range(18, 21)], strict=True))
    for size in range(len(spans) + 1):
        for lost in combinations(spans, size):
            kept = [span for span in spans if span not in lost]
            assert lines(SOURCE, kept) == [line for span in lost for line in own[span]]


@pytest.mark.parametrize(("last_kept", "first_line"), [("int b = a;", 5), ("CHECK(b);", 6), ("b--; }", 7)])
def test_the_tail_of_a_function_that_was_cut_short(last_kept, first_line):
    (name, start, _), *rest = function_spans(SOURCE)
    cut = (name, start, SOURCE.index(last_kept) + len(last_kept))
    assert lines(SOURCE, [cut, *rest]) == list(range(first_line, 9))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("void f() {\n#if A\n}\n#else\n\n  gets(b);\n}\n#endif", [6, 7]),
        ("void f() {\n#if A\n  if (a) {\n#elif B\n  if (gets(b)) {\n#endif\n  }\n}", [5]),
        ("void f() {\n#if A\n  a();\n#else\n  gets(b);\n#endif\n}", []),
        ("void f() {\n#if A\n}\n#else\n} // the same\n#endif", []),
        ("void f() {\n#if A\n  if (a) {\n#elif 0\n  if (b) {\n#endif\n  }\n}", []),
        ("int a;\n#define DEF(n) \\\n  void n##_run(void) { puts(#n); }\nDEF(a)", [2, 3]),
        ("#define STEP(a) do { a++; } while (0)\n#define EACH(a) each(a) {\n#define ROW(a) { F(a), 0 }", []),
        ("#if 0\n#define A void f() { g(); }\n#endif\n/*\n#define B void f() { g(); }\n*/", []),
        ("void f() {\n" + "a();\n" * MAX_STATEMENTS + "}", [MAX_STATEMENTS + 1, MAX_STATEMENTS + 2]),
    ],
    ids=range(9),
)
def test_code_that_reaches_no_statement_is_uncovered(text, expected):
    assert [line for run in language_named("c").uncovered(text) for line in run] == expected
