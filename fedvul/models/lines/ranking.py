"""A locator is judged on the functions whose flaw lines are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedvul.core.progress import track
from fedvul.data.lines import flawed_listings, marked_rows
from fedvul.data.samples import Samples
from fedvul.models.lines.locator import Locator
from fedvul.results.metrics.breakdowns import LINE_FIGURES, ranking_figures
from fedvul.results.metrics.figures import Figures


@dataclass(frozen=True)
class LineResults:
    rows: np.ndarray  # of the samples
    left_out: int  # marked rows with no code on any flaw line
    by_ranking: dict[str, np.ndarray]  # `LINE_FIGURES` for each of `rows`

    def means(self, keep: np.ndarray | slice = slice(None)) -> dict[str, Figures]:
        means = {name: own[keep].mean(axis=0).tolist() for name, own in self.by_ranking.items() if len(own[keep])}
        return {name: dict(zip(LINE_FIGURES, values, strict=True)) for name, values in means.items()}

    def report(self, flagged: np.ndarray) -> dict[str, Any]:
        """Returns the figures of all functions and, as LineVul reports them, of those in the mask `flagged`."""
        found = flagged[self.rows]
        among_flagged = {"functions": int(found.sum()), "rankings": self.means(found)}
        return {"functions": len(found), "left_out": self.left_out, "rankings": self.means(), "flagged": among_flagged}


def rank_lines(samples: Samples, locator: Locator, methods: Sequence[str]) -> LineResults:
    """Scores each ranking on the lines of code alone. A line's length is its tokens, whatever its layout."""
    marked, rows = marked_rows(samples), []
    figures: dict[str, list[list[float]]] = {name: [] for name in (*methods, "longest_line", "random")}
    for row, listing, flawed in track(flawed_listings(samples, marked), "Ranking lines", int(marked.sum())):
        rows.append(row)
        own = [locator.scores(listing, method) for method in methods]
        for found, scores in zip(figures.values(), [*own, listing.sizes, np.zeros(len(listing))], strict=True):
            found.append(ranking_figures(scores, flawed))
    by_ranking = {name: np.array(found) for name, found in figures.items()}
    return LineResults(np.array(rows, int), int(marked.sum()) - len(rows), by_ranking)
