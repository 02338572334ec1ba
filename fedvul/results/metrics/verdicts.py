"""A model's scores become its figures beside length's, and the verdict on the two."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from fedvul.results.against_length import LENGTH_METRICS, AgainstLength
from fedvul.results.metrics.figures import Figures
from fedvul.results.metrics.length import Difference, Rows, compare, deciding_measure, measure


def model_figures(rows: Rows, scores: np.ndarray, probabilities: np.ndarray) -> Figures:
    """Only a budget of lines needs probabilities. The other measures depend on the order of the scores alone."""
    return {
        name: measure(name, rows, probabilities if name == "recall_at_20_lines" else scores) for name in LENGTH_METRICS
    }


def against_length(rows: Rows, scores: np.ndarray, name: str | None = None) -> AgainstLength:
    """Length may run in whichever direction suits these rows, so that no model wins by preferring short functions."""
    name = name or deciding_measure(rows)
    longest_first = measure(name, rows, rows.tokens)
    reverse = longest_first is not None and longest_first < 0.5
    found = compare(name, rows, scores, -rows.tokens if reverse else rows.tokens)
    return AgainstLength(
        verdict=found.verdict, measure=name, model=found.first, length=found.second, low=found.low, high=found.high,
        resampled=found.resampled, units=found.units, shortest_first=reverse,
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
    return known[0].model_copy(update=means | about | {"shortest_first": all(one.shortest_first for one in known)})
