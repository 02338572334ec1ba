"""A site's answer to whether joining paid has a stored form and a wording. It never leaves the site."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from fedvul.core.validation import Record
from fedvul.data.fixes import SIGNATURE_FILE, in_either_format
from fedvul.results.against_length import OVERLAP
from fedvul.results.wording import UNDEFINED, capital, counted, figure, metric_title

FEDERATED, ALONE, PREVIOUS, LENGTH = "federated", "alone", "previous", "length"
RULE = "use the federated model unless another beats it with a 95% interval that excludes zero"
_TITLES = {
    FEDERATED: "the federated model",
    ALONE: "this site's model trained alone",
    PREVIOUS: "the previous model",
    LENGTH: "function length",
}
_STANDINGS = {
    "better": "It is better than",
    "level": "It is level with",
    "worse": "It is worse than",
    "cannot tell": "It cannot be told from",
}
_ANSWERS = {
    "better": "Joining paid: the federated model is better than training alone, by {gap}",
    "level": "Joining made no clear difference to the model: it is level with training alone",
    "worse": "Joining did not pay for the model: it is worse than training alone, by {gap}",
    "cannot tell": "This site has too few test rows to tell whether joining paid for the model",
}


class Ranking(Record):
    """A model, or length, ranks the site's test rows. Intervals are of 95%, and too few rows have none."""

    value: float | None
    interval: list[float] | None = None
    figures: dict[str, float] = {}
    #: The model is in this folder, within the site's own.
    folder: str | None = None
    #: The federated model is `better`, `level`, `worse` or `cannot tell`, and `gain` is the interval of its lead.
    federated_is: str | None = None
    gain: list[float] | None = None


class JoiningResults(Record):
    measure: str
    functions: int
    flawed: int
    #: The bootstrap drew `projects`, `commits`, `pairs` or `rows`, of which so many `units` hold a flaw.
    resampled: str | None
    units: int
    #: They go by `federated`, `alone`, `previous` and `length`.
    rankings: dict[str, Ranking]
    recommended: str
    #: Short functions were the likelier to be flawed, so `length` ranks the shortest first.
    shortest_first: bool = False
    #: One of the models is, or descends from, a model that may have been trained on these rows.
    may_overlap: bool = False
    #: So many signatures came from other sites, and they name so many problems that none of this site's does.
    signatures_gained: int | None = None
    problems_gained: int | None = None
    notes: list[str] = []

    def headline(self) -> str:
        if alone := self.rankings.get(ALONE):
            gap = abs((self.rankings[FEDERATED].value or 0.0) - (alone.value or 0.0))
            answer = _ANSWERS[alone.federated_is or "cannot tell"].format(gap=figure(gap))
            return f"{answer}{OVERLAP if self.may_overlap else ''}."
        return "There is no model trained alone, so one cannot tell whether joining paid for the model."

    def grounds(self) -> str:
        own, rows = self.rankings[FEDERATED], counted(self.functions, "test function")
        return (
            f"On this site's {rows} ({self.flawed:,} flawed), the federated model has {metric_title(self.measure)} "
            f"{figure(own.value)}" + (f" ({_span(own.interval)})." if own.interval else ", too few for an interval.")
        )

    def standings(self) -> Iterator[str]:
        for name, other in self.rankings.items():
            if other.federated_is:
                lead = f" (difference {_span(other.gain, '+')})" if other.gain else ""
                yield f"{_STANDINGS[other.federated_is]} {self._title(name)}, at {figure(other.value)}{lead}."

    def fixes(self) -> str:
        if self.signatures_gained is None:
            return "No known fixes were gained, since this site sets no fixes.share."
        return (
            f"Known fixes gained from other sites: {counted(self.signatures_gained, 'signature')}, with "
            f"{counted(self.problems_gained or 0, 'problem')} that this site did not share."
        )

    def advice(self) -> str:
        text = f"Scan with {_TITLES[self.recommended]}. The rule: {RULE}."
        if self.recommended == FEDERATED and self.rankings[LENGTH].federated_is == "worse":
            text += " Length alone ranks this site's flaws better, so do not rely on the model's order."
        return text

    def command(self, site: Path) -> str:
        words = ["fedvul", "scan", "PATH", "--model", str(site / str(self.rankings[self.recommended].folder))]
        if self.recommended != FEDERATED and self.signatures_gained is not None:
            words += ["--fixes", str(in_either_format(site / str(self.rankings[FEDERATED].folder) / SIGNATURE_FILE))]
        return shlex.join(words)

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Returns a header, and a row for each ranking."""
        others = [name for name in self.rankings[FEDERATED].figures if name != self.measure]
        header = ["Ranking", metric_title(self.measure), "95% interval", "federated less this"]
        rows = [
            [capital(self._title(name)), figure(one.value), _span(one.interval), _span(one.gain, "+")]
            + [figure(one.figures.get(other)) for other in others]
            for name, one in self.rankings.items()
        ]
        return [*header, *map(metric_title, others)], rows

    def _title(self, name: str) -> str:
        return _TITLES[name] + (" (shortest first)" if name == LENGTH and self.shortest_first else "")


def _span(interval: list[float] | None, sign: str = "") -> str:
    return " to ".join(figure(end, sign) for end in interval) if interval else UNDEFINED
