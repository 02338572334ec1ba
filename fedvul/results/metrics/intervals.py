"""What a figure's repeats, one for each seed, say of its mean."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple


class Interval(NamedTuple):
    mean: float | None = None
    sd: float | None = None
    low: float | None = None
    high: float | None = None


def interval(values: Sequence[float]) -> Interval:
    """Student's 95% interval for the mean. One value has none."""
    if len(values) < 2:
        return Interval(*values)
    from scipy.special import stdtrit  # slow to import, and the report of a single run never gets here

    mean, sd = statistics.fmean(values), statistics.stdev(values)
    reach = float(stdtrit(len(values) - 1, 0.975)) * sd / math.sqrt(len(values))
    return Interval(mean, sd, mean - reach, mean + reach)
