"""A locator scores a function's lines with the model's line head, or else by attribution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedvul.core.errors import InputError, suggest
from fedvul.data.features import Encoder, featurize
from fedvul.data.lines import Listing
from fedvul.data.representations import Raw, Renamed, Representation
from fedvul.models.batch import Examples
from fedvul.models.hashing import HashedNgrams
from fedvul.models.host import ModelHost
from fedvul.models.light.ngram import NgramNetwork
from fedvul.models.lines.attribution import ngram_contributions, occlusion
from fedvul.models.lines.head import head_of
from fedvul.models.tasks.detection import log_odds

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
