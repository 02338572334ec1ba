"""C and C++ functions start and end in the right place, whatever the preprocessor and the newer syntax do."""

import json
from pathlib import Path

import pytest

from fedvul.analysis.flow import Flow
from fedvul.analysis.functions import extract_functions
from fedvul.analysis.languages.c.functions import function_spans
from fedvul.analysis.languages.c.uncovered import uncovered_lines

CASES = Path(__file__).parent / "boundaries"
EXPECTED = json.loads((CASES / "expected.json").read_text())


def texts(source):
    spans = function_spans(source)
    assert uncovered_lines(source, spans) == []
    return [(name, source[start:end]) for name, start, end in spans]


def check_alone_and_in_a_namespace(code, name, before=""):
    last = "API(int) last(void)\n{\n    return 0;\n}"
    assert texts(f"{before}{code}\n{last}\n") == [(name, code), ("last", last)]
    assert texts(f"namespace n {{\n{before}{code}\n}}\n{last}\n") == [(f"n::{name}", code), ("last", last)]


def statements(code):
    outline = Flow(code).outline
    return [" ".join(outline.texts(statement.positions)) for statement in outline.statements]


@pytest.mark.parametrize("file", EXPECTED)
def test_worked_cases(file):
    assert [list(function[:3]) for function in extract_functions((CASES / file).read_bytes())] == EXPECTED[file]


@pytest.mark.parametrize(
    ("head", "name"),
    [
        ("int f() try", "f"),
        ("INLINE int f() NOEXCEPT\ntry", "f"),
        ("A::A(int k) try : n{k}, m(k)", "A::A"),
        ("A::A(int k)\ntry\n  : Base<int>{k}", "A::A"),
        ("A::~A() noexcept(false) try", "A::~A"),
        ("A::operator bool() const try", "A::operator bool"),
    ],
)
def test_a_function_try_block_has_its_handlers(head, name):
    handlers = "#ifdef X\ncatch (E &e) { gets(a); }\n#endif\n// the rest\ncatch (...) { gets(b); }"
    code = f"{head} {{\n  run();\n}}\n{handlers}"
    check_alone_and_in_a_namespace(code, name)
    assert {"run ( ) ;", "gets ( a ) ;", "gets ( b ) ;"} <= set(statements(code))


def blocks(*branches):
    return "".join(f"#if MODE == {index}\n{branch}\n#endif\n" for index, branch in enumerate(branches))


SPLIT_BODIES = {
    "opened twice": blocks("    if (a) {", "    if (b) {") + "        a--;\n    }\n",
    "opened three times": blocks("    if (a) {", "    if (b) {", "    {") + "        a--;\n    }\n",
    "two opened twice": blocks("    if (a) { if (b) {", "    if (b) { if (a) {") + "        }\n    }\n",
    "closed twice": "    if (a) {\n" + blocks("    }", "    }"),
    "closed three times": "    if (a) {\n" + blocks("    }", "    a--; }", "    }"),
    "both twice": blocks("    if (a) {", "    if (b) {") + blocks("    }", "    }"),
    "opened by #else, closed twice": "#if A\n    if (a) {\n#else\n    {\n#endif\n" + blocks("    }", "    }"),
    "opened twice, closed by #else": blocks("    if (a) {", "    {") + "#if A\n    }\n#else\n    }\n#endif\n",
    "balanced, at the margin": blocks("if (a) {") + "    a--;\n" + blocks("}"),
}


@pytest.mark.parametrize("kind", SPLIT_BODIES)
@pytest.mark.parametrize("tail", ["", "    gets(s);\n", "    EACH(a) { gets(s); }\n", "out:\n    return;\n"])
def test_a_brace_in_several_if_blocks(kind, tail):
    check_alone_and_in_a_namespace(f"void f(int a)\n{{\n{SPLIT_BODIES[kind]}{tail}}}", "f")


@pytest.mark.parametrize("kind", SPLIT_BODIES)
def test_a_brace_in_several_if_blocks_with_no_indentation(kind):
    code = f"void f(int a)\n{{\n{SPLIT_BODIES[kind]}gets(s);\n}}".replace("    ", "")
    assert texts(code + "\nint last() {}") == [("f", code), ("last", "int last() {}")]


def test_a_head_or_a_last_brace_in_two_if_blocks():
    heads = blocks("int f(int a) {", "int f(long a) {") + "    return a;\n}\nint last() {}"
    assert [function[:3] for function in extract_functions(heads)] == [("f", 2, 8), ("last", 9, 9)]
    ends = "int f(int a) {\n" + blocks("    return 1;\n}", "    return 2;\n}") + "int last() {}"
    assert [function[:3] for function in extract_functions(ends)] == [("f", 1, 8), ("last", 10, 10)]


def test_a_brace_that_a_macro_opened():
    check_alone_and_in_a_namespace("int f(int a)\n{\n    BEGIN_LOOP\n        a--;\n    }\n    return a;\n}", "f")


@pytest.mark.parametrize(
    ("head", "name"),
    [
        ("template <class T, bool B = Trait<T>{}> void f(T t)", "f"),
        ("template <class T, enable_if_t<!A<T>{} && B<C<T>>{}.value, int> = 0> void f(T t)", "f"),
        ("template <Fixed F = {}, auto G = Pair{1, {2}}> void f()", "f"),
        ("template <auto F = [] { return 1; }> void f()", "f"),
        ("template <int N, enable_if_t<N < 3, int> = 0> void f() const", "f"),
        ("template <int N> INLINE enable_if_t<N < 3, int> f() NOEXCEPT", "f"),
        ("template <> void A<Size{3}>::f()", "A::f"),
        ("template <class T> requires A<T> && requires(T t) { { t.x } -> B; } void f(T t)", "f"),
        ("template <class T> void f(T t) requires requires { t.a; } || requires(T u) { u.b; }", "f"),
        ("template <class T> void f(T t) && requires (sizeof(T) > 1)", "f"),
        ("template <class T> void f(T t) requires (Trait<T>{}())", "f"),
        ("template <class T> A<T>::A(T t) requires requires { t.a; } : n{t}", "A::A"),
        ("A::A() noexcept(B{}) : n{{1}, 2}", "A::A"),
        ("A::A(const A &a)\nnoexcept\n: Base(a)", "A::A"),
        ("auto operator() [[nodiscard]] (int a) const", "operator()"),
        ('complex operator""if(long double x)', 'operator""if'),
        ("int\nold PARAMS((int a))", "old"),
        ("Box() NOEXCEPT_IF(value)", "Box"),
        ("template <int N> __global__ void __launch_bounds__(N, 2) kernel(float *__restrict__ p)", "kernel"),
        ('extern "C" __host__ __device__ inline float f(float x)', "f"),
        ("export template <class T> T f(T t)", "f"),
        ("ISR(TIMER1_COMPA_vect)", "ISR"),
        ("void IRAM_ATTR tick()", "tick"),
    ],
)
def test_heads(head, name):
    code = f"{head}\n{{\n    run<<<1, dim3{{2}}>>>(t);\n    gets(s);\n}}"
    check_alone_and_in_a_namespace(code, name)
    assert "gets ( s ) ;" in statements(code)
    assert statements(code)[0].replace(" ", "") == "".join(head.split())


@pytest.mark.parametrize(
    "before",
    [
        "DEFINE_LIST(item)\n",
        "define_list(item, char *)\nDECLARE_MAP(a, b)\n",
        "G_BEGIN_DECLS\n",
        "#define COUNTER static int count;\nCOUNTER ",
        "FIELDS(point, int x; int y;)\n",
        "".join(f"GETTER(field_{index})\n" for index in range(1200)),
    ],
    ids=lambda text: text[:12],
)
def test_a_macro_with_no_semicolon_is_left_out(before):
    check_alone_and_in_a_namespace("static int f(void)\n{\n}", "f", before)


@pytest.mark.parametrize(
    "head",
    [
        "API(item)\nf(void)",
        "STACK_OF(item)\n*f(void)",
        "API(item)\nWINAPI f(void)",
        "EXPORT\nint f(void)",
        "PRINTF_LIKE(1, 2)\nint f(char *s, ...)",
        "ATTRIBUTE_NO_SANITIZE(address)\nint f(void)",
        "LAUNCH_BOUNDS(threads)\n__global__ void f(void)",
    ],
)
def test_a_macro_that_gives_a_type_or_an_attribute_is_kept(head):
    check_alone_and_in_a_namespace(head + "\n{\n}", "f")


def test_macros_in_and_before_a_class():
    source = "class EXPORT ALIGNED(8) Box final {\n  Q_OBJECT\n  int a() {}\n  NO_COPY(Box)\n  Box() {}\n};"
    assert texts(source) == [("Box::a", "int a() {}"), ("Box::Box", "Box() {}")]


def test_a_class_that_a_macro_declares():
    source = "ALIGNED_STRUCT(8) Box FINAL {\n  int n;\n  int a() {}\n  FIELD(b)\n  void *p{nullptr};\n};"
    assert texts(source) == [("a", "int a() {}")]


def test_a_module():
    source = """module;
#include <cstdio>
export module shapes:parts;
import <vector>;
export import :base;
export int one() { return 1; }
export { int two() { return 2; } }
export namespace n { int three() { return 3; } }
export template <class T> concept Sized = requires(T t) { t.size(); };
export class Box { int four() { return 4; } };
module :private;
int five() { return 5; }
"""
    assert [name for name, _ in texts(source)] == ["one", "two", "n::three", "Box::four", "five"]


def test_a_sketch():
    source = "Servo arm(9);\nconst char text[] PROGMEM = {'a'};\nvoid setup() { arm.attach(9); }\nvoid loop() {}\n"
    assert [name for name, _ in texts(source)] == ["setup", "loop"]


def test_a_fragment_of_a_class():
    source = "public:\n  Box() : n{0} {}\n  int size() const { return n; }\nprivate:\n  int n = 0;\n"
    assert [name for name, _ in texts(source)] == ["Box", "size"]
