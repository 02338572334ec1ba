"""A site's models and length are compared on its own test rows, and one model is recommended."""

from collections.abc import Mapping

import numpy as np

from fedvul.results.joining import FEDERATED, LENGTH, JoiningResults, Ranking
from fedvul.results.metrics.length import Difference, Rows, compare, deciding_measure, length_ranking, measure

_ALSO_SHOWN = ("matched_auc", "pair_order")


def compare_rankings(rows: Rows, models: Mapping[str, np.ndarray]) -> JoiningResults:
    """`models` has the scores of the federated model, and of any others."""
    name = deciding_measure(rows)
    length, shortest_first = length_ranking(name, rows)
    rankings = {}
    for title, scores in {**models, LENGTH: length}.items():
        # Equal scores give one half in every resample, so the lead over them has the ranking's own interval.
        own = compare(name, rows, scores, np.zeros(len(rows)))
        figures = {other: value for other in _ALSO_SHOWN if (value := measure(other, rows, scores)) is not None}
        rankings[title] = ranking = Ranking(value=own.first, interval=_interval(own, 0.5), figures=figures)
        if title != FEDERATED:
            lead = compare(name, rows, models[FEDERATED], scores)
            ranking.federated_is, ranking.gain = lead.verdict, _interval(lead)
    better = [title for title in models if rankings[title].federated_is == "worse"]
    return JoiningResults(
        measure=name, functions=len(rows), flawed=int(rows.flawed.sum()), resampled=own.resampled, units=own.units,
        rankings=rankings, recommended=max(better, key=lambda title: rankings[title].value or 0.0, default=FEDERATED),
        shortest_first=shortest_first,
    )  # fmt: skip


def _interval(found: Difference, half: float = 0.0) -> list[float] | None:
    if found.low is None or found.high is None:
        return None
    ends = [found.low + half, found.high + half]
    return np.clip(ends, 0, 1).tolist() if half else ends
