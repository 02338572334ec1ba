"""A portable network is a light model with its exported tensors. It may be a mixture of several copies."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np

from fedvul.data.encoding import Row
from fedvul.models.light.portable.base import Arrays, Portable, Shapes

#: This names the class of each `model.type`, which is in the module of that name.
PORTABLE = {
    "ngram": "PortableNgram",
    "names": "PortableNames",
    "offset": "PortableOffset",
    "flow_weights": "PortableFlowWeights",
    "bilstm": "PortableBiLstm",
}


def portable_class(name: str) -> type[Portable]:
    return getattr(import_module(f"{__package__}.{name}"), PORTABLE[name])


@dataclass(frozen=True)
class PortableNetwork:
    model: Portable
    tensors: Arrays

    def shapes(self, classes: int) -> Shapes:
        count, own = self.model.settings.model_num_per_trainer, self.model.shapes(classes)
        mixed = {f"components.{index}.{name}": shape for index in range(count) for name, shape in own.items()}
        return own if count == 1 else mixed | {"shares": (count,)}

    def logits(self, rows: list[Row]) -> np.ndarray:
        """Returns a row for each function, which is that of its most suspicious sequence."""
        logits = self._of_sequences([np.asarray(ids) for row in rows for ids in row.sequences])
        if len(logits) == len(rows):
            return logits
        counts = np.array([len(row.sequences) for row in rows])
        order = np.lexsort((-log_odds(logits), np.repeat(np.arange(len(rows)), counts)))
        return logits[order[counts.cumsum() - counts]]

    def _of_sequences(self, sequences: list[np.ndarray]) -> np.ndarray:
        if "shares" not in self.tensors:
            return self.model.logits(self.tensors, sequences)
        terms = []
        for index, share in enumerate(self.tensors["shares"]):
            own = {name.removeprefix(f"components.{index}."): tensor for name, tensor in self.tensors.items()}
            logits = self.model.logits(own, sequences)
            with np.errstate(divide="ignore"):  # A component may have no share.
                terms.append(np.log(share) + logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        return np.logaddexp.reduce(terms)


def log_odds(logits: np.ndarray) -> np.ndarray:
    """Returns the log-odds of any class but safe, in float64 so that confident scores stay distinct."""
    logits = logits.astype(float)
    return np.logaddexp.reduce(logits[:, 1:], axis=1) - logits[:, 0]


def scores_of(logits: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-log_odds(logits)))
