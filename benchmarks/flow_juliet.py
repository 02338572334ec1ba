"""Measures flow evidence on Juliet's synthetic test cases, whose names say which functions are flawed.

A case is found if a hit of a fitting kind lies in one of its flawed functions. Another tool's hit fits any case. A good
function is flagged by any hit. Those that only call the other good functions are not counted.
"""

import argparse
import random
import re
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.linters import Hit, scanners
from fedvul.analysis.functions import extract_functions
from fedvul.analysis.language import language_of
from fedvul.analysis.names import unqualified
from fedvul.analysis.sources import source_text

KINDS = dict.fromkeys((121, 122, 124, 126, 127, 242), ("copy", "index"))
KINDS |= {78: ("command",), 134: ("format",), 190: ("overflow",), 369: ("division",), 680: ("size", "overflow")}
KINDS |= {415: ("double-release",), 416: ("use-after-release",), 476: ("null",), 690: ("null",)}


def cwe_of(file: Path) -> int:
    match = re.match(r"CWE(\d+)_.*_\d\d\.c(pp)?$", file.name)
    return int(match[1]) if match else 0


def sides(file: Path) -> tuple[list[range], list[range]]:
    """Returns the lines of a case's flawed functions, and of its good ones."""
    flawed, good = [], []
    for function in extract_functions(source_text(file.read_bytes()), language_of(file)):
        name, lines = unqualified(function.name).rpartition("_")[2], range(function.first_line, function.last_line + 1)
        if "bad" in name.lower():
            flawed.append(lines)
        elif "good" in name.lower() and name != "good":
            good.append(lines)
    return flawed, good


def outcome(file: Path, hits: list[Hit], any_kind: bool) -> Counter[str]:
    flawed, good = sides(file)
    fitting = [hit for hit in hits if any_kind or hit.rule.partition(":")[0] in KINDS[cwe_of(file)]]
    found = any(hit.line in lines for hit in fitting for lines in flawed)
    flagged = sum(any(hit.line in lines for hit in hits) for lines in good)
    return Counter(cases=1, found=found, good=len(good), flagged=flagged)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the unpacked test cases")
    parser.add_argument("--sample", type=int, help="use so many cases, drawn with seed 0")
    parser.add_argument("--others", action="store_true", help="also run flawfinder and cppcheck")
    parser.add_argument("--wrong", action="store_true", help="list the cases that fedvul misses or wrongly flags")
    options = parser.parse_args()
    files = sorted(file for file in options.folder.rglob("CWE*") if cwe_of(file) in KINDS)
    files = sorted(random.Random(0).sample(files, options.sample)) if options.sample else files
    print("| Tool | CWE | Cases | Recall | Good functions | Flagged | Difference |\n|---|---|--:|--:|--:|--:|--:|")
    for scanner in scanners("c", options.others):
        hits, totals = defaultdict(list), defaultdict[object, Counter[str]](Counter)
        for hit in scanner(files):
            hits[hit.file].append(hit)
        for file in files:
            own = outcome(file, hits[str(file)], any_kind=scanner.__name__ != "fedvul")
            totals[cwe_of(file)].update(own)
            if options.wrong and scanner.__name__ == "fedvul" and (own["flagged"] or not own["found"]):
                print("flagged" if own["flagged"] else "missed", file.name, *{hit.rule for hit in hits[str(file)]})
        for cwe, total in [*totals.items(), ("all", sum(totals.values(), Counter[str]()))]:
            recall, alarms = total["found"] / total["cases"], total["flagged"] / total["good"]
            cells = f"{total['cases']:,} | {recall:.1%} | {total['good']:,} | {alarms:.1%} | {recall - alarms:.1%}"
            print(f"| {scanner.__name__} | {cwe} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
