from itertools import permutations

import numpy as np
import pytest

from fedvul.results.metrics.breakdowns import ranking_figures


def test_worked_ranking():
    scores, flawed = np.array([9, 8, 7, 6, 5, 4, 3.0]), np.array([0, 0, 0, 0, 0, 1, 1], bool)
    assert ranking_figures(scores, flawed) == [0, 0, 1, 5]
    assert ranking_figures(-scores, flawed) == [1, 1, 1, 0]


@pytest.mark.parametrize("seed", range(12))
def test_ties_count_as_the_mean_over_every_order(seed):
    rng = np.random.default_rng(seed)
    scores, flawed = rng.integers(0, 1 + seed % 3, 7), rng.permutation(7) <= seed % 2
    orders = (sorted(order, key=lambda line: -scores[line]) for order in permutations(range(7)))
    alarms = np.array([flawed[order].argmax() for order in orders])
    assert ranking_figures(scores, flawed) == pytest.approx([*((alarms < k).mean() for k in (1, 5, 10)), alarms.mean()])


def test_equal_scores_are_a_random_ranking_wherever_the_flaw_is():
    for flaw in (0, 19_999):
        found = ranking_figures(np.zeros(20_000), np.arange(20_000) == flaw)
        assert found == pytest.approx([1 / 20_000, 5 / 20_000, 10 / 20_000, 19_999 / 2])
