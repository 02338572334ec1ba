"""No text crashes or hangs the analysis."""

import random
import time

import pytest

from fedvul.analysis.flow import Flow, file_flows
from fedvul.analysis.graph import EDGE_TYPES
from fedvul.analysis.graphs import statement_graph, syntax_graph
from fedvul.analysis.languages.c.functions import function_spans
from fedvul.analysis.languages.c.lexer import token_texts
from fedvul.analysis.languages.c.regions import region_spans
from fedvul.analysis.languages.c.uncovered import uncovered_lines
from fedvul.analysis.renaming import rename
from fedvul.analysis.slices import Slicer
from fedvul.analysis.sources import source_text

SOURCE = """
static int fill(struct box *b, char text[], int n) {
    char *p = malloc(n * sizeof *p), tag[4] = {'a', 0};
    for (int i = 0; i < n; i++) { if (!text[i]) break; else p[i] = text[i]; }
#ifdef WIDE
    switch (n) { case 1: goto out; default: b->size = n / 2; }
#endif
    do { sscanf(p, "%d", &n); } while (n--);
out:
    return copy(b, tag);
}
int Box::copy(Box *to, const std::string &s) try {
    FOREACH(item, to) { strcpy(to->name, s.c_str()); fill(to, item, 1); }
    throw Error{1};
} catch (...) { delete to; }
"""
PIECES = [*token_texts(SOURCE), "\n", "\n#else\n", "\n#if 0\n", "'", '"', "\\", "/*", "//", "\0", "é", "\ud800", 'R"(']


def mutant(rng):
    pieces = SOURCE.split(" ") if rng.random() < 0.8 else []
    for _ in range(rng.randint(1, 12)):
        at = rng.randint(0, len(pieces))
        pieces[at : at + rng.choice([0, 0, 1, 5])] = rng.choices(PIECES, k=rng.choice([0, 1, 1, 4]))
    return rng.choice([" ", " ", ""]).join(pieces)


def check(code, flows):
    lines = range(1, source_text(code).count("\n") + 2)
    for graph in (build(flow) for flow in flows for build in (statement_graph, syntax_graph)):
        nodes = range(len(graph.kinds))
        assert 1 <= len(nodes) == len(graph.tokens) == len(graph.lines) <= 1000
        assert all(graph.kinds) and all(line in lines for own in graph.lines for line in own)
        assert all(a in nodes and b in nodes and kind < len(EDGE_TYPES) for a, b, kind in graph.edges)
        assert sorted(b for a, b, kind in graph.edges if kind == 0 and a < b) == list(nodes[1:])  # one tree
    for slices, _ in Slicer().slice(flows) + Slicer(sevc=True).slice(flows):
        assert 1 <= len(slices) == len({item.text for item in slices}) <= 16
        assert all(item.line in item.lines or not item.text for item in slices)


def check_mutant(seed):
    code = mutant(random.Random(seed))
    check(code, [Flow(code)])
    check(code, file_flows(code))
    once = " ".join(rename(token_texts(code)))
    assert " ".join(rename(token_texts(once))) == once


def test_mangled_code_gives_sound_graphs_and_slices():
    for seed in range(150):
        check_mutant(seed)


@pytest.mark.slow
def test_much_more_mangled_code():
    for seed in range(150, 5000):
        check_mutant(seed)


FILE_PIECES = [
    *"{ } { } ( ) ( ) ; ; < > >> [ ] [[ ]] :: : , = * ~ && -> f G __h int struct enum namespace operator".split(),  # noqa: SIM905
    *("template", "requires", "try", "catch", "return", "if", "public", "f(a)", "G(a)\n", "void f()", "G_END\n"),
    *('""', '"', "'", "/*", "//", "\\", 'R"(', "é", "\ud800", "\0", "\n", "\n", "\n\n", "\n    ", "\n}\n"),
    *("\n#if 0\n", "\n#if A\n", "\n#if A\n", "\n#elif 0\n", "\n#else\n", "\n#endif\n", "\n#endif\n", "\n#define G ;\n"),
]


def check_file(text):
    spans = function_spans(text)
    assert all(name and 0 <= start < end <= len(text) for name, start, end in spans)
    assert all(0 <= start < end <= len(text) for _, start, end in region_spans(text, spans))
    for functions in (spans, spans[1:], []):
        lines = [line for item in uncovered_lines(text, functions) for line in item]
        assert lines == sorted(set(lines)) and all(1 <= line <= text.count("\n") + 1 for line in lines)


def check_mangled_file(seed):
    rng = random.Random(seed)
    pieces = SOURCE.split(" ") if rng.random() < 0.4 else []
    for _ in range(rng.randint(1, 12)):
        at = rng.randint(0, len(pieces))
        pieces[at : at + rng.choice([0, 0, 1, 5])] = rng.choices(FILE_PIECES, k=rng.randint(0, 8))
    check_file(" ".join(pieces))


@pytest.mark.parametrize("seeds", [range(1000), pytest.param(range(1000, 50_000), marks=pytest.mark.slow)])
def test_mangled_files_give_sound_spans_and_lines(seeds):
    for seed in seeds:
        check_mangled_file(seed)


@pytest.mark.parametrize(
    "piece",
    ["catch (...) {}", "G(a)\n", "#if A\n}\n#endif\n  n--;", "a<b{}", "requires(", "n = 1;\n", "(", "} ", "a::"],
)
def test_long_runs_of_one_piece(piece):
    check_file("void f() try {}" + piece * 600 + "{}")


EXTREMES = {
    "empty": lambda: "",
    "10,000 blocks": lambda: "{" * 10_000 + "free(p);" + "}" * 10_000,
    "10,000 loops": lambda: "while (n--) {" * 10_000 + "free(p);" + "}" * 10_000,
    "10,000 parentheses": lambda: "n = " + "(" * 10_000 + "n" + ")" * 10_000 + ";",
    "5,000 else-ifs": lambda: "".join(f"if (n == {i}) p[{i}] = n; else " for i in range(5000)) + "free(p);",
    "1 MB": lambda: "".join(f"count_of_bytes_copied_so_far += strlen(p + {i}) /* so far */;\n" for i in range(17_000)),
    "binary junk": lambda: random.Random(0).randbytes(50_000).decode("latin-1"),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_extremes_end_soon_and_say_what_was_cut(name):
    code = f"void f(char *p, int n) {{ {EXTREMES[name]()} }}"
    started = time.process_time()
    flow = Flow(code)
    check(code, [flow])
    assert time.process_time() - started < 30
    assert flow.outline.cut == (name in ("10,000 loops", "5,000 else-ifs", "1 MB"))
    assert (flow.parse == "tokens") == (name in ("10,000 parentheses", "binary junk"))


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk", "latin-1"]
)
def test_any_encoding_gives_the_same_slice(encoding):
    code = '/* é */\r\nvoid f(char *s) {\r\n  puts("é");\r\n  char d[4];\r\n  strcpy(d, s);\r\n}\r\n'
    [([item], _)] = Slicer().slice(file_flows(code.encode(encoding)))
    assert item.lines == [2, 4, 5]
