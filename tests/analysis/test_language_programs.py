"""Random programs in each language are run, and their steps are compared with the control flow that fedvul finds."""

import contextlib
import json
import random
import shutil
import subprocess
from itertools import pairwise

import networkx as nx
import pytest

from fedvul.analysis.flow import Flow

RUNS = 4000


def python_program(seed):
    """Each line has one statement. `at` reports its line, and may raise while a `try` is running."""
    rng = random.Random(seed)

    def block(depth, jumps):
        return [f" {line}" for _ in range(rng.randint(1, 2)) for line in statement(depth, jumps)]

    def statement(depth, jumps):
        def inner(more=()):
            return block(depth + 1, {*jumps, *more})

        match rng.choice(["call", "jump"] if depth == 2 else ["jump", "if", "while", "for", "try", "finally", "match"]):
            case "call":
                return ["at(@)"]
            case "jump":
                return ["if not at(@):", f" {rng.choice(sorted(jumps))}"]
            case "if":
                return ["if at(@):", *inner(), "elif at(@):", *inner()]
            case "while":
                return ["while not at(@):", *inner(["break", "continue"]), "else:", *inner()]
            case "for":
                return ["for _ in each(at, @):", *inner(["break", "continue"]), "else:", *inner()]
            case "try":
                return ["try:", *inner(["raise E"]), "except E:", *inner(), "else:", *inner()]
            case "finally":
                return ["try:", *inner(["raise E"]), "finally:", *inner()]
        arms = ["case 0 if at(@):", *inner(), "case _:", *inner()]
        return ["match at(@):", *(f" {line}" for line in arms)]

    return numbered(["def f():", *block(0, {"return"}), *block(0, {"return"})])


def braces_program(seed, language):
    rng, is_java = random.Random(seed), language == "java"

    def block(depth, jumps):
        return [line for _ in range(rng.randint(1, 2)) for line in statement(depth, jumps)]

    def statement(depth, jumps):
        def inner(*more):
            return block(depth + 1, {*jumps, *more})

        label = f"l{depth}"
        loop = ("break;", "continue;", f"break {label};", f"continue {label};")
        kinds = ["while", "do", "for", "block", "switch", "finally", "arms" if is_java else "closure"]
        match rng.choice(["call", "jump", "jump"] if depth == 2 else kinds):
            case "call":
                return ["at(@);"]
            case "jump":
                return ["if (at(@) == 0)", rng.choice(sorted(jumps))]
            case "while":
                return [f"{label}: while (at(@) == 0) {{", *inner(*loop), "}"]
            case "for":
                return [f"{label}: for (at(@);", "at(@) == 0;", "at(@)) {", *inner(*loop), "}"]
            case "do":
                return [f"{label}: do {{", *inner(*loop), "} while (at(@) == 0);"]
            case "block":
                return [f"{label}: {{", *inner(f"break {label};"), "}"]
            case "switch":
                return ["switch (at(@)) {", "case 0:", *inner("break;"), "default:", *inner("break;"), "}"]
            case "arms":
                return ["switch (at(@)) {", "case 0 -> {", *inner("break;"), "}", "case 1 -> {}", "}"]
            case "closure":
                return ["maybe(() => {", *block(depth + 1, {"return;"}), "});"]
        return ["try {", *inner(), "} finally {", *inner(), "}"]

    head = f"static void f{seed}() {{" if is_java else f"function f{seed}() {{"
    return numbered([head, *block(0, {"return;"}), *block(0, {"return;"}), "}"])


def numbered(lines):
    return "\n".join(line.replace("@", str(number)) for number, line in enumerate(lines, 1))


def steps_in(runs):
    return {step for run in runs for step in pairwise([1, *run, 0])}


def predicted_steps(code, language):
    flow = Flow(code, language=language)
    assert flow.parse == "clean"
    graph = nx.DiGraph([(source, target) for source, targets in enumerate(flow.successors) for target in targets])
    graph = graph.subgraph({0, *nx.descendants(graph, 0)}).copy()
    lines = {0: 1, len(flow.statements) - 1: 0}
    for index in set(graph) - set(lines):
        positions = flow.statements[index].positions
        if "at" in (tokens := flow.outline.texts(positions)):
            lines[index] = flow.outline.lines[positions[tokens.index("at")]]
        else:
            graph.add_edges_from([(before, after) for before in graph.pred[index] for after in graph.succ[index]])
            graph.remove_node(index)
    return {(lines[source], lines[target]) for source, target in graph.edges}


def compare(code, language, taken):
    """A call inside a `try` is assumed to throw, and a `finally` forgets how it was entered, so those add steps."""
    predicted = predicted_steps(code, language)
    assert taken <= predicted
    if "try" not in code:
        assert taken == predicted


def run_python(code, seed):
    rng, runs = random.Random(seed), []

    def at(line):
        runs[-1].append(line)
        return rng.randrange(2)

    def each(at, line):
        while at(line):
            yield

    names = {"at": at, "each": each, "E": ValueError}
    exec(code, names)
    for _ in range(RUNS):
        runs.append([])
        with contextlib.suppress(ValueError):
            names["f"]()
    return steps_in(runs)


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 80))])
def test_python_takes_the_steps_that_are_predicted(seed):
    code = python_program(seed)
    compare(code, "python", run_python(code, seed))


HARNESSES = {
    "javascript": """
        let state = 1, run;
        const draw = () => (state = state * 48271 % 2147483647) % 3;
        const at = (line) => (run.push(line), draw()), maybe = (f) => draw() && f();
        FUNCTIONS
        for (const f of [NAMES]) {
            const runs = new Set(Array.from({length: RUNS}, () => (run = [], f(), `[${run}]`)));
            console.log(`[${[...runs]}]`);
        }
    """,
    "java": """
        import java.util.*;
        public class Main {
            static Random random = new Random(1);
            static List<Integer> run;
            static int at(int line) { run.add(line); return random.nextInt(3); }
            FUNCTIONS
            public static void main(String[] arguments) {
                for (Runnable f : new Runnable[] {NAMES}) {
                    Set<List<Integer>> runs = new HashSet<>();
                    for (int i = 0; i < RUNS; i++) { run = new ArrayList<>(); f.run(); runs.add(run); }
                    System.out.println(runs);
                }
            }
        }
    """,
}


@pytest.mark.integration
@pytest.mark.parametrize(
    ("language", "tools", "file"), [("javascript", ["node"], "main.js"), ("java", ["java", "javac"], "Main.java")]
)
def test_labels_switches_and_closures_take_the_steps_that_are_predicted(language, tools, file, tmp_path):
    if not all(map(shutil.which, tools)):
        pytest.skip(f"needs {tools[-1]}")
    programs = [braces_program(seed, language) for seed in range(12)]
    names = ", ".join(f"Main::f{seed}" if language == "java" else f"f{seed}" for seed in range(12))
    harness = HARNESSES[language].replace("RUNS", str(5 * RUNS)).replace("NAMES", names)
    (tmp_path / file).write_text(harness.replace("FUNCTIONS", "\n".join(programs)))
    output = subprocess.run([tools[0], file], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    for code, runs in zip(programs, output.splitlines(), strict=True):
        compare(code, language, steps_in(json.loads(runs)))


@pytest.mark.parametrize(
    ("code", "steps"),
    [
        # The return passes through `finally`, and never reaches line 7.
        ("def f():\n if at(2):\n  try:\n   return\n  finally:\n   at(6)\n at(7)", {(2, 6), (6, 0)}),
        # The `else` is not guarded by its own handler, and a handler that does not fit leaves it to the outer one.
        (
            "def f():\n try:\n  try: at(3)\n  except A: at(4)\n  else: at(5)\n except: at(6)",
            {(3, 4), (3, 5), (3, 6), (5, 6)},
        ),
    ],
)
def test_worked_steps_of_a_try(code, steps):
    predicted = predicted_steps(code, "python")
    assert steps <= predicted
    assert not predicted & {(5, 4), (6, 3)}
