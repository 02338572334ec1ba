"""Counts flow evidence in current releases, where nearly all of it is noise that a team would have to read."""

import argparse
import json
from collections import Counter
from pathlib import Path

from benchmarks.linters import scanners
from fedvul.analysis.language import language_named, language_of
from fedvul.analysis.sources import source_text


def sources_of(project: Path) -> tuple[str, dict[Path, int]]:
    """Returns a project's main language, and the lines of each of its files in it, tests included."""
    lines: dict[str, dict[Path, int]] = {}
    for file in sorted(project.rglob("*")):
        if language_of(file) and file.is_file() and ".pc" not in file.parts:  # quilt keeps old copies there
            language, text = language_named(language_of(file)), source_text(file.read_bytes())
            if not language.reason_to_skip(file.as_posix(), text):
                lines.setdefault(language.family, {})[file] = text.count("\n")
    return max(lines.items(), key=lambda item: sum(item[1].values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="+", type=Path)
    parser.add_argument("--others", action="store_true", help="also run flawfinder, cppcheck and Bandit")
    parser.add_argument("--out", type=Path, help="write fedvul's hits to this JSON file")
    options = parser.parse_args()
    found = []
    print("| Project | Lines | Tool | Hits | Lines a hit | Commonest |\n|---|--:|---|--:|--:|---|")
    for project in options.projects:
        family, files = sources_of(project)
        lines = sum(files.values())
        for scanner in scanners(family, options.others):
            hits = list(scanner(list(files)))
            found += hits if scanner.__name__ == "fedvul" else []
            rules = ", ".join(f"{count} {rule}" for rule, count in Counter(hit.rule for hit in hits).most_common(4))
            apart = f"{lines // len(hits):,}" if hits else "-"
            print(
                f"| {project.name} | {lines:,} | {scanner.__name__} | {len(hits):,} | {apart} | {rules} |", flush=True
            )
    if options.out:
        options.out.write_text(json.dumps([hit._asdict() for hit in found], indent=1))


if __name__ == "__main__":
    main()
