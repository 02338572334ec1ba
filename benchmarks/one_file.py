"""Times whole `fedvul scan` processes on one changed file, with known fixes, flows and a light model.

    python -m benchmarks.one_file FIXES FOLDER [--command OTHER/bin/fedvul]...

FIXES is a table of C fixes and other functions, as `fedvul data mine` writes it. FOLDER keeps the signatures, the model
and a git repository of the table's functions, and is reused. One file has an edit that is not committed, and
each scan starts with an empty cache. The scans take turns, and the figures are medians.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

FILES, LINES = 5000, 500
CHANGED = Path("src/changed.c")
EVIDENCE = ["--fixes=../fixes.safetensors", "--model=../run", "--evidence=all", "--format=json"]
MODES = {"named file": [CHANGED], "--diff HEAD": [".", "--diff=HEAD"]}
RECIPE = Path(__file__).parents[1] / "configs/cve_cpu.yaml"


def prepare(table: Path, folder: Path) -> None:
    """The model is the recommended one, trained briefly on synthetic data. Its speed does not depend on its weights."""
    import fedvul
    from fedvul.data.fixes.sources import build_signatures
    from fedvul.data.loading import read_samples
    from fedvul.data.settings import DataSettings

    build_signatures([table], folder / "fixes.safetensors", {})
    brief = {"data.type": "demo", "demo.functions": 50, "pairs.weight": 0, "federate.total_round_num": 3}
    fedvul.run(RECIPE, brief | {"outdir": folder / "run", "report.html": False, "verbose": False})
    samples = read_samples(DataSettings(root=str(table)))
    codes, labels, tree = [f"{code}\n\n" for code in samples.codes()], samples.column("label"), folder / "tree"
    for number in range(FILES):
        (path := tree / f"src/part{number // 500}/unit{number // 25}/file{number}.c").parent.mkdir(0o777, True, True)
        path.write_text("".join(codes[number::FILES]))
    text = ""
    for code, label in zip(codes, labels, strict=True):
        if text.count("\n") < LINES and code.count("\n") < 80 and (label or text):
            text += code
    (tree / CHANGED).write_text(text)
    (tree / ".gitignore").write_text("*.o\n*.a\n*.so\n/build/\n*~\n.deps/\n")
    author = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    for words in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Start"]):
        subprocess.run(["git", "-C", tree, *words], check=True)
    (tree / CHANGED).write_text(text.replace("\n}", "\nstep();\n}", 3))


def scan(command: str, words: list, tree: Path) -> tuple[float, float, dict]:
    """Returns the seconds on the clock, those of the processor, and the summary."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FEDVUL_CACHE"] = cache
        before, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
        done = subprocess.run([command, "scan", *words, *EVIDENCE], cwd=tree, stdout=subprocess.PIPE, check=True)
        wall, used = time.perf_counter() - started, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return wall, used, json.loads(done.stdout)["summary"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fixes", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--command", action="append", default=[], help="the fedvul of another install, to time too")
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    folder = arguments.folder.absolute()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An install has its bytecode.
    if not (folder / "tree/.git").exists():
        prepare(arguments.fixes, folder)
    times = defaultdict(list)
    for _ in range(1 + arguments.repeats):  # The first turn writes the bytecode, and is left out.
        for command in (str(Path(sys.executable).with_name("fedvul")), *map(os.path.abspath, arguments.command)):
            for mode, words in MODES.items():
                *seconds, summary = scan(command, words, folder / "tree")
                times[command, mode].append(seconds)
    sizes = ("lines", "functions", "signatures", "findings", "unchanged_files")
    print(", ".join(f"{name} {summary[name]:,}" for name in sizes), "; evidence:", *summary["evidence"])
    for (command, mode), seconds in times.items():
        wall, used = map(statistics.median, zip(*seconds[1:], strict=True))
        print(f"{wall:.3f} s on the clock, {used:.3f} s of the processor: {mode}, {command}")
