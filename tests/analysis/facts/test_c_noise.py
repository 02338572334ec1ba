"""Common idioms stay quiet, while the flaw that each one resembles is still found."""

import pytest

from fedvul.analysis.facts.habits import in_file
from fedvul.analysis.facts.weights import built_in_weights
from tests.analysis.facts.c_evidence import evidence, flaws

#: Each has code with a `@` in it, the flaws with the first text in that place, and other texts that are harmless.
CASES = {
    "measuring a format": (
        'int f(int v) { char *out = NULL; char b[2]; return snprintf(out, @, "%d", v); }',
        [("null", "out", 476)],
        "12",
        "0",
    ),
    "a macro that sets a local": (
        "int f(void) { struct s *ctx = NULL; @; return ctx->n; }",
        [("null", "ctx", 476)],
        "prepare()",
        "PREPARE()",
    ),
    "the length of a buffer's own string": (
        'int f(void) { char b[N]; char *e = getenv("X"); fgets(b, size(), stdin); return b[strlen(@)]; }',
        [("index", "e", 125)],
        "e",
        "b",
    ),
    "code under two conditions": (
        "void f(char *p) {\n#if A\n free(p);\n@\n free(p);\n#endif\n}",
        [("double-release", "p", 415)],
        "#if B\n#endif",
        "#endif\n#if B",
    ),
    "a list that its data ends": (
        "void f(void) { int *v = calloc(1, sizeof(int)); if (!v) return; for (int i = 0; @; i++) show(v[i]); }",
        [("index", "i", 193)],
        "i < 2",
        "v[i]",
    ),
    "a number from the command line": (
        "int main(int argc, char **argv) { char b[9]; fgets(b, 9, stdin); int n = atoi(@); return 100 / n; }",
        [("division", "n", 369)],
        "b",
        "argv[1]",
    ),
    "an index that may equal a count": (
        "int f(struct t *t, unsigned i) { if (@) return -1; return t->rows[i]; }",
        [("index", "i", 193)],
        "i > t->num_rows",
        "i >= t->num_rows",
        "i > t->num_rows - 1",
        "i > t->num_rows || i == t->num_rows",
        "i > t->last",
    ),
    "a number that is decoded from too few bytes": (
        "int f(const uint8_t *data, size_t len) { if (len < @) return 0; return get_unaligned_be32(data + 2); }",
        [("copy", "data", 125)],
        "4",
        "6",
    ),
    "a project's own function that releases": (
        "int f(struct node *n) { node_free(n); @ return 0; }",
        [("use-after-release", "n", 416)],
        "show(n->size);",
        "n->size = 0;",
        "free(n);",
        "node_init(n); show(n->size);",
    ),
    "a callback that is called free": (
        "void f(struct node *n) { @(n); free(n); }",
        [("double-release", "n", 415)],
        "free",
        "(*n->free)",
        "(n->data_free)",
        "n->hook = get_free",
    ),
    "an assertion that compares": (
        "void f(char *p) { free(p); @; free(p); }",
        [("double-release", "p", 415)],
        "assert_equal(0, status())",
        "my_assert(0)",
    ),
    "that function twice": (
        "void f(struct node *n, int bad) { if (bad) { node_free(n); @ } node_free(n); }",
        [("double-release", "n", 415)],
        "",
        "return;",
        "n = NULL;",
    ),
    "an allocator that is checked elsewhere": (
        "int f(struct s *s) { s->a = pool_alloc(8); @ s->b = pool_alloc(8); s->b[0] = 1; return 0; }",
        [("null", "s->b", 690)],
        "if (!s->a) return -1;",
        "",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_flaw_is_found_and_its_lookalikes_are_not(name):
    code, expected, flawed, *harmless = CASES[name]
    assert flaws(code.replace("@", flawed)) == expected
    assert [text for text in harmless if flaws(code.replace("@", text))] == []


def test_a_macro_that_one_platform_sets_to_zero_is_no_divisor():
    assert flaws("#if X\n#define BITS 0\n#endif\nint f(int fd) { int b[2]; return fd / BITS; }") == []


def test_a_path_that_two_equalities_rule_out_is_not_followed():
    code = """void f(struct v *v) {
        if (v->used == v->size && v->size == 0) { v->at = malloc(64); if (!v->at) return;
            if (v->used != 0) { char *p = v->at; p[v->used - 1] = 1; } } }"""
    assert flaws(code) == []


def test_a_copy_of_a_failed_allocation_has_no_block():
    code = """void f(int n) { char **all, **end; end = all = calloc(n, 8);
        if (all == NULL) { while (end != NULL && end > all) drop(*--end); } }"""
    assert flaws(code) == []


def test_an_index_is_reported_once_for_each_buffer():
    code = "int f(void *s) { int a[4], b[4]; unsigned i = read_u16(s);\n a[i] = 1;\n a[i] += 2;\n return b[i]; }"
    assert [fact.line for fact in evidence(code)] == [2, 4]


FIXED_SIZE = "void f{0}(void) {{ char *p{0} = malloc(8); p{0}[0] = 1; }}\n"
GIVEN_SIZE = "void g(size_t n) { char *q = malloc(n); q[0] = 1; }\n"


@pytest.mark.parametrize(("path", "expected"), [("src/a.c", ["p0", "q"]), ("tests/a.c", ["q"])])
def test_a_test_may_leave_an_allocation_of_its_own_size_unchecked(path, expected):
    facts = [in_file(fact, path) for fact in evidence(FIXED_SIZE.format(0) + GIVEN_SIZE)]
    assert [fact.variable for fact in filter(built_in_weights().is_evidence, facts)] == expected


@pytest.mark.parametrize(("count", "last", "expected"), [(3, "main", 1), (2, "main", 3), (3, "start", 4)])
def test_so_may_a_program_that_does_it_by_habit(count, last, expected):
    code = "".join(map(FIXED_SIZE.format, range(count))) + GIVEN_SIZE + f"int {last}(void) {{ return 0; }}"
    assert len(evidence(code)) == expected
