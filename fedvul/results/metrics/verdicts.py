"""A model's scores become its figures beside length's, and the verdict on the two."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from fedvul.results.against_length import LENGTH_METRICS, AgainstLength
from fedvul.results.metrics.figures import Figures
from fedvul.results.metrics.length import Difference, Rows, compare, deciding_measure, length_ranking, measure


def model_figures(rows: Rows, scores: np.ndarray, probabilities: np.ndarray) -> Figures:
    """Only a budget of lines needs probabilities. The other measures depend on the order of the scores alone."""
    return {
        name: measure(name, rows, probabilities if name == "recall_at_20_lines" else scores) for name in LENGTH_METRICS
    }


def against_length(rows: Rows, scores: np.ndarray, name: str | None = None) -> AgainstLength:
    name = name or deciding_measure(rows)
    length, shortest_first = length_ranking(name, rows)
    found = compare(name, rows, scores, length)
    return AgainstLength(
        verdict=found.verdict, measure=name, model=found.first, length=found.second, low=found.low, high=found.high,
        resampled=found.resampled, units=found.units, shortest_first=shortest_first,
    )  # fmt: skip


def mean_verdict(each: Sequence[AgainstLength | None]) -> AgainstLength | None:
    """Averages several models' verdicts, if all have one on the same measure.

    Models that share test rows err together, so the interval is the mean of theirs, and is no narrower.
    """
    known = [one for one in each if one]
    if len(known) < len(each) or len({one.measure for one in known}) != 1:
        return None
    columns = {name: [getattr(one, name) for one in known] for name in ("model", "length", "low", "high")}
    means = {name: None if None in values else fmean(values) for name, values in columns.items()}
    resampled = " or ".join(dict.fromkeys(one.resampled or "rows" for one in known))
    verdict = Difference(means["model"], means["length"], means["low"], means["high"]).verdict
    about = {"verdict": verdict, "resampled": resampled, "models": sum(one.models for one in known)}
    about |= {"may_overlap": True} if any(one.may_overlap for one in known) else {}
    return known[0].model_copy(update=means | about | {"shortest_first": all(one.shortest_first for one in known)})
