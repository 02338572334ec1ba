import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fedvul.study.leakage.harness import NotApplicable, guessing, ranking


def test_one_group_gives_scikit_learns_roc_auc_even_with_ties():
    rng = np.random.default_rng(0)
    truths = rng.random(200) < 0.3
    scores = (rng.normal(size=200) + truths).round()
    assert ranking("", "server", [(scores, truths)]).value == pytest.approx(roc_auc_score(truths, scores))


def test_a_difference_between_groups_is_not_taken_for_a_leak():
    high, low = (np.ones(10), np.arange(10) < 9), (np.zeros(10), np.arange(10) < 1)
    assert ranking("", "server", [high, low]).value == 0.5


def test_blind_guesses_pass_the_bound_once_in_twenty():
    rng = np.random.default_rng(0)
    found = [ranking("", "server", [(rng.random(n), np.arange(n) % 3 == 0) for n in (12, 30)]) for _ in range(1000)]
    assert np.mean([one.value > one.chance_bound for one in found]) == pytest.approx(0.05, abs=0.02)
    assert guessing("", "server", 1.0, 10, 0.5).chance_bound == 0.8  # 9 or 10 heads come 1.1% of the time, 8 up 5.5%


def test_cases_of_one_kind_give_no_figure():
    with pytest.raises(NotApplicable):
        ranking("", "server", [(np.zeros(3), np.ones(3, bool))])
