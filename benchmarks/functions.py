"""Compares the functions that fedvul finds, nested ones included, with those of each language's own parser.

The two agree if the first and last lines are equal, and fedvul's name ends with the parser's, where that gives one.
Java needs a JDK. JavaScript and TypeScript need Node.js, with the `typescript` package in NODE_PATH. Any other language
is compared with Universal Ctags, which knows only functions with names.
"""

import argparse
import ast
import json
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fedvul.analysis.flow import Flow
from fedvul.analysis.form import TOP_LEVEL
from fedvul.analysis.functions import extract_functions
from fedvul.analysis.language import language_named, language_of
from fedvul.analysis.sources import source_text

PARSERS = Path(__file__).with_name("parsers")
COMMANDS = {
    "java": ["java", str(PARSERS / "Functions.java")],
    "javascript": ["node", str(PARSERS / "functions.js")],
    "typescript": ["node", str(PARSERS / "functions.js")],
}
CTAGS = ["ctags", "--fields=+ne", "--output-format=json", "--sort=no", "-L", "-"]


class Entry(NamedTuple):
    name: str
    first: int
    last: int


def python_functions(file: Path) -> Iterator[Entry]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield Entry(node.name, min(part.lineno for part in [node, *node.decorator_list]), node.end_lineno or 0)
        elif isinstance(node, ast.Lambda):
            yield Entry("", node.lineno, node.end_lineno or 0)


def reference(language: str, files: list[Path]) -> dict[Path, list[Entry]]:
    if language == "python":
        return {file: list(python_functions(file)) for file in files}
    names = "\n".join(map(str, files))
    output = subprocess.run(COMMANDS.get(language, CTAGS), input=names, stdout=subprocess.PIPE, text=True, check=True)
    found = defaultdict(list)
    for line in output.stdout.splitlines():
        if language in COMMANDS:
            path, name, first, last = line.split("\t")
            found[Path(path)].append(Entry(name, int(first), int(last)))
        elif (tag := json.loads(line))["kind"] in ("func", "function", "method") and "end" in tag:
            found[Path(tag["path"])].append(Entry(tag["name"], tag["line"], tag["end"]))
    return found


def verdicts(ours: list[Entry], theirs: list[Entry]) -> Iterator[tuple[str, Entry]]:
    """Yields a verdict on each of the parser's functions, and then each that only fedvul has."""
    at = defaultdict(list)
    for entry in ours:
        at[entry[1:]].append(entry)
    for entry in sorted(theirs, key=lambda entry: not entry.name):
        here = at[entry[1:]]
        named = [other for other in here if not entry.name or f".{other.name}".endswith(f".{entry.name}")]
        yield "agree" if named else "another name" if here else "only the parser", entry
        if here:
            here.remove((named or here)[0])
    yield from (("only fedvul", entry) for rest in at.values() for entry in rest)


def compare(name: str, files: list[Path], listed: bool) -> None:
    language = language_named(name)
    texts = {file: source_text(file.read_bytes()) for file in files}
    reasons = {file: language.reason_to_skip(file.name, text) for file, text in texts.items()}
    texts = {file: text for file, text in texts.items() if not reasons[file]}
    theirs = reference(name, list(texts))
    counts: Counter[str] = Counter()
    for file, text in texts.items():
        ours = [Entry(*item[:3]) for item in language.functions(text, nested=True) if item.name != TOP_LEVEL]
        for verdict, entry in verdicts(ours, theirs[file]):
            counts[verdict] += 1
            if listed and verdict != "agree":
                print(f"{verdict}\t{file}:{entry.first}-{entry.last}\t{entry.name}")
    lines, total = sum(text.count("\n") for text in texts.values()), sum(map(len, theirs.values()))
    print(f"{len(texts):,} files, {lines:,} lines: {counts['agree'] / total:.2%} of the parser's {total:,} functions")
    print(", ".join(f"{verdict} {count:,}" for verdict, count in counts.most_common()))
    print("skipped:", dict(Counter(filter(None, reasons.values()))))


def measure_speed(name: str, files: list[Path]) -> None:
    texts = [source_text(file.read_bytes()) for file in files]
    lines, started = sum(text.count("\n") for text in texts), time.process_time()

    def report(step: str) -> None:
        nonlocal started
        print(f"{step}: {lines / (time.process_time() - started):,.0f} lines a CPU second")
        started = time.process_time()

    codes = [item.code for text in texts for item in extract_functions(text, name)]
    report("functions")
    sum(len(language_named(name).tokens(code)) for code in codes)
    report("tokens")
    sum(len(Flow(code).effects) for code in codes)
    report("statements")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("language")
    parser.add_argument("trees", type=Path, nargs="+", help="folders of sources")
    parser.add_argument("--list", action="store_true", help="print each disagreement")
    parser.add_argument("--speed", action="store_true", help="time each step of reading instead")
    arguments = parser.parse_args()
    paths = sorted(path for tree in arguments.trees for path in tree.rglob("*") if path.is_file())
    sources = [path for path in paths if language_of(path) == arguments.language]
    if arguments.speed:
        measure_speed(arguments.language, sources)
    else:
        compare(arguments.language, sources, arguments.list)
