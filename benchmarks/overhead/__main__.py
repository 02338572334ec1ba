"""Many clients with a tiny model: fedvul against a bare PyTorch loop and, if asked, against Flower."""

import argparse
import json
import sys
import tempfile
from operator import itemgetter
from pathlib import Path
from statistics import median

from benchmarks.measure import peak_memory

WRAPPER = str(Path(__file__).parents[1] / "loopback-only")
# Imported by name, not run as __main__, so that Ray's actors import it too and keep their cached model.
PLAY = "import json; from benchmarks.overhead.{} import run; open({!r}, 'w').write(json.dumps(run{}))"


def play(contender: str, clients: int, *arguments: int) -> dict:
    """In processes of its own, with the seconds of a `task` in the median round."""
    with tempfile.NamedTemporaryFile("r") as file:
        command = [sys.executable, "-c", PLAY.format(contender, file.name, (clients, *arguments))]
        memory = peak_memory([WRAPPER, *command] if contender == "flower" else command)
        result = json.load(file) | {"memory": memory}
    return result | {"task": median(result["rounds"]) / clients}


def in_turns(contenders: dict[str, tuple], turns: int) -> dict[str, dict]:
    """Each one's median run. They take turns, since the machine's speed drifts."""
    runs = [{name: play(*arguments) for name, arguments in contenders.items()} for _ in range(turns)]
    return {name: sorted((run[name] for run in runs), key=itemgetter("task"))[turns // 2] for name in contenders}


def compare(clients: int, rounds: int, turns: int, flower: bool) -> None:
    from fedvul.core.pool import usable_cores

    contenders = {
        "bare loop, one core": ("bare", clients, rounds),
        "fedvul, one process": ("ours", clients, rounds, 1),
        "fedvul, its defaults": ("ours", clients, rounds, 0),
    }
    rows = in_turns(contenders, turns)
    for cores in sorted({1, usable_cores()}) if flower else ():
        rows[f"Flower, {usable_cores() // cores} x {cores} cores"] = play("flower", clients, 1, cores)
    bare, _, ours, *peers = rows.values()
    print(f"\n| {clients:,} clients | ms a task | Tasks/s | Times the bare loop | Peak GB |\n|---|--:|--:|--:|--:|")
    for name, row in rows.items():
        task, memory = row["task"], row["memory"] / 1e9
        print(f"| {name} | {1e3 * task:.2f} | {1 / task:,.0f} | {task / bare['task']:.2f} | {memory:.2f} |")
    if peers:
        best = min(peer["task"] for peer in peers)
        print(f"\nAt its defaults, fedvul is {best / ours['task']:.1f} times as fast as Flower's better setting.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3, help="timed; Flower gets one")
    parser.add_argument("--turns", type=int, default=5, help="runs of the bare loop and of fedvul")
    parser.add_argument("--flower", action=argparse.BooleanOptionalAction, default=False, help="it must be installed")
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    compare(given.clients, given.rounds, given.turns, given.flower)
