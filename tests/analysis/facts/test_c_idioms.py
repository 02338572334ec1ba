"""Everyday C and C++ has its flaws found and named rightly, and its safe forms stay quiet."""

import pytest

from tests.analysis.facts.c_evidence import evidence, flaws

#: Each has code with a `@` in it, the flaws with the first text in that place, and other texts that are harmless.
C_CASES = {
    "a measured format": (
        'void f(const char *s) { char b[32]; int n = snprintf(NULL, 0, "x%s", s); @ sprintf(b, "x%s", s); }',
        [("copy", "s", 121)],
        "if (n < 0) return;",
        "if (n < 0 || n >= (int)sizeof b) return;",
    ),
    "a table of bytes": (
        "int f(void) { static int t[@]; int c; while ((c = getchar()) != EOF) t[c]++; return t[0]; }",
        [("index", "c", 125)],
        "128",
        "256",
    ),
    "the end of a file as an index": (
        "int f(FILE *p) { int t[256]; int c = fgetc(p); @ return t[c]; }",
        [("index", "c", 127)],
        "",
        "if (c == EOF) return 0;",
        "if (-1 == c) return 0;",
        "if (c < 0) return 0;",
    ),
    "a check against the source's length": (
        "int f(const uint8_t *p, size_t n) { uint8_t b[64]; size_t len = p[0];"
        " if (@) return 1; memcpy(b, p + 1, len); }",
        [("copy", "len", 121)],
        "len > n",
        "len > n || len > sizeof b",
        "len > n || n > 64",
        "len > n || n > MOST",
        "len > n || len > MOST",
        "len > n || !fits(len)",
        "len > n || !fits(n)",
        "len > n || len > limits->most",
    ),
    "a length of two bytes": (
        "int f(const uint8_t *p, size_t size) { uint8_t b[@]; if (size < 2) return 1;"
        " uint16_t len = (p[0] << 8) | p[1]; if (len > size - 2) return 1; memcpy(b, p + 2, len); }",
        [("copy", "len", 121)],
        "512",
        "65536",
    ),
    "a count that is too large for both ends": (
        "int f(const uint8_t *p) { uint8_t b[64]; uint16_t len = (p[0] << 8) | p[1]; @ memcpy(b, p + 2, len); }",
        [("copy", "len", 121)],
        "",
        "if (len > 64) return 1;",
    ),
    "a signed count that is read": (
        "int f(int fd) { @ n; char b[128]; read(fd, &n, sizeof n); if (n > 128) return 1; read(fd, b, n); }",
        [("copy", "n", 195)],
        "int",
        "unsigned",
    ),
    "a signed index that is read": (
        "void f(FILE *p) { int n, t[8]; fread(&n, sizeof n, 1, p); if (@) return; t[n] = 1; }",
        [("index", "n", 124)],
        "n >= 8",
        "n < 0 || n >= 8",
        "(unsigned)n >= 8",
    ),
    "a release after realloc": (
        "void f(char *p) { char *q = realloc(p, 100); if (!q) { free(p); return; } @ free(q); }",
        [("double-release", "p", 415)],
        "free(p);",
        "p = q; p[0] = 1;",
        "if (p == q) p[0] = 1;",
    ),
    "a use after realloc": (
        "void f(struct s *s) { char *at = s->data, *q; if ((q = realloc(s->data, 99)) == NULL) return; @ }",
        [("use-after-release", "s->data", 416)],
        "s->data[0] = 1;",
        "s->data = q; s->data[0] = 1;",
        "at += q - s->data; *at = 1;",
    ),
    "asprintf": (
        "int main(int n, char **argv) { char *c; if (asprintf(&c, @) < 0) return 1; return system(c); }",
        [("command", "argv", 78)],
        '"ls %s", argv[1]',
        '"sleep %d", atoi(argv[1])',
    ),
    "a sum that wraps": (
        "char *f(int fd) { uint32_t n; read(fd, &n, 4); @; }",
        [("size", "n", 190)],
        "return malloc(n + 1)",
        "return malloc((size_t)n + 1)",
        "return malloc(n + 1UL)",
        "return malloc(sizeof(struct head) + n)",
        "if (n > MOST) return 0; return malloc(n + 1)",
        "if (n == UINT32_MAX) return 0; return malloc(n + 1)",
    ),
    "a logger of the file's own": (
        "static void say(const char *f, ...) { va_list a; va_start(a, f); vfprintf(stderr, f, a); va_end(a); }\n"
        'void f(void) { char *u = getenv("U"); if (u) say(@); }',
        [("format", "u", 134)],
        "u",
        '"%s", u',
    ),
    "a read that failed": (
        "void f(int fd) { char b[256]; int n = recv(fd, b, 255, 0); @ b[n] = 0; }",
        [("index", "n", 124)],
        "",
        "if (n == -1) return;",
        'if (n < 0) error("recv");',
        "stop_unless_positive(n);",
        "int m = n; if (m <= 0) return;",
    ),
    "the size of a pointer for that of a struct": (
        "struct n { long a, b; char z[32]; };\n"
        "void *f(void) { struct n *p = malloc(@); if (p) memset(p, 0, sizeof(struct n)); return p; }",
        [("copy", "p", 122)],
        "sizeof(p)",
        "sizeof *p",
        "48",
    ),
    "the page of a CGI program": (
        'void f(void) { char *q = getenv("QUERY_STRING"); if (!q) return; @; }',
        [("page", "q", 79)],
        'printf("<p>%s</p>", q)',
        'printf("<p>%s</p>", html_escape(q))',
        'strip_tags(q); printf("<p>%s</p>", q)',
        'printf("<p>%d</p>", atoi(q))',
        'printf("<p>%s</p>", getenv("HOME"))',
        'fprintf(stderr, "<p>%s</p>", q)',
    ),
    "a size of two factors": (
        'void *f(FILE *p) { int w, h; fscanf(p, "%d %d", &w, &h); @ return malloc(w * h * 4); }',
        [("size", "h", 190), ("size", "w", 190)],
        "",
        "if (w < 1 || h < 1 || w > 999 || h > 999) return 0;",
    ),
}
CPP_CASES = {
    "a released key": (
        "void f(std::set<W *> &live, W *w) { delete w; live.@(w); }",
        [("use-after-release", "w", 416)],
        "draw",
        "erase",
    ),
    "a word into an array": (
        "void f() { char b[20]; int n; std::cin >> n >> @; }",
        [("copy", "b", 120)],
        "b",
        "std::setw(20) >> b",
        "b[0]",
    ),
    "an index from a stream": (
        'void f() { std::ifstream in("x"); int a[4], i; if (!(in >> i)) return; @ a[i] = 1; }',
        [("index", "i", 121)],
        "",
        "if (i < 0 || i > 3) return;",
    ),
    "a vector of constant size": (
        "int f() { std::vector<int> v(10); int i; std::cin >> i; @ return v[i]; }",
        [("index", "i", 125)],
        "",
        "if (i >= v.size()) return 0;",
        "if (i < 0 || i > 9) return 0;",
        "if (i < 0 || i > 19) return 0; v.resize(20);",
    ),
    "a std::array": (
        "void f() { std::array<int, 4> v{}; size_t i; std::cin >> i; @ v[i] = 1; }",
        [("index", "i", 121)],
        "",
        "i %= 4;",
        "for (i = 0; i < v.size(); i++)",
    ),
    "a line as a command": (
        'void f() { std::string s; while (std::getline(std::cin, s)) { std::ostringstream o; o << "cat " << @;'
        " system(o.str().c_str()); } }",
        [("command", "s", 78)],
        's << " -n"',
        "std::stoi(s)",
        "s.size()",
        "shell_quote(s)",
    ),
    "a command that is joined": (
        'void f(const std::string &file, int n) { std::string c = "rm " + @; std::system(c.c_str()); }',
        [("command", "file", 78)],
        'file + " -f"',
        "shell_quote(file)",
        "std::to_string(n)",
    ),
    "a string into an array": (
        "void f(std::string s) { char b[16]; @ strcpy(b, s.c_str()); }",
        [("copy", "s", 121)],
        "",
        "if (s.size() >= sizeof b) return;",
        "size_t n = s.length(); if (n > 15) return;",
        "s.resize(15);",
        "s = s.substr(0, 15);",
    ),
    "the bytes of a string": (
        "void f(const std::string &s) { @; }",
        [("copy", "s", 121)],
        "char b[16]; memcpy(b, s.data(), s.size())",
        "char b[16]; memcpy(b, s.data(), std::min(s.size(), sizeof b))",
        "char *p = new char[s.size() + 1]; strcpy(p, s.c_str())",
    ),
}
CASES = {name: ("c", *case) for name, case in C_CASES.items()} | {
    name: ("cpp", *case) for name, case in CPP_CASES.items()
}


@pytest.mark.parametrize("name", CASES)
def test_the_flaw_is_found_and_its_fixes_are_quiet(name):
    language, code, expected, flawed, *fixes = CASES[name]
    assert flaws(code.replace("@", flawed), language) == expected
    assert {fix: found for fix in fixes if (found := flaws(code.replace("@", fix), language))} == {}


def test_a_negative_count_is_blamed_on_the_write():
    (fact,) = evidence('void f(char *s) { int n = atoi(getenv("N")); char b[9]; if (n < 9) memcpy(b, s, n); }')
    assert "writes to `b` (9 bytes)" in fact.reason


def test_the_bound_of_an_index_is_given_in_elements():
    (fact,) = evidence('int f(void) { int t[10], i = atoi(getenv("N")); return t[i]; }')
    assert "`t` (10 elements)" in fact.reason
