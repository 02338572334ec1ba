"""A locator scores the lines of a function, and `rank_lines` judges it on functions whose flaw lines are known."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedvul.core.errors import InputError, suggest
from fedvul.core.progress import track
from fedvul.data.features import Encoder, featurize
from fedvul.data.lines import Listing, flawed_listings, marked_rows
from fedvul.data.representations import Raw, Renamed, Representation
from fedvul.data.samples import Samples
from fedvul.models.batch import Examples
from fedvul.models.hashing import HashedNgrams
from fedvul.models.host import ModelHost
from fedvul.models.light.ngram import NgramNetwork
from fedvul.models.lines.attribution import ngram_contributions, occlusion
from fedvul.models.lines.head import head_of
from fedvul.models.tasks.detection import log_odds
from fedvul.results.metrics.breakdowns import LINE_FIGURES, ranking_figures
from fedvul.results.metrics.figures import Figures

_METHODS = ("auto", "head", "attribution")


@dataclass(frozen=True)
class Locator:
    host: ModelHost
    representation: Representation
    encoder: Encoder

    @cached_property
    def methods(self) -> tuple[str, ...]:
        """Names this model's ways to score lines, the better first. A head that saw no flaw line is still all zero."""
        head = head_of(self.host.network)
        return ("head", "attribution") if head and head.weight.any() else ("attribution",)

    def choose(self, method: str) -> str:
        if method not in _METHODS:
            raise InputError(f"Lines cannot be scored by {method!r}. {suggest(method, _METHODS)}")
        if method not in ("auto", *self.methods):
            raise InputError("This model has no trained line head. Train with lines.head true on data with flaw lines.")
        return self.methods[0] if method == "auto" else method

    def scores(self, listing: Listing, method: str) -> np.ndarray:
        """Returns a score for each line of code, by one of `methods`."""
        network, form = self.host.network, type(self.representation)
        if not len(listing):
            return np.zeros(0)
        if method == "head" and (head := head_of(network)):
            return head.shares(listing)
        if type(network) is NgramNetwork and type(self.encoder) is HashedNgrams and form in (Raw, Renamed):
            return ngram_contributions(listing, form is Renamed, self.encoder, *self._linear_weights)
        return occlusion(listing, self._margins)

    @cached_property
    def _linear_weights(self) -> list[np.ndarray]:
        return [self.host.own[name].detach().cpu().numpy() for name in ("weight", "bias")]

    def _margins(self, texts: list[str]) -> np.ndarray:
        features = featurize(texts, self.representation, self.encoder)
        examples = Examples(features, np.zeros(len(texts), np.int64), np.arange(len(texts)))
        return log_odds(self.host.infer(examples).logits).numpy()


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
