import codecs
from random import Random
from textwrap import dedent

import pytest

from fedvul.analysis.functions import extract_functions


def found(source):
    return [function[:3] for function in extract_functions(dedent(source).lstrip("\n"))]


def names(source):
    return [function.name for function in extract_functions(source)]


def test_a_function_has_its_name_lines_and_text():
    code = "static int\nadd(int a, int b)\n{\n    puts(\"}\"); /* } */\n    return a + b + '}';\n}"
    assert extract_functions(f"#include <x.h>\n/* Adds. */\n{code} // done\nint y;\n") == [("add", 3, 8, code)]


@pytest.mark.parametrize(
    ("head", "name"),
    [
        ("struct point *origin(void)", "origin"),
        ("struct point origin(struct class *new)", "origin"),
        ("enum colour pick(void)", "pick"),
        ("void (*handler(int signal, void (*next)(int)))(int)", "handler"),
        ("static av_cold void (*handler(int signal))(int)", "handler"),
        ("int (isdigit)(int c)", "isdigit"),
        ("main()", "main"),
        ("static av_cold int decode_init(Context *c)", "decode_init"),
        ("static int __init __printf(1, 2) setup(char *s, ...) __acquires(lock)", "setup"),
        ("__attribute__((noreturn)) void die(void)", "die"),
        ("API(int) STACK_OF(X) *chain(void)", "chain"),
        ("static av_cold int UPPER(int x) __releases(lock)", "UPPER"),
        ("SYSCALL_DEFINE1(close, int, fd)", "SYSCALL_DEFINE1"),
        ('extern "C" int exported()', "exported"),
        ("Socket::~Socket()", "Socket::~Socket"),
        ("Point::Point(int x) : x_(x), y_{0}, Base<int>{}", "Point::Point"),
        ("template <class T, int N = (1 > 2)> T Stack<T, N>::pop() const noexcept(true)", "Stack::pop"),
        ("template <class T> INLINE std::map<T, std::set<T>> Stack<T>::all() NOEXCEPT", "Stack::all"),
        ("template <> INLINE float pi<float>()", "pi"),
        ("std::function<void(int)> callback(Options options = {})", "callback"),
        ("auto twice(int x) -> decltype(x + x)", "twice"),
        ("template <class T> requires requires(T t) { t.ok; } void check(T t)", "check"),
        ("bool operator<(const A &a, const A &b)", "operator<"),
        ("INLINE A &A::operator=(const A &a) NOEXCEPT", "A::operator="),
        ("int A::operator()(int x)", "A::operator()"),
        ("INLINE int A::operator()(int x) NOEXCEPT", "A::operator()"),
        ("void *operator new[](size_t n)", "operator new[]"),
        ("A::operator bool() const", "A::operator bool"),
    ],
)
def test_heads(head, name):
    code = f"{head}\n{{\n    if (x) {{ y(); }}\n}}"
    assert extract_functions(f"int before;\n{code}\n") == [(name, 2, 5, code)]


@pytest.mark.parametrize(
    "source",
    [
        "int declared(void);",
        "struct __attribute__((packed)) header { int (*read)(void); };",
        "struct A { long (*callback)(int){nullptr}; };",
        "enum { A = SIZE(1), B };",
        "struct ops table[] = { { NAME(a), f }, { .b = F(x), .c = { 0 } } };",
        "auto lambda = [](int x) { each(x) { } };",
        "REGISTER(a, [](int x) { return x; });",
        "#define SWAP(a, b) \\\n  void swap() { \\\n }\n",
        '/* void a() {} */ // void b() {}\nchar *c = "void c() {}";',
        "#",
        "}}} if (x) { y(); }",
        "",
    ],
)
def test_what_is_no_function(source):
    assert names(source + "\nvoid real(void) {}") == ["real"]


def test_names_carry_their_namespaces_and_classes():
    source = """
        namespace net VISIBLE(default) { namespace {
        template <class T> class EXPORT Socket final : public Base<T> {
            Q_OBJECT
          public:
            Socket() : fd{-1} {}
            struct alignas(8) Peer { int port() const { return [] { return 1; }(); } };
            int fd;
        };
        }}
        extern "C" {
        void plain() { struct Local { void nested() {} }; }
        }
        namespace a::b { void deep() {} }
    """
    assert found(source) == [
        ("net::Socket::Socket", 5, 5),
        ("net::Socket::Peer::port", 6, 6),
        ("plain", 11, 11),
        ("a::b::deep", 13, 13),
    ]


def test_old_style_definitions():
    source = """
        int prototype(a, b);
        static char *
        copy(to, from, each)
            register char *to, *from;
            int (*each)();
        {
            return to;
        }
        int main(argc) int argc; { }
    """
    assert found(source) == [("copy", 2, 8), ("main", 9, 9)]


def test_a_macro_without_a_semicolon_is_not_part_of_the_next_function():
    assert found("BEGIN_DECLS\ndeclare_list(item)\n\nint\nfirst(void) {}") == [("first", 4, 5)]


def test_every_live_branch_is_read():
    source = """
        #ifdef _WIN32
        void nap(void) { Sleep(1); }
        #elif 0 /* it's broken { */
        void nap(void) { {
        #else
        void nap(void) { sleep(1); }
        #endif
        #if 0
        #if X
        void dead(void) {}
        #else
        void dead(void) {}
        #endif
        #endif
    """
    assert found(source) == [("nap", 2, 2), ("nap", 6, 6)]


def test_branches_that_each_open_a_brace():
    source = """
        #if OLD
        int run(int a) {
        #else
        int run(long a) {
        #endif
        #ifdef FAST
            if (a) {
        #else
            while (a) {
        #endif
            }
        }
        int after(void) {}
    """
    assert found(source) == [("run", 2, 12), ("after", 13, 13)]


@pytest.mark.parametrize("damage", ["if (x) {", "if (x) { y(;\n}", "x = = 1; }\n}", 'puts("open);\n}', "call(a,"])
def test_the_function_after_a_broken_one_is_found(damage):
    good = "static int good(void)\n{\n    return 1;\n}"
    broken, after = extract_functions(f"void broken(void)\n{{\n    {damage}\n\n{good}\n")
    assert broken.name == "broken"
    assert "good" not in broken.code
    assert after.code == good


def test_a_function_that_is_cut_short_runs_to_the_end():
    assert found("void cut(void) {\n  if (x) {\n    y();\n\n") == [("cut", 1, 3)]


@pytest.mark.parametrize(
    ("encoding", "word", "newline"),
    [
        ("utf-8", "😀é\u2028\f", "\n"),
        ("utf-8-sig", "é", "\r\n"),
        ("utf-16", "漢", "\r\n"),
        ("utf-32", "😀", "\n"),
        ("utf-16-le", "漢", "\n"),
        ("cp1252", "é, 5 €", "\r"),
        ("gbk", "漢字", "\n"),
    ],
)
def test_any_encoding_gives_the_same_names_and_lines(encoding, word, newline):
    source = f'void a() {{ puts("{word} "); }}\n/* {word} */\nint b()\n{{\n}}\n'.replace("\n", newline)
    first, second = extract_functions(source.encode(encoding))
    assert first[:3] == ("a", 1, 1)
    assert second == ("b", 3, 5, "int b()\n{\n}")
    assert encoding == "gbk" or word in first.code


def test_big_endian_text():
    assert names(codecs.BOM_UTF16_BE + "void größe() {}".encode("utf-16-be")) == ["größe"]


DEPTH = 10_000
EXTREMES = {
    "blocks": "void f() {" + "if (x) {" * DEPTH + "}" * DEPTH + "}",
    "parentheses": "int x = " + "(" * DEPTH + "1" + ")" * DEPTH + ";",
    "declarators": "int " + "(*" * 600 + "f(void)" + ")" * 600 + " {}",
    "else if": "void f() { if (x) {}" + "\nelse if (x) {}" * DEPTH + "}",
    "namespaces": "namespace n {" * DEPTH + "void f() {}" + "}" * DEPTH,
    "conditionals": "#if X\nint y\n" * DEPTH + "#endif\n" * DEPTH + ";",
    "arguments": "CALL(" + "{1}" * DEPTH + ");",
    "templates": "a<" * DEPTH + "b" + ">" * DEPTH + " f() {}",
    "one line": "void f() {} " * DEPTH,
}


@pytest.mark.parametrize("kind", EXTREMES)
def test_extremes_neither_crash_nor_hide_what_follows(kind):
    assert names(EXTREMES[kind] + "\nvoid last() {}")[-1] == "last"


def test_junk_gives_only_real_slices_of_the_text():
    random = Random(0)
    words = '{ } { } ( ) ( ) ; < > >> [ ] :: : , = * ~ f G int struct namespace operator template requires " /* \\ é'
    pieces = [*words.split(), "\n", "\n\n", "\n#if 0\n", "\n#if A\n", "\n#else\n", "\n#endif\n"]
    for _ in range(1500):
        source = " ".join(random.choices(pieces, k=40))
        for function in extract_functions(source):
            assert function.name
            assert function.code in "\n".join(source.split("\n")[function.first_line - 1 : function.last_line])
    extract_functions(random.randbytes(100_000))
