"""Noise is converted to epsilon and back by opacus's Renyi accounting of the Poisson-sampled Gaussian mechanism."""

import logging
import warnings
from bisect import bisect_left
from functools import cache
from importlib import import_module
from typing import Any

#: Every order gives a valid bound. A large epsilon is tightest at a low one, and a small epsilon at a high one.
_ORDERS = (
    *(1.05, 1.1, 1.2, 1.35),
    *(quarter / 4 for quarter in range(6, 40)),
    *range(10, 64),
    *(round(64 * 2 ** (step / 4)) for step in range(17)),
)
_LEAST_NOISE, _MOST_NOISE = 1e-2, 1e6
#: Each earlier run is given by its noise multiplier, its sample rate and its steps.
Runs = tuple[tuple[float, float, int], ...]


@cache
def opacus() -> Any:
    """Imports the library, and removes the root log handler that it installs, which would print every line twice."""
    handlers, level = logging.root.handlers[:], logging.root.level
    module = import_module("opacus")
    logging.root.handlers[:] = handlers
    logging.root.setLevel(level)
    return module


@cache
def epsilon_of(noise_multiplier: float, sample_rate: float, steps: int, delta: float, earlier: Runs = ()) -> float:
    """Returns the cost of so many sums over Poisson samples, with noise of `noise_multiplier` sensitivities."""
    analysis = opacus().accountants.analysis.rdp
    runs = [run for run in (*earlier, (noise_multiplier, sample_rate, steps)) if run[2]]

    @cache
    def bound(index: int) -> float:
        order = [_ORDERS[index]]
        rdp = sum(analysis.compute_rdp(q=q, noise_multiplier=noise, steps=n, orders=order) for noise, q, n in runs)
        return float(analysis.get_privacy_spent(orders=order, rdp=rdp, delta=delta)[0])

    if not runs:
        return 0.0
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # It warns that a lone order is the smallest.
        # The bound falls and then rises with the order, so a few of these slow sums find the best.
        best = bisect_left(range(len(_ORDERS) - 1), True, key=lambda index: bound(index) <= bound(index + 1))
        return max(0.0, bound(best))


@cache
def noise_for(epsilon: float, delta: float, sample_rate: float, steps: int, earlier: Runs = ()) -> float | None:
    """Returns the least noise multiplier that keeps to `epsilon`, within 0.1%, or None if none provably does."""
    low, high = _LEAST_NOISE, 1.0
    while epsilon_of(high, sample_rate, steps, delta, earlier) > epsilon:
        low, high = high, 4 * high
        if high > _MOST_NOISE:
            return None
    while high > 1.001 * low:
        middle = (low * high) ** 0.5
        suffices = epsilon_of(middle, sample_rate, steps, delta, earlier) <= epsilon
        low, high = (low, middle) if suffices else (middle, high)
    return high
