"""An attack's result, beside what luck alone would give."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import stats

Party = Literal["server", "client"]


class NotApplicable(Exception):
    """An attack cannot be tried on this model or data. The message is the reason, as a clause."""


@dataclass(frozen=True)
class Finding:
    question: str
    party: Party
    measure: str
    value: float
    chance: float
    #: A blind guess stays at or below this 19 times in 20.
    chance_bound: float
    cases: int


def ranking(question: str, party: Party, groups: Iterable[tuple[np.ndarray, np.ndarray]]) -> Finding:
    """ROC-AUC over groups of (scores, truths). Only cases of one group are compared, so a group gives nothing away."""
    wins = pairs = variance = 0.0
    cases = 0
    for scores, truths in groups:
        if both := (true := int(truths.sum())) * (len(truths) - true):
            wins += stats.rankdata(scores)[truths].sum() - true * (true + 1) / 2
            pairs, variance, cases = pairs + both, variance + both * (len(truths) + 1) / 12, cases + len(truths)
    if not pairs:
        raise NotApplicable("there are too few examples to compare")
    bound = min(1.0, 0.5 + stats.norm.ppf(0.95) * variance**0.5 / pairs)
    return Finding(question, party, "ROC-AUC", float(wins / pairs), 0.5, float(bound), cases)


def guessing(question: str, party: Party, share: float, cases: int, chance: float) -> Finding:
    bound = stats.binom.ppf(0.95, cases, chance) / cases
    return Finding(question, party, "share right", float(share), float(chance), float(bound), cases)
