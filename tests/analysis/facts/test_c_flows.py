"""A value is followed from its origin to its use, however it travels within a file."""

import pytest

from tests.analysis.facts.c_evidence import evidence, facts, flaws

#: Each has a type, statements that give `v` a bad value and a harmless one, a use of `v`, and that use's kind.
VALUES = {
    "small buffer": ("char *", "v = alloca(4);", "v = alloca(40);", 'strcpy(v, "too long for it");', "copy"),
    "heap buffer": ("int *", "v = xmalloc(8);", "v = xmalloc(80);", "for (int k = 0; k < 9; k++) v[k] = 0;", "index"),
    "input index": ("int ", 'scanf("%d", &v);', "v = 3;", "int a[9]; if (v >= 0) a[v] = 1;", "index"),
    "constant index": ("int ", "v = 9;", "v = 8;", "int a[9]; a[v] = 1;", "index"),
    "format": ("char *", 'v = getenv("A");', 'v = "a";', "printf(v);", "format"),
    "command": ("char *", 'v = getenv("A");', 'v = "ls";', "system(v);", "command"),
    "released": ("char *", "v = xmalloc(4); free(v);", "v = xmalloc(4);", "free(v);", "double-release"),
    "null": ("int *", "v = NULL;", "v = xmalloc(4);", "show(*v);", "null"),
    "allocation": ("int *", "v = malloc(4);", "v = xmalloc(4);", "v[0] = 1;", "null"),
    "divisor": ("int ", "v = atoi(getenv(A));", "v = 2;", "show(9 / v);", "division"),
    "zero": ("int ", "v = 0;", "v = 2;", "show(9 % v);", "division"),
    "largest": ("int ", "v = INT_MAX;", "v = 2;", "show(v + 1);", "overflow"),
}
ROUTES = {
    "straight": "void f(void) { TYPE v; GIVE USE }",
    "one turn": "void f(void) { TYPE v; int i; for (i = 0; i < 1; i++) { GIVE } for (i = 0; i < 1; i++) { USE } }",
    "break": "void f(void) { TYPE v; while (1) { GIVE break; } do { USE } while (0); }",
    "goto": "void f(void) { TYPE v; goto give; give: GIVE goto use; use: ; USE }",
    "copies": "void f(void) { TYPE v; GIVE { TYPE w = v; TYPE v = w; USE } }",
    "pointers": "void f(void) { TYPE x; TYPE*a = &x; TYPE*b = &x; { TYPE v; GIVE *a = v; } { TYPE v = *b; USE } }",
    "hidden": "void f(void) { TYPE v; GIVE { TYPE v = 0; } USE }",
    "field": "void f(struct s *s) { struct s *t = s; { TYPE v; GIVE s->x = v; } { TYPE v = t->x; USE } }",
    "union": "typedef union { TYPE a; TYPE b; } u;\n"
    "void f(void) { u x; { TYPE v; GIVE x.a = v; } { TYPE v = x.b; USE } }",
    "argument": "static void g(TYPE v) { USE }\nvoid f(void) { TYPE v; GIVE g(v); }",
    "two calls": "static void g(TYPE v) { USE }\nstatic void h(TYPE w) { g(w); }\nvoid f(void) { TYPE v; GIVE h(v); }",
    "result": "static TYPE g(TYPE v) { GIVE return v; }\nvoid f(TYPE v) { v = g(v); USE }",
    "result pointer": "static void g(TYPE*out) { TYPE v; GIVE *out = v; }\nvoid f(void) { TYPE v; g(&v); USE }",
    "reference": "static void g(TYPE&v) { GIVE }\nvoid f() { TYPE v; g(v); USE }",
    "function pointer": "static void g(TYPE v) { USE }\nvoid f(void) { void (*p)(TYPE) = g; TYPE v; GIVE p(v); }",
    "global": "static TYPE kept;\nstatic void g(void) { TYPE v = kept; USE }\n"
    "void f(void) { TYPE v; GIVE kept = v; g(); }",
    "flag": "static int on = 0;\nstatic void g(TYPE v) { if (on) { USE } }\n"
    "void f(void) { TYPE v; GIVE on = 1; g(v); }",
}


#: Every route is tried quickly with three values, and every value with one route.
_QUICK = ("straight", "small buffer", "input index", "released")
PAIRS = [
    pytest.param(route, value, marks=[] if route in _QUICK or value in _QUICK else pytest.mark.integration)
    for route in ROUTES
    for value in VALUES
]


@pytest.mark.parametrize(("route", "value"), PAIRS)
def test_a_bad_value_is_followed_and_a_harmless_one_is_not_flagged(route, value):
    type_, bad, harmless, use, kind = VALUES[value]
    code = ROUTES[route].replace("TYPE", type_).replace("USE", use)
    assert {fact.kind for fact in evidence(code.replace("GIVE", bad), "cpp")} == {kind}
    assert flaws(code.replace("GIVE", harmless), "cpp") == []


def test_a_flaw_in_a_callee_is_reported_at_the_call_that_brings_it():
    [fact] = evidence(
        'static void put(char *to) {\n strcpy(to, "long text");\n}\nvoid f(void) {\n char b[4];\n put(b);\n}'
    )
    assert (fact.line, fact.steps[-1].line) == (6, 2)


def test_a_macro_keeps_its_value_across_calls():
    code = "#define N 4\n#define M other(1)\nvoid f(void) { char a[N]; work(); a[N] = 0; }"
    assert flaws(code) == [("index", "a", 193)]


def test_delete_releases():
    assert flaws("int f() { T *t = new T; delete t; return t->n; }", "cpp") == [("use-after-release", "t", 416)]
    assert flaws("void f() { int *a = new int[4]; delete[] a; delete[] a; }", "cpp") == [("double-release", "a", 415)]


def test_only_a_guess_says_that_an_unknown_function_releases():
    code = "int f(struct s *p) { drop(p); return p->n; }"
    assert facts(code) == []
    assert [(fact.source, fact.operation) for fact in facts(code, guess=True)] == [("guess", "drop")]
    assert evidence(code, guess=True) == []


@pytest.mark.parametrize(
    "code",
    [
        "void f(char *to, const char *from, size_t n) { memcpy(to, from, n); }",
        "void f(struct s *s) { char b[16]; strcpy(b, s->name); }",
        "int f(int k) { int a[4] = {0}; return a[k]; }",
        "void f(const char *format, va_list values) { vprintf(format, values); }",
        'int main(int argc, char **argv) { return fopen(argv[1], "r") != 0; }',
        "struct m { int n; char data[1]; };\nvoid f(struct m *m) { m->data[5] = 0; }",
        "void f(void) { char a[8]; for (int i = 0; i < 8; i += 2) a[i + 1] = 0; }",
        "void f(int n) { char a[8]; for (int i = 0; i < 99 && i < n; i++) a[i] = 0; }",
        "int f(const uint8_t *in) { static int seen[256]; return seen[in[0]]; }",
        "int f(void) { int n = 0; count_into(&n); return 9 / n; }",
        "int f(struct s *s) { s->p = NULL; load(s); return s->p->n; }",
        "void f(struct s *s) { free(s->p); reopen(s); s->p[0] = 0; }",
        "void f(int on, const uint8_t *in) { char a[8]; int k = in[0]; if (on && k > 7) return; if (on) a[k] = 0; }",
        "#ifdef BIG\n#define N 99\n#else\n#define N 4\n#endif\nvoid f(void) { char a[N]; a[50] = 0; }",
    ],
)
def test_it_is_quiet_where_it_cannot_tell(code):
    assert flaws(code) == []
