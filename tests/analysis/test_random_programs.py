"""Random tangles of loops, switches and gotos, judged by running them and by networkx."""

import random
import shutil
import subprocess
from itertools import pairwise

import networkx as nx
import pytest

from fedvul.analysis.flow import Flow

HARNESS = r"""
#include <stdio.h>
#include <stdlib.h>
int a, b, c;
int at(int line) { printf("%d ", line); return rand() % 3; }
int main(void) { for (int run = 0; run < 3000; run++) { printf("1 "); f(); puts("0"); } }
"""


def program(seed):
    """One statement a line. Each that computes or branches reports its line when it runs."""
    rng = random.Random(seed)

    def block(depth, jumps):
        return [line for _ in range(rng.randint(1, 3 - depth // 2)) for line in statement(depth, jumps)]

    def statement(depth, jumps):
        test = f"(at(__LINE__) + 0 * {rng.choice('abc')})"
        loop = {*jumps, "break;", "continue;"}
        match rng.choice(["set", "jump"] if depth == 2 else ["set", "jump", "if", "while", "do", "switch"]):
            case "set":
                return [f"{rng.choice('abc')} = {test};"]
            case "jump":
                return [f"if (!{test})", rng.choice(sorted(jumps))]
            case "if":
                return [f"if {test} {{", *block(depth + 1, jumps), "} else {", *block(depth + 1, jumps), "}"]
            case "while":
                return [f"while (!{test}) {{", *block(depth + 1, loop), "}"]
            case "do":
                return ["do {", *block(depth + 1, loop), f"}} while (!{test});"]
        labels = ["case 0:", rng.choice(["case 1:", "default:"])]
        cases = [line for label in labels for line in [label, *block(depth + 1, {*jumps, "break;"})]]
        return [f"switch {test} {{", *cases, "}"]

    jumps = {"return;", "goto middle;", "goto end;"}
    return "\n".join(["void f(void) {", *block(0, jumps), "middle:", *block(0, jumps), "end: ;", "}"])


def flow_graph(flow):
    return nx.DiGraph([(source, target) for source, targets in enumerate(flow.successors) for target in targets])


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("seed", range(8))
def test_control_flow_is_exactly_what_the_compiled_program_does(seed, tmp_path):
    code = program(seed)
    (tmp_path / "f.c").write_text(f"extern int a, b, c; int at(int); {code}{HARNESS}")
    subprocess.run(["cc", "-w", "f.c", "-o", "f"], cwd=tmp_path, check=True)
    runs = subprocess.run([tmp_path / "f"], capture_output=True, text=True, check=True).stdout.splitlines()
    taken = {step for run in runs for step in pairwise(map(int, run.split()))}

    flow = Flow(code)
    graph = flow_graph(flow)
    for index, statement in enumerate(flow.statements[1:-1], 1):
        if "at" not in flow.outline.texts(statement.positions):  # a label or a jump, which reports nothing
            graph.add_edges_from([(before, after) for before in graph.pred[index] for after in graph.succ[index]])
            graph.remove_node(index)
    lines = [min(flow.outline.lines_of(statement.positions), default=0) for statement in flow.statements]
    assert {(lines[source], lines[target]) for source, target in graph.edges} == taken


@pytest.mark.parametrize("seed", range(40))
def test_control_dependence_is_the_post_dominance_frontier(seed):
    flow = Flow(program(seed))
    frontiers = nx.dominance_frontiers(flow_graph(flow).reverse(), len(flow.statements) - 1)
    assert dict(enumerate(map(set, flow.controllers))) == frontiers


@pytest.mark.parametrize("seed", range(40))
def test_a_write_reaches_a_read_by_some_path_with_no_other_write(seed):
    flow = Flow(program(seed))
    texts = [flow.outline.texts(statement.positions) for statement in flow.statements]
    written = [tokens[0] if tokens[1:2] == ["="] else "" for tokens in texts]
    expected = set()
    for source, name in enumerate(written):
        graph = flow_graph(flow)
        graph.add_edges_from(("start", target) for target in flow.successors[source])
        graph.remove_edges_from(list(graph.out_edges(index for index, other in enumerate(written) if other == name)))
        expected |= {(source, at) for at in nx.descendants(graph, "start") if name in texts[at][1:]} if name else set()
    owners = [use.statement for use in flow.uses]
    assert {
        (owners[write], owners[read]) for read, writes in enumerate(flow.last_writes) for write in writes
    } == expected
