"""A portable model is the half of a light model that scores. The other half trains, and extends it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedvul.core.fields import section
from fedvul.data.encoding import Encoder
from fedvul.models.settings import ModelSettings

Arrays = Mapping[str, np.ndarray]
Shapes = dict[str, tuple[int, ...]]


@dataclass
class Portable:
    settings: ModelSettings = section("model")

    def encoder(self, scheme: object = None) -> Encoder:
        raise NotImplementedError

    def shapes(self, classes: int) -> Shapes:
        """Returns the shape of each tensor that an export has."""
        raise NotImplementedError

    def logits(self, tensors: Arrays, sequences: Sequence[np.ndarray]) -> np.ndarray:
        """Returns what the network would, with a row for each sequence."""
        raise NotImplementedError


def lengths_of(sequences: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([len(ids) for ids in sequences])


def add_runs(totals: np.ndarray, terms: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Adds each run of terms to its row of `totals`. They are added one by one, so they round as in torch."""
    owners = np.repeat(np.arange(len(lengths)), lengths)
    for total, column in zip(totals.T, terms.T, strict=True):
        np.add.at(total, owners, column)
    return totals


def sum_runs(terms: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return add_runs(np.zeros((len(lengths), terms.shape[1]), terms.dtype), terms, lengths)


def against_safe(margins: np.ndarray) -> np.ndarray:
    """Returns the logits, in which class 0 is the reference and has zero."""
    return np.hstack([np.zeros_like(margins[:, :1]), margins])
