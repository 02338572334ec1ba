"""A finding is one function with the evidence against it. These types hold all that a scan found."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from fedvul.scan.options import KNOWN_FIX
from fedvul.scan.statement import Statement


@dataclass(frozen=True)
class Line:
    line: int  # from 1
    column: int  # where `text` starts, from 1 and in characters
    text: str  # less its indentation, and cut short if it is very long


@dataclass(frozen=True)
class Fix:
    """A fix is what a function lacks. One that a federation shared has no project, commit or path."""

    problem: str  # its first advisory, or else its commit
    project: str | None
    commit: str | None
    path: str | None
    closeness: float  # the share of the flawed function that this one holds
    change: list[str] | None  # as the lines of a diff, with `@@` between its parts; None unless it came from a table


@dataclass(frozen=True)
class FlowStep:
    line: Line
    note: str  # one sentence


@dataclass(frozen=True)
class Flow:
    """A flow is the fact behind a piece of evidence, with what was weighed."""

    kind: str  # such as `copy` or `command`
    operation: str
    source: str
    features: list[str]
    probability: float  # as the weights give it
    line: Line  # of the operation, or of the call that leads to it
    steps: list[FlowStep]  # from the origin to the operation


@dataclass(frozen=True)
class Trace:
    """These hashes recognise evidence after its function has been moved, renamed or edited."""

    body: str  # of the function without its names
    sample: list[str]  # of some of its statements, likewise
    statement: str  # of a flow's operation, as it is written
    context: str  # of that and its two neighbours
    operand: str = ""  # of a flow's kind, operation and variable
    from_input: bool = False  # whether the flow starts at real input, and not at a parameter or a constant


@dataclass(frozen=True)
class Mark:
    """A mark is all that a baseline needs of a piece of evidence."""

    id: str
    kind: str
    finding: str
    file: str
    function: str
    trace: Trace | None


@dataclass(frozen=True)
class Evidence:
    id: str  # A baseline holds back evidence by it, so that an old finding cannot hide a new CVE.
    kind: str
    reason: str  # one sentence
    cwe: str | None
    cves: list[str]  # the ids of public advisories, with the CVEs first
    variable: str | None
    lines: list[Line]
    fix: Fix | None = None
    flow: Flow | None = None
    trace: Trace | None = None  # None for a model's evidence, which is known by its id alone


def evidence_id(finding_id: str, problem: str) -> str:
    return f"{finding_id}:{problem}"


@dataclass(frozen=True)
class Priority:
    """A priority says why a finding stands where it does, under `--order review` or `--budget`."""

    lines: int  # that it takes from the budget
    reason: str
    value: float | None = None  # by which the model's findings are ordered; None for a flaw
    recent_commits: int | None = None  # to its file; None if no history was read for it
    fixes: int | None = None
    is_test: bool = False  # and left for last because of that
    under_threshold: bool = False  # It is listed only because it fits the budget, and fails no build.
    rank: int = 0  # from 1


@dataclass(frozen=True)
class Finding:
    id: str  # from the file's name and the function's signature alone
    file: str  # from the root, with forward slashes
    function: str
    start_line: int
    end_line: int
    score: float | None  # as `evaluate` and `Detector.score` give it; None without a model
    window_score: float | None  # of the worst window, for a function that is longer than the model reads
    probability: float | None  # from the higher of the two; None if the model is not calibrated
    cwe: str | None
    cwe_name: str | None
    head: Line  # the function's first line
    lines: list[Line]  # the most suspicious first
    evidence: list[Evidence] = field(default_factory=list)  # the strongest first
    priority: Priority | None = None
    digest: str | None = None  # of its code, so that a verdict never labels a later version

    @property
    def strength(self) -> float:
        """The model's evidence is as strong as its probability, or as its score if the model is not calibrated."""
        return max(self.score or 0.0, self.window_score or 0.0) if self.probability is None else self.probability

    @property
    def verdict(self) -> str:
        return f"{'score' if self.probability is None else 'probability'} {self.strength:.2f}"

    @property
    def weakness(self) -> str:
        return ": ".join(filter(None, (self.cwe, self.cwe_name)))


@dataclass(frozen=True)
class Problem:
    """A problem is one missing fix, however many functions lack it."""

    id: str  # as `Fix.problem`
    cves: list[str]
    findings: list[str]  # their ids, whether they are listed or omitted


@dataclass
class Review:
    """A review sums up what `--order review` or `--budget` chose. Its lines are those of functions."""

    order: str
    examined_lines: int
    budget: int | None  # in lines
    listed_lines: int = 0
    under_threshold: int = 0  # findings that are such only because they fit the budget
    over_budget: int = 0  # findings that reach the threshold and did not fit; they count as omitted
    over_budget_lines: int = 0
    others_over_budget: int = 0  # functions under the threshold that did not fit
    history_gaps: list[str] = field(default_factory=list)  # a sentence for each


@dataclass
class Summary:
    files: int = 0
    lines: int = 0
    lines_in_functions: int = 0
    files_without_functions: int = 0
    functions: int = 0  # that were examined
    unchanged_files: int = 0  # since the revision of --diff
    unchanged_functions: int = 0  # in the other files
    long_functions: int = 0  # longer than the model reads at once
    partly_read: int = 0  # those of them of which a part went unseen
    findings: int = 0
    from_windows: int = 0  # findings whose own score is under the threshold
    omitted: int = 0  # findings that are not listed
    suppressed: int = 0
    in_baseline: int = 0
    dismissed: int | None = None  # findings that a reviewer's verdict holds back; None without verdicts
    skipped: dict[str, int] = field(default_factory=dict)  # files and folders, by the reason
    evidence: list[str] = field(default_factory=list)  # the kinds that the scan looked for
    evidence_off: list[str] = field(default_factory=list)  # the other kinds
    signatures: int = 0
    problems: int = 0
    flaws: int = 0  # pieces of known-fix and flow evidence, listed or omitted
    unchanged_flaws: int = 0  # those that the revision of --diff had too, and that are not reported
    unsupported: dict[str, int] = field(default_factory=dict)  # files in a language that is not read, by their ending
    other_languages: dict[str, int] = field(default_factory=dict)  # functions that the model left, by their language
    uncovered_lines: int = 0  # of code that would run, and that no function holds
    #: Under --diff, this counts the files in which a change was not fully examined, by the reason.
    unread_changes: dict[str, int] = field(default_factory=dict)
    review: Review | None = None
    flow_weights: str | None = None  # the name of the model whose learned weights chose the flows
    #: This gives the file and first line of each function in which a limit cut the search for flows.
    partly_analysed: list[str] = field(default_factory=list)

    @property
    def beyond_top(self) -> int:
        """Counts the findings that are omitted for another reason than the budget."""
        return self.omitted - (self.review.over_budget if self.review else 0)

    @property
    def lacks_signatures(self) -> bool:
        return KNOWN_FIX in self.evidence and not self.signatures

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}


@dataclass(frozen=True)
class Results:
    root: Path
    model: Statement | None
    findings: list[Finding]  # the strongest first
    summary: Summary
    skipped: dict[str, list[str]]  # the names behind `summary.skipped`
    known: list[str]  # the ids of the evidence that the baseline held back
    problems: list[Problem] = field(default_factory=list)
    #: This is the strength of the model's strongest evidence, listed or omitted, and None if it found nothing.
    highest_strength: float | None = None
    #: For each file, this has the first and last line of each run of code that no function holds.
    uncovered: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    unread_changes: dict[str, list[str]] = field(default_factory=dict)  # the names behind that of the summary
    held: list[Mark] = field(default_factory=list)  # the marks of `known`

    def by_problem(self) -> list[tuple[Problem, list[tuple[Finding, Evidence]]]]:
        """Gives each problem with its listed findings, and leaves out a problem that has none."""
        listed = defaultdict(list)
        for finding in self.findings:
            for evidence in finding.evidence:
                if evidence.fix:
                    listed[evidence.fix.problem].append((finding, evidence))
        return [(problem, listed[problem.id]) for problem in self.problems if problem.id in listed]
