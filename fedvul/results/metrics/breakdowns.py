"""A breakdown says which flaws and lines a model finds, and whether it can tell a flaw from its fix."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import comb
from typing import Any

import numpy as np

UNKNOWN_CWE = "CWE-None"
_PAIR_OUTCOMES = {
    (True, False): "correct",
    (True, True): "both_vulnerable",
    (False, False): "both_safe",
    (False, True): "reversed",
}


def first_cwe(cwes: Sequence[str] | None) -> str:
    return cwes[0] if cwes else UNKNOWN_CWE


def detection_by_cwe(cwes: Sequence[str], detected: np.ndarray) -> dict[str, dict[str, float]]:
    """Returns each CWE's rate, largest first. It takes vulnerable functions only, so safe ones cannot affect it."""
    found = Counter(cwe for cwe, hit in zip(cwes, detected, strict=True) if hit)
    return {
        cwe: {"count": count, "detected": found[cwe], "rate": found[cwe] / count}
        for cwe, count in Counter(cwes).most_common()
    }


def pair_outcomes(pairs: Sequence[str], vulnerable: np.ndarray, flagged: np.ndarray) -> dict[str, Any] | None:
    """Returns PrimeVul's P-C, P-V, P-B and P-R, over the pairs that have one vulnerable and one fixed member."""
    members = defaultdict(list)
    for pair, truth, flag in zip(pairs, vulnerable, flagged, strict=True):
        if pair:
            members[pair].append((not truth, bool(flag)))
    whole = [sorted(two) for two in members.values() if len(two) == 2 and two[0][0] != two[1][0]]
    if not whole:
        return None
    counts = Counter(_PAIR_OUTCOMES[flaw[1], fix[1]] for flaw, fix in whole)
    return {"count": len(whole)} | {name: counts[name] / len(whole) for name in _PAIR_OUTCOMES.values()}


_TOPS = (1, 5, 10)
LINE_FIGURES = (*(f"top_{k}" for k in _TOPS), "ifa")


def ranking_figures(scores: np.ndarray, flawed: np.ndarray) -> list[float]:
    """Returns `LINE_FIGURES` for one function with a flaw line, averaged over every order of lines that tie."""
    best = scores[flawed].max()
    above, tied = int((scores > best).sum()), scores == best
    flaws, clean = int((tied & flawed).sum()), int((tied & ~flawed).sum())
    draws = (min(max(k - above, 0), clean + flaws) for k in _TOPS)
    return [*(1 - comb(clean, n) / comb(clean + flaws, n) for n in draws), above + clean / (flaws + 1)]
