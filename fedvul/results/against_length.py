"""The verdict on a detector says how it stands to function length. This is its stored form, and its wording."""

from collections.abc import Mapping
from typing import Any

from fedvul.core.validation import Record
from fedvul.results.wording import capital, counted, figure, listed, metric_title

#: A detector has these test figures beside the standard ones, and so does the baseline `length`.
LENGTH_METRICS = ("untouched_auc", "matched_auc", "recall_at_20_lines", "pair_order")
NOT_MEASURED = "Function length was not measured on the same rows, and may rank them just as well."
OVERLAP = ", but an earlier model may have been trained on these test rows"

_CLAIMS = {
    "better": "{} is better than function length",
    "level": "{} is level with function length",
    "worse": "{} is worse than function length",
}
_CANNOT_TELL = "with so few test rows, fedvul cannot tell whether {} beats function length"
_ROWS = {
    "untouched_auc": "Flawed functions are set against untouched ones, and the fixes are left out.",
    "pair_order": "Each flaw is set against its own fix, for lack of untouched functions.",
}


class AgainstLength(Record):
    """A model and length are compared on one measure, and on the same rows."""

    #: It is `better`, `level`, `worse` or `cannot tell`.
    verdict: str
    measure: str
    model: float | None
    length: float | None
    #: The 95% interval is of the model's figure less length's. Too few rows have none.
    low: float | None = None
    high: float | None = None
    #: The bootstrap drew `projects`, `commits`, `pairs`, `rows` or `sites`, of which so many `units` hold a flaw.
    resampled: str | None = None
    units: int = 0
    #: Short functions were the likelier to be flawed, so `length` is the figure of the shortest first.
    shortest_first: bool = False
    #: At a server, the figures are approximate, from the counts of so many sites.
    sites: int | None = None
    #: The figures and the ends of the interval are means over so many models.
    models: int = 1
    #: The model descends from one that may have been trained on these rows.
    may_overlap: bool = False

    def headline(self, subject: str = "the model") -> str:
        claim = capital(_CLAIMS.get(self.verdict, _CANNOT_TELL).format(subject))
        if self.model is None:
            return f"{claim}."
        model = figure(self.model) + (" on average" if self.models > 1 else "")
        length = figure(self.length) + (" for the shortest first" if self.shortest_first else "")
        return f"{claim}: {metric_title(self.measure)} {model}, against {length}{OVERLAP if self.may_overlap else ''}."

    def grounds(self) -> str:
        """Says what the verdict rests on."""
        said = []
        if self.low is not None:
            span = f"{figure(self.low, '+')} to {figure(self.high, '+')}"
            said.append(f"The difference has a 95% interval of {span}, from resampling {self.resampled}.")
        elif self.resampled == "commits":
            said.append(f"The flaws are from {counted(self.units, 'commit')}.")
        if self.model is not None and self.measure in _ROWS:
            said.append(_ROWS[self.measure])
        if self.sites:
            whose = "one site's" if self.sites == 1 else f"{self.sites:,} sites'"
            said.append(f"The comparison is approximate, from {whose} counts by bands of length.")
        return " ".join(said)


def verdict_in_words(found: AgainstLength | None, subject: str = "the model") -> str:
    return f"{found.headline(subject)} {found.grounds()}".strip() if found else NOT_MEASURED


def standard_only(figures: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out the figures that are shown beside length's, in a table of their own."""
    return {name: value for name, value in figures.items() if name not in LENGTH_METRICS}


def beside_length(
    models: Mapping[str, Mapping[str, Any]], baselines: Mapping[str, Mapping[str, Any]]
) -> dict[str, dict[str, Any]]:
    """Returns a row for each model and one for length, with the figures that length has here. It may have none."""
    length = baselines.get("length", {})
    names = [name for name in ("roc_auc", *LENGTH_METRICS) if length.get(name) is not None]
    if "roc_auc" in names and length["roc_auc"] == length.get("untouched_auc"):  # The table has no fixes.
        names.remove("untouched_auc")
    rows = {**models, "length": length} if names else {}
    return {title: {name: row.get(name) for name in names} for title, row in rows.items()}


def constant_answers(baselines: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    return {name.replace("_", " "): dict(row) for name, row in baselines.items() if name != "length"}


def figures_in_words(test: Mapping[str, Any], length: Mapping[str, Any]) -> str:
    """Gives the figures that take no credit for length, each beside length's own."""
    each = [
        f"{metric_title(name)} {figure(test[name])} (length {figure(length[name])})"
        for name in LENGTH_METRICS[1:]
        if test.get(name) is not None and length.get(name) is not None
    ]
    return f"It has {listed(each)}." if each else ""
