"""A finding is one suspicious function. These types hold all that a scan found, for each format to write."""

from dataclasses import dataclass, field
from pathlib import Path

from fedvul.scan.statement import Statement


@dataclass(frozen=True)
class Line:
    line: int  # from 1
    column: int  # where `text` starts, from 1 and in characters
    text: str  # less its indentation, and cut short if it is very long


@dataclass(frozen=True)
class Finding:
    id: str  # from the file's name and the function's signature alone
    file: str  # from the root, with forward slashes
    function: str
    start_line: int
    end_line: int
    score: float  # as `evaluate` and `Detector.score` give it
    window_score: float | None  # of the worst window, for a function that is longer than the model reads
    probability: float | None  # from the higher of the two; None if the model is not calibrated
    cwe: str | None
    cwe_name: str | None
    head: Line  # the function's first line
    lines: list[Line]  # the most suspicious first

    @property
    def strength(self) -> float:
        """A finding is as strong as its probability, or as its score if the model is not calibrated."""
        return max(self.score, self.window_score or 0.0) if self.probability is None else self.probability

    @property
    def verdict(self) -> str:
        return f"{'score' if self.probability is None else 'probability'} {self.strength:.2f}"

    @property
    def weakness(self) -> str:
        return ": ".join(filter(None, (self.cwe, self.cwe_name)))


@dataclass
class Summary:
    files: int = 0
    lines: int = 0
    lines_in_functions: int = 0
    files_without_functions: int = 0
    functions: int = 0  # that were scored
    unchanged_files: int = 0  # since the revision of --diff
    unchanged_functions: int = 0  # in the other files
    long_functions: int = 0  # longer than the model reads at once
    partly_read: int = 0  # those of them of which a part went unseen
    findings: int = 0
    from_windows: int = 0  # findings whose own score is under the threshold
    omitted: int = 0  # findings that are not listed
    suppressed: int = 0
    in_baseline: int = 0
    skipped: dict[str, int] = field(default_factory=dict)  # files and folders, by the reason


@dataclass(frozen=True)
class Results:
    root: Path
    model: Statement
    findings: list[Finding]  # the strongest first
    summary: Summary
    skipped: dict[str, list[str]]  # the names behind `summary.skipped`
    known: list[str]  # the ids of the findings that the baseline held back
