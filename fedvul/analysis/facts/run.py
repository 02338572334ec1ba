"""A run follows one function, and the functions of its file that it calls, and collects the facts that it meets."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from fedvul.analysis.facts import calls, conditions, expressions, statements
from fedvul.analysis.facts.fact import Fact, Step
from fedvul.analysis.facts.frame import Frame
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import Value
from fedvul.analysis.flow import Flow
from fedvul.analysis.form import Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.file import File

_MAX_QUOTE = 60
_TIGHT = frozenset((".", "->", "::", "[", "]", "(", ")", "?."))


class Run:
    """The modules that evaluate statements, expressions, conditions and calls reach one another through this."""

    def __init__(self, file: "File", flow: Flow) -> None:
        self.file, self.library = file, file.library
        self.frames = [Frame(flow, "0:")]
        self.facts: dict[tuple[str, int, int, str], Fact] = {}  # by kind, line, token and variable
        self.work = 0  # statements evaluated
        self.paths = 1  # that reach the current statement
        self.may_stop = False  # whether some path throws or exits

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def evaluate(self, state: State, term: Term) -> Value:
        return expressions.evaluate(self, state, term)

    def branch(self, state: State, test: Term) -> tuple[list[State], list[State]]:
        return conditions.branch(self, state, test)

    def call(self, state: State, term: Term) -> Value:
        return calls.call(self, state, term)

    def execute(self, state: State, arguments: Sequence[Value] | None = None) -> None:
        """Runs the current frame's function. Without arguments, its parameters come from outside."""
        statements.Walker(self).function(state, arguments)

    def line(self, term: Term) -> int:
        lines = self.frame.flow.outline.lines
        return lines[min(term.start, len(lines) - 1)]

    def step(self, term: Term, note: str) -> Step:
        return Step(self.line(term), note)

    def fresh(self, term: Term) -> str:
        """Returns a name for the value that a term makes, this time that it is evaluated."""
        return f"#{self.work}-{term.start}-{term.end}"

    def quote(self, term: Term) -> str:
        """Returns a term's code, cut short if it is long."""
        text, previous = "", "("
        for token in self.frame.flow.outline.tokens[term.start : min(term.end, term.start + _MAX_QUOTE)]:
            is_tight = token in _TIGHT or token == "," or (previous in _TIGHT and previous not in ")]")
            text, previous = f"{text}{'' if is_tight or text in '*&!-' else ' '}{token}", token
        text = " ".join(text.replace("`", "'").split())
        return text if len(text) <= _MAX_QUOTE else f"{text[:_MAX_QUOTE]}..."

    def report(
        self,
        kind: str,
        cwe: int,
        at: Term,
        variable: str,
        reason: str,
        *,
        operation: str,
        source: str,
        steps: Iterable[Step | None] = (),
        traits: Iterable[str] = (),
        checked: bool = False,
    ) -> None:
        """Records a fact. Of those that several paths give for one operation, the one that weighs most is kept."""
        traits = sorted({*traits, *(["on some path"] if self.paths > 1 else [])})
        features = (
            *("fact", kind, f"{kind}:{source}", f"{kind}@{operation}"),
            *(f"{prefix}{trait}".replace(" ", "-") for trait in traits for prefix in ("", f"{kind}:{source}:")),
            *(["checked", f"{kind}:checked"] if checked else []),
        )
        path = (*dict.fromkeys(step for step in steps if step), self.step(at, reason))
        line = self.frames[1].call_line if len(self.frames) > 1 else self.line(at)
        fact = Fact(kind, cwe, variable, reason, line, path, operation, source, features)
        key = (kind, self.line(at), at.start, variable)
        if key not in self.facts or self.file.weights.logit(fact) > self.file.weights.logit(self.facts[key]):
            self.facts[key] = fact
