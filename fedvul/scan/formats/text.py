"""This writes findings for a terminal. Whatever comes from a file or a model is spelt out, so it cannot drive one."""

import os
import textwrap
from collections.abc import Iterator
from pathlib import Path

from rich.style import Style

from fedvul.core.progress import printable
from fedvul.scan.findings import Finding, Results, Summary
from fedvul.scan.tree import EXCLUDED, IGNORED

_WIDTH = 100
_NAMES_SHOWN = 3
_PLAIN, _PLACE, _VERDICT, _FAINT = Style(), Style(bold=True), Style(color="red"), Style(dim=True)


def spelt(name: str) -> str:
    """Returns a file's name as valid Unicode: a byte that is not UTF-8 becomes `\\xe9`."""
    return os.fsencode(name).decode(errors="backslashreplace")


def to_text(results: Results, color: bool) -> str:
    here = Path.cwd().resolve()
    lines: list[list[tuple[str, Style]]] = []
    for finding in results.findings:
        path = results.root / finding.file
        lines += [*_finding(finding, path.relative_to(here) if path.is_relative_to(here) else path), []]
    lines += [[(sentence, _PLAIN)] for sentence in (*_outcome(results.summary), *_coverage(results), "")]
    lines += [[(line, _PLAIN)] for line in textwrap.wrap(" ".join(results.model.sentences()), _WIDTH)]
    return "\n".join(
        "".join((style if color else _PLAIN).render(printable(text).replace("\n", r"\n")) for text, style in line)
        for line in lines
    )


def _finding(finding: Finding, path: Path) -> Iterator[list[tuple[str, Style]]]:
    worst = (finding.lines or [finding.head])[0]
    span = f"  {finding.function}, lines {finding.start_line}-{finding.end_line}  "
    yield [(f"{spelt(str(path))}:{worst.line}", _PLACE), (span, _PLAIN), (finding.verdict, _VERDICT)]
    if finding.cwe:
        yield [(f"  likely {finding.weakness}", _PLAIN)]
    if round(finding.window_score or 0, 2) > round(finding.score, 2):
        yield [(f"  long: score {finding.score:.2f} as evaluated, {finding.window_score:.2f} in a window", _FAINT)]
    marks = {finding.head: " "} | dict.fromkeys(finding.lines, "-") | dict.fromkeys(finding.lines[:1], ">")
    for line in sorted(marks, key=lambda line: line.line):
        code = ("" if line == finding.head else "    ") + line.text.expandtabs(4)
        yield [
            (f"  {marks[line]} ", _VERDICT),
            (f"{line.line:>{len(str(finding.end_line))}} | ", _FAINT),
            (code, _PLAIN),
        ]


def _outcome(summary: Summary) -> Iterator[str]:
    yield (
        f"{_number(summary.findings, 'finding')} among {_number(summary.functions, 'function')} "
        f"in {_number(summary.files, 'file')} ({_number(summary.lines, 'line')}, "
        f"{summary.lines_in_functions:,} of them in functions)."
    )
    if summary.omitted:
        yield f"The strongest {summary.findings - summary.omitted:,} are listed; --top 0 lists all."
    held = {"suppressed by a comment": summary.suppressed, "in the baseline": summary.in_baseline}
    if any(held.values()):
        yield f"Not reported: {', '.join(f'{count:,} {why}' for why, count in held.items() if count)}."
    if summary.unchanged_files or summary.unchanged_functions:
        yield (
            f"Unchanged, and so not scored: {_number(summary.unchanged_files, 'file')}, "
            f"and {_number(summary.unchanged_functions, 'function')} in the others."
        )


def _coverage(results: Results) -> Iterator[str]:
    summary = results.summary
    if summary.long_functions:
        yield (
            f"Longer than the model reads at once: {_number(summary.long_functions, 'function')}, "
            f"{summary.partly_read:,} of them read only in part."
        )
    if summary.from_windows:
        yield f"Found only in windows, which the figures below do not cover: {summary.from_windows:,}."
    if summary.files_without_functions:
        yield f"No function was found in {_number(summary.files_without_functions, 'file')}."
    for reason, names in results.skipped.items():
        shown = [] if reason in (IGNORED, EXCLUDED) else [spelt(name) for name in names[:_NAMES_SHOWN]]
        examples = f" ({', '.join(shown)}{', ...' if len(names) > len(shown) else ''})" if shown else ""
        yield f"Not scanned, {reason}: {len(names):,}{examples}."


def _number(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
