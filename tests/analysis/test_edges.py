"""Edges worked out from the definitions. A statement goes by its line, the exit by 0, and `a>b` is an edge."""

import re

import pytest

from fedvul.analysis.flow import Flow
from fedvul.analysis.graph import EDGE_TYPES
from fedvul.analysis.graphs import statement_graph, syntax_graph


def edges(lines, name):
    graph = statement_graph(Flow("\n".join(lines)), [name])
    numbers = [min(lines, default=0) for lines in graph.lines]
    # The clauses of a `for` share a line, and become 3, 3b and 3c.
    names = [f"{line}{['', 'b', 'c'][numbers[:index].count(line)]}" for index, line in enumerate(numbers)]
    return {f"{names[source]}>{names[target]}" for source, target, _ in graph.edges}


# fmt: off
#: The lines of a function, then its control flow, its control dependence and its data dependence.
CASES = {
    "an empty body": (["void f(void) {}"], "1>0", "", ""),
    "a straight line": (
        ["int f(int a) {", "int b = a;", "b = 2;", "return b; }"],
        "1>2 2>3 3>4 4>0", "", "1>2 3>4"),
    "if": (
        ["int f(int a) {", "int b = 0;", "if (a)", "b = 1;", "return b; }"],
        "1>2 2>3 3>4 3>5 4>5 5>0", "3>4", "1>3 2>5 4>5"),
    "if and else": (
        ["int f(int a) {", "int b = 0;", "if (a) {", "b = 1;", "} else { b = 2; }", "return b; }"],
        "1>2 2>3 3>4 3>5 4>6 5>6 6>0", "3>4 3>5", "1>3 4>6 5>6"),
    "an else goes with the nearest if": (
        ["void f() {", "if (A)", "if (B)", "x();", "else y();", "z(); }"],
        "1>2 2>3 2>6 3>4 3>5 4>6 5>6 6>0", "2>3 3>4 3>5", ""),
    "else if": (
        ["void f() {", "if (A)", "x();", "else if (B)", "y();", "else z(); }"],
        "1>2 2>3 2>4 3>0 4>5 4>6 5>0 6>0", "2>3 2>4 4>5 4>6", ""),
    "while": (
        ["int f(int n) {", "while (n > 1)", "n /= 2;", "return n; }"],
        "1>2 2>3 2>4 3>2 4>0", "2>2 2>3", "1>2 1>3 1>4 3>2 3>3 3>4"),
    "a loop with an empty body": (
        ["void f(char *p) {", "while (*p++);", "use(p); }"],
        "1>2 2>2 2>3 3>0", "2>2", "1>2 2>2 2>3"),
    "do": (
        ["void f(int n) {", "do {", "n = next(n);", "} while (n);", "use(n); }"],
        "1>2 2>3 3>4 4>2 4>5 5>0", "4>2 4>3 4>4", "1>3 3>3 3>4 3>5"),
    "continue in a do goes to its test": (
        ["void f() {", "do {", "if (A)", "continue;", "x();", "} while (B); }"],
        "1>2 2>3 3>4 3>5 4>6 5>6 6>2 6>0", "3>4 3>5 6>2 6>3 6>6", ""),
    "for": (
        ["void f(int n) {", "for (int i = 0; i < n; i++)", "use(i); }"],
        "1>2 2>2b 2b>3 2b>0 3>2c 2c>2b", "2b>2b 2b>2c 2b>3", "1>2b 2>2b 2>2c 2>3 2c>2b 2c>2c 2c>3"),
    "break and continue": (
        ["void f() {", "for (a(); b(); c()) {", "if (A)", "continue;", "if (B)", "break;", "}", "x(); }"],
        "1>2 2>2b 2b>3 2b>8 3>4 3>5 4>2c 5>6 5>2c 6>8 2c>2b 8>0", "2b>3 3>4 3>5 3>2c 3>2b 5>6 5>2c 5>2b", ""),
    "break leaves the inner loop only": (
        ["void f() {", "while (A) {", "for (;;)", "break;", "x(); } }"],
        "1>2 2>3 2>0 3>4 3>5 4>5 5>2", "2>2 2>3 2>5 3>4", ""),
    "a range for": (
        ["void f(std::vector<int> &all) {", "for (auto &one : all)", "use(one); }"],
        "1>2 2>3 2>0 3>2", "2>2 2>3", "1>2 2>3"),
    "a macro that loops": (
        ["void f(List list) {", "Item *item;", "list_for_each(item, list) {", "use(item); } }"],
        "1>2 2>3 3>4 3>0 4>3", "3>3 3>4", "1>3 2>3 2>4 3>3 3>4"),
    "switch with fall-through": (
        ["int f(int k) { switch", "(k) {", "case 1:", "k = 5;", "case 2:", "use(k);", "break;", "}", "return 0; }"],
        "1>1b 1b>3 1b>5 1b>9 3>4 4>5 5>6 6>7 7>9 9>0", "1b>3 1b>4 1b>5 1b>6 1b>7", "1>1b 1>6 4>6"),
    "a default in the middle": (
        ["void f() {", "switch (K) {", "case 1 ... 4:", "return;", "default:", "case 9:", "x(); } }"],
        "1>2 2>3 2>5 2>6 3>4 4>0 5>6 6>7 7>0", "2>3 2>4 2>5 2>6 2>7", ""),
    "continue passes through a switch": (
        ["void f() {", "while (A) {", "switch (K) {", "case 1:", "continue; }", "x(); } }"],
        "1>2 2>3 2>0 3>4 3>6 4>5 5>2 6>2", "2>2 2>3 3>4 3>5 3>6", ""),
    "a goto forward": (
        ["int f() {", "int r = -1;", "if (A)", "goto out;", "r = 0;", "out:", "return r; }"],
        "1>2 2>3 3>4 3>5 4>6 5>6 6>7 7>0", "3>4 3>5", "2>7 5>7"),
    "a goto backward": (
        ["void f(int n) {", "again:", "n--;", "if (n)", "goto again; }"],
        "1>2 2>3 3>4 4>5 4>0 5>2", "4>2 4>3 4>4 4>5", "1>3 3>3 3>4"),
    "a loop of gotos with no way out": (
        ["void f() {", "spin:", "if (A)", "x();", "goto spin; }"],
        "1>2 2>3 3>4 3>5 4>5 5>2", "3>4 5>2 5>3 5>5", ""),
    "an early return": (
        ["void f(char *p) {", "if (!p)", "return;", "use(p); }"],
        "1>2 2>3 2>4 3>0 4>0", "2>3 2>4", "1>2 1>4"),
    "a call that never returns": (
        ["void f(int n) {", "if (A) {", "n = 1;", "exit(2); }", "use(n); }"],
        "1>2 2>3 2>5 3>4 4>0 5>0", "2>3 2>4 2>5", "1>5"),
    "try": (
        ["void f() {", "try {", "x();", "count = 1;", "} catch (Full &e) {", "use(e);", "} catch (...) {}", "z(); }"],
        "1>2 2>3 2>5 3>4 3>5 4>8 5>6 5>7 6>8 7>8 8>0", "2>3 2>5 3>4 3>5 5>6 5>7", "5>6"),
    "throw": (
        ["void f() {", "try {", "throw 1;", "} catch (int) {", "throw; }", "x(); }"],
        "1>2 2>3 2>4 3>4 4>5 5>0 6>0", "2>3", ""),
    "an element hides no other write": (
        ["void f() {", "int a[2];", "a[0] = 1;", "a[1] = 2;", "use(a[0]); }"],
        "1>2 2>3 3>4 4>5 5>0", "", "2>3 2>4 2>5 3>4 3>5 4>5"),
    "a write through a pointer, until the pointer moves": (
        ["void f(int *p, int *q) {", "*p = 1;", "use(*p);", "p = q;", "use(*p); }"],
        "1>2 2>3 3>4 4>5 5>0", "", "1>2 1>3 2>3 1>4 4>5"),
    "a write through a pointer reaches its target": (
        ["int f() {", "int x = 0;", "int *p = &x;", "*p = 1;", "return x; }"],
        "1>2 2>3 3>4 4>5 5>0", "", "2>3 2>4 3>4 2>5 4>5"),
    "fields are told apart": (
        ["void f(S *s) {", "s->a = 1;", "s->b.c = 2;", "use(s->a);", "use(s); }"],
        "1>2 2>3 3>4 4>5 5>0", "", "1>2 1>3 1>4 1>5 2>4 2>5 3>5"),
    "an address is an output argument": (
        ["int f() {", "int n = 0, m = 0;", "get(&n, m);", "use(m);", "return n; }"],
        "1>2 2>3 3>4 4>5 5>0", "", "2>3 2>4 2>5 3>5"),
    "the library's output arguments": (
        ["void f(char *to, char *from) {", "strcpy(to, from);", "puts(from);", "puts(to); }"],
        "1>2 2>3 3>4 4>0", "", "1>2 1>3 1>4 2>4"),
    "an array lent to a project's function": (
        ["void f() {", "char b[8];", "puts(b);", "fill(b);", "puts(b); }"],
        "1>2 2>3 3>4 4>5 5>0", "", "2>3 2>4 2>5 4>5"),
    "an inner name hides an outer one": (
        ["int f(int x) {", "{ int x = 2;", "use(x); }", "return x; }"],
        "1>2 2>3 3>4 4>0", "", "2>3 1>4"),
    "a global": (
        ["int f() {", "use(total);", "total = 1;", "return total; }"],
        "1>2 2>3 3>4 4>0", "", "3>4"),
    "an assignment in a condition": (
        ["void f(char *p) {", "if ((p = get()) != NULL)", "use(p); }"],
        "1>2 2>3 2>0 3>0", "2>3", "2>3"),
    "a write that may be skipped hides no other": (
        ["int f(int k) {", "int x = 0;", "if (k && (x = 1)) {}", "k ? (x = 2) : 0;", "use(x);",
         "if ((x = 3) || k) {}", "return x; }"],
        "1>2 2>3 3>4 4>5 5>6 6>7 7>0", "", "1>3 1>4 1>6 2>5 3>5 4>5 6>7"),
    "a stream fills what a shift only reads": (
        ["int f(int a, int b, int c) {", "std::cin >> a >> b;", "use(a >> c);", "use(b);", "return c; }"],
        "1>2 2>3 3>4 4>5 5>0", "", "1>2 1>3 2>3 1>4 2>4 1>5"),
    "an old-style head": (
        ["int f(a, b) int a; char *b; {", "return b[a]; }"],
        "1>2 2>0", "", "1>2"),
    "macros in the head and in arguments": (
        ["static av_cold int f(char __user *p) {", "S *s = container_of(p, struct s, m);", "START", "return s->n; }"],
        "1>2 2>3 3>4 4>0", "", "1>2 2>4"),
    "branches of #if that each open a brace": (
        ["void f() {", "#ifdef X", "if (A) {", "#else", "if (B) {", "#endif", "x(); }", "y(); }"],
        "1>3 3>7 3>8 7>8 8>0", "3>7", ""),
    "branches of #if that follow one another": (
        ["void f() {", "#if 0", "w();", "#elif X", "x();", "#else", "y();", "#endif", "}"],
        "1>5 5>7 7>0", "", ""),
    "a missing brace": (
        ["void f(int n) {", "if (n) {", "use(n);"],
        "1>2 2>3 2>0 3>0", "2>3", "1>2 1>3"),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_edges_follow_the_definitions(name):
    lines, *expected = CASES[name]
    assert [edges(lines, kind) for kind in ("cfg", "control", "last_write")] == [set(e.split()) for e in expected]


def test_statements_nest_and_follow_one_another():
    lines = ["void f(int n) {", "if (n) {", "while (n)", "{ x(); }", "} else y();", "use(n); }"]
    assert edges(lines, "ast") == {"1>2", "2>3", "3>4", "2>5", "1>6", "1>0"}
    assert edges(lines, "next") == {"1>2", "2>3", "3>4", "4>5", "5>6", "6>0"}
    assert edges(lines, "last_read") == {"2>3", "3>3", "2>6", "3>6"}


def test_the_syntax_graph_has_devigns_six_types():
    graph = syntax_graph(Flow("f(int a) {\nint b = a + 1;\nreturn\na * b; }"))
    names = [
        f"{''.join(tokens) if kind.endswith(('identifier', 'literal', 'type')) else kind}{min(lines, default=0)}"
        for kind, tokens, lines in zip(graph.kinds, graph.tokens, graph.lines, strict=True)
    ]
    found = {name: set() for name in EDGE_TYPES}
    for source, target, kind in graph.edges:
        found[EDGE_TYPES[kind]].add(f"{names[source]}>{names[target]}")
    assert found.pop("ast") >= {
        *("function1>declaration2", "declaration2>init_declarator2", "init_declarator2>b2", "binary_expression2>a2"),
        *("init_declarator2>binary_expression2", "function1>return3", "return3>binary_expression4"),
    }
    assert found == {
        "cfg": {"function1>declaration2", "declaration2>return3", "return3>exit0"},
        "last_read": {"a2>a4"},
        "last_write": {"a1>a2", "a1>a4", "b2>b4"},
        "computed_from": {"a2>b2"},
        "next": {"f1>int1", "int1>a1", "a1>int2", "int2>b2", "b2>a2", "a2>12", "12>a4", "a4>b4", "b4>exit0"},
        "control": set(),
    }


@pytest.mark.parametrize("build", [statement_graph, syntax_graph])
def test_layout_names_and_lost_braces_leave_the_features_alone(build):
    code = "int f(char *s, int n) {\n  if (n > 4) {\n    s[n] = 0; /* end */\n  }\n}"
    graph = build(Flow(code))
    for variant, parse in (
        (code.replace("\n", "\r\n\r\n"), "clean"),
        (code[:-5], "repaired"),
        (code + "}", "repaired"),
    ):
        other = build(Flow(variant))
        assert (other.kinds, other.tokens, other.edges, other.parse) == (graph.kinds, graph.tokens, graph.edges, parse)
    renamed = build(Flow(re.sub(r"\bn\b", "größe", code)))
    assert (renamed.kinds, renamed.edges) == (graph.kinds, graph.edges)


@pytest.mark.parametrize("build", [statement_graph, syntax_graph])
def test_the_cap_keeps_the_first_nodes_and_their_edges(build):
    flow = Flow("void f(int n) { while (n) { a(n); b(n); n--; } }")
    whole, capped = build(flow), build(flow, max_nodes=4)
    assert (capped.kinds, capped.tokens) == (whole.kinds[:4], whole.tokens[:4])
    assert capped.edges == [edge for edge in whole.edges if max(edge[:2]) < 4]
    assert [whole.cut, capped.cut, build(flow, max_nodes=len(whole.kinds)).cut] == [False, True, False]


@pytest.mark.parametrize(
    ("statement", "parse"),
    [
        ("struct { int a; } s = { 1 };", "clean"),
        ("auto g = [&](int k) { return k + n; };", "clean"),
        ("std::map<int, Item> items{};", "clean"),
        ("n = ({ int k = n; k; });", "clean"),
        ("n = va_arg(list, unsigned long *);", "repaired"),
        ("parse(n TSRMLS_CC, 1);", "repaired"),
        ("START_TIMER n += 2;", "repaired"),
        ("DECLARE(a) DECLARE(b)", "repaired"),
        ("goto *table[n];", "repaired"),
        ("@ n @ n @ n @ n @ n;", "tokens"),
    ],
)
def test_how_a_function_was_read_is_recorded_and_in_no_node(statement, parse):
    graph = syntax_graph(Flow(f"void f(int n) {{ {statement} }}"))
    assert graph.parse == parse
    assert "ERROR" not in graph.kinds
