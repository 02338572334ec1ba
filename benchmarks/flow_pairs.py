"""Counts the real fixes whose flawed function has flow evidence and whose fixed one has none, and the reverse."""

import argparse
import json
import lzma
import random
import tempfile
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from benchmarks.linters import scanners
from fedvul.analysis.language import language_named

SETS = {"sven-c": "c", "c": "c", "c_pairs": "c", "sven-python": "python", "python": "python"}
SETS |= {"java": "java", "javascript": "javascript"}


class Pair(NamedTuple):
    project: str
    cwes: str
    language: str
    flawed: str
    fixed: str

    @property
    def half(self) -> str:
        """Rules are developed on one half of the projects."""
        return "held-out" if crc32(self.project.lower().encode()) % 2 else "development"


def pairs_of(data: Path, name: str) -> Iterator[Pair]:
    if name.startswith("sven"):
        for file in sorted(data.glob("sven/*/*.jsonl*")):
            with (lzma.open if file.suffix == ".xz" else open)(file, "rt") as lines:
                for row in map(json.loads, lines):
                    language = "python" if row["file_name"].endswith(".py") else "c"
                    if language == SETS[name]:
                        project = row["commit_link"].split("/commit")[0].rpartition("/")[2]
                        yield Pair(project, row["vul_type"], language, row["func_src_before"], row["func_src_after"])
        return
    sides = defaultdict(dict)
    with lzma.open(data / "cve" / f"{name}.jsonl.xz", "rt") as lines:
        for row in map(json.loads, lines):
            sides[row["pair"]][row["label"]] = row
    for pair, rows in sides.items():
        if pair and len(rows) == 2:
            yield Pair(
                rows[1]["project"], " ".join(rows[1]["cwes"]), rows[1]["language"], rows[1]["code"], rows[0]["code"]
            )


def as_file(code: str, language: str) -> str:
    """Makes a function a valid file, so that every tool can read it."""
    if language == "python":
        return textwrap.dedent(code) + "\n"
    frames = language_named(language).frames_for(code) if language in ("java", "javascript") else [("", "", "")]
    return f"{frames[0][0]}{code}\n{frames[0][1]}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds cve/ and sven/")
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--half", choices=("development", "held-out"), help="use only this half of the projects")
    parser.add_argument("--sample", type=int, help="use so many pairs of each set, drawn with seed 0")
    parser.add_argument("--others", action="store_true", help="also run flawfinder, cppcheck and Bandit")
    parser.add_argument("--keep", type=Path, help="write the files and fedvul's hits to this folder")
    options = parser.parse_args()
    print("| Pairs | Half | Count | Tool | Flaw only | Fix only | Both |\n|---|---|--:|---|--:|--:|--:|")
    for name in options.sets:
        pairs = [pair for pair in pairs_of(options.data, name) if options.half in (None, pair.half)]
        pairs = random.Random(0).sample(pairs, options.sample) if options.sample else pairs
        with tempfile.TemporaryDirectory() as temporary:
            (folder := (options.keep or Path(temporary)) / name).mkdir(parents=True, exist_ok=True)
            files = []
            for number, pair in enumerate(pairs):
                suffix = language_named(pair.language).suffixes[0]
                files.append([folder / f"{number}_{side}{suffix}" for side in ("flawed", "fixed")])
                for file, code in zip(files[-1], (pair.flawed, pair.fixed), strict=True):
                    file.write_text(as_file(code, pair.language), errors="replace")
            (folder / "cwes.txt").write_text("".join(f"{number} {pair.cwes}\n" for number, pair in enumerate(pairs)))
            for scanner in scanners(SETS[name], options.others):
                hits = list(scanner([file for both in files for file in both]))
                (folder / f"{scanner.__name__}.txt").write_text("".join(f"{' '.join(map(str, hit))}\n" for hit in hits))
                flagged = {hit.file for hit in hits}
                outcomes = [
                    (pair.half, *(str(file) in flagged for file in both))
                    for pair, both in zip(pairs, files, strict=True)
                ]
                for half in [options.half] if options.half else ["held-out", "all"]:
                    own = [outcome[1:] for outcome in outcomes if half in ("all", outcome[0])]
                    counts = [own.count(outcome) for outcome in ((True, False), (False, True), (True, True))]
                    cells = " | ".join(f"{count} ({count / len(own):.1%})" for count in counts)
                    print(f"| {name} | {half} | {len(own):,} | {scanner.__name__} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
