import random

import pytest

from fedvul.analysis.languages.c.functions import function_spans
from fedvul.analysis.languages.c.regions import region_spans

FUNCTION = "int f(int a) {\n#define INNER 1\n  static int t[] = {1};\n  return a;\n}"
DECLARATIONS = [
    ("LIMIT", "#define LIMIT 16"),
    ("MIN", "# define MIN(a, b) \\\n  do { a; } while (b)"),
    ("packet", "struct packet {\n  int size; /* } */\n  union { char c; } u;\n};"),
    ("packet", "struct __attribute__((packed)) packet { int size; } __packed;"),
    ("packet_t", "typedef struct _packet { int size; } packet_t, *packet_ptr;"),
    ("PACKET", "typedef struct { int size; } PACKET;"),
    ("colour", "enum class colour : int { red, green };"),
    ("RED", "enum { /* first */ RED, GREEN };"),
    ("length", "typedef unsigned short length;"),
    ("handler", "typedef int (CALL *handler)(void *data);"),
    ("reader", "typedef int reader(void *data);"),
    ("Size", "using Size = std::vector<int>::size_type;"),
    ("names", 'static const char *const names[COUNT] = {"};", "#", R"x(")x"};'),
    ("marks", "char marks[] = {'{', ';', '\"'};"),
    ("options", "static struct option { int a; } options[] = {{1}, {2}};"),
    ("operations", "static const struct file_operations operations = { .read = f };"),
    ("hooks", "void (*hooks[2])(int) = {a, b};"),
    ("table", "DECLARE_ALIGNED(16, const int, table)[SIZE] = {1};"),
    ("table", 'int table[] =\n#include "table.h"\n;'),
    ("table", "int table[] = {\n#if A\n 1,\n#else\n 2,\n#endif\n};"),
    ("buffer", "static char buffer[256];"),
    ("depth", "int depth __read_mostly = 1'000;"),
    ("MAX", "const size_t MAX = sizeof(int);"),
    ("Pool::size", "std::size_t Pool<T>::size{4};"),
    ("Box", "template <class T = int> class API Box final : public Base<T> { T item; void put(T); };"),
]
OTHERS = [
    "#include <stdio.h>",
    "int prototype(int a, void (*callback)(int));",
    "void (*handler_of(int number))(int);",
    "int split(int a,\n#ifdef B\n int b,\n#endif\n int c);",
    "extern int elsewhere;",
    "struct forward;",
    "using namespace std;",
    "EXPORT_SYMBOL(f);",
    "Box::Box() = default;",
    'static_assert(sizeof(int) == 4, "int");',
    "G_BEGIN_DECLS",
    "#if 0\nint dead = 1; it's {\n#define DEAD\n#endif",
    "// int commented = 1;",
    FUNCTION,
    "int old(a, b) int a; int b; { return a; }",
    "#ifdef A\nint g(int a) {\n#else\nint g(long a) {\n#endif\n return a; }",
]


def regions(text):
    return [(name, text[start:end]) for name, start, end in region_spans(text, function_spans(text))]


@pytest.mark.parametrize(("name", "code"), DECLARATIONS)
def test_a_region_is_named_by_what_it_declares(name, code):
    assert regions(f"/* A comment. */\n{code} \n") == [(name, code)]


@pytest.mark.parametrize("code", OTHERS)
def test_what_defines_nothing_is_no_region(code):
    assert regions(f"{code}\n\n") == []


def test_regions_are_found_in_any_company():
    rng = random.Random(0)
    for _ in range(100):
        parts = rng.choices([*DECLARATIONS, *(("", code) for code in OTHERS)], k=12)
        assert regions("".join(f"{code}\n\n" for _, code in parts)) == [part for part in parts if part[0]]


def test_namespaces_qualify_a_name_and_linkage_does_not():
    text = (
        '#ifdef __cplusplus\nextern "C" {\n#endif\nint a = 1;\n}\nnamespace n::m { namespace { int b; } int c; } int d;'
    )
    assert [name for name, _ in regions(text)] == ["a", "n::m::b", "n::m::c", "d"]


def test_a_class_with_methods_gives_the_members_between_them():
    text = "class A {\n int a;\n int f() { return a; }\n void g();\n void h() {}\nprivate:\n char b[4];\n};\nint c;"
    assert regions(text) == [("A", "class A {\n int a;"), ("A", "private:\n char b[4];\n};"), ("c", "int c;")]


def test_each_branch_is_read_unless_it_would_open_a_brace_again():
    assert [code for _, code in regions("#if A\nint a = 1;\n#else\nint a = 2;\n#endif")] == ["int a = 1;", "int a = 2;"]
    text = "#if A\nint a[] = {\n#else\nlong a[] = {\n#endif\n#define IN 1\n1};\nint b;"
    assert [name for name, _ in regions(text)] == ["a", "IN", "b"]


def test_any_text_gives_spans_outside_the_functions():
    rng = random.Random(0)
    words = [*"{}();=#'\"\n*[]<>,:", "::", "struct", "enum", "namespace", "typedef", "a", "B", "f() {}", "/*", "*/"]
    words += ["\n#if 0\n", "\n#if A\n", "\n#else\n", "\n#endif\n", "\n#define C\n"]
    for _ in range(500):
        text = " ".join(rng.choices(words, k=40))
        functions = function_spans(text)
        for name, start, end in region_spans(text, functions):
            assert name and start < end <= len(text)
            assert all(end <= first or last <= start for _, first, last in functions)
