import json

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_curve

from fedvul.core.errors import InputError
from fedvul.results.metrics.calibration import Calibration, calibration_figures
from fedvul.results.metrics.curves import Curve, histogram


@pytest.fixture(scope="module")
def weighted():
    """Rare flaws, and the scores of an overconfident model that was trained as if they were common."""
    rng = np.random.default_rng(0)
    truth = expit(rng.normal(-3.5, 1.5, 60_000))
    return truth, expit(2 * logit(truth) + 6), rng.random(len(truth)) < truth


def test_the_true_probabilities_come_back_from_summed_histograms(weighted):
    truth, scores, labels = weighted
    fitted = Calibration.fit(sum(histogram(scores[site::7], labels[site::7]) for site in range(7)))
    reference = LogisticRegression(C=1e9, tol=1e-8).fit(logit(scores)[:, None], labels)
    assert (fitted.slope, fitted.intercept) == pytest.approx((reference.coef_[0, 0], reference.intercept_[0]), abs=5e-3)
    assert np.abs(fitted.probability(scores) - truth).max() < 0.03 < np.abs(scores - truth).mean()
    assert fitted.prevalence == labels.mean()
    assert Calibration.of_card({"calibration": json.loads(json.dumps(fitted.as_json()))}, "m") == fitted


@pytest.mark.parametrize("budget", [0, 0.0005, 0.005, 0.01, 0.0123, 0.05, 0.07, 0.333, 1])
def test_a_budget_is_kept_and_used(weighted, budget):
    _, scores, labels = weighted
    counts = histogram(scores, labels)
    point = Calibration.fit(counts).within(budget)
    flagged = scores >= point.threshold
    assert point[1:3] == pytest.approx((flagged[~labels].mean(), flagged[labels].mean()))
    assert point.precision == (pytest.approx(labels[flagged].mean()) if flagged.any() else None)
    fpr, recall, _ = roc_curve(labels, scores)
    assert point.fpr <= budget and point.recall >= recall[fpr <= budget].max() - 0.01
    if budget not in (0.0123, 0.333):  # between two stored budgets
        assert point.threshold == Curve.of_histogram(counts).best_threshold("fpr", budget)


@pytest.mark.parametrize("budget", [-0.1, 5, float("nan")])
def test_a_budget_is_a_share(weighted, budget):
    with pytest.raises(InputError, match="from 0 to 1"):
        Calibration.fit(histogram(*weighted[1:])).within(budget)


def test_little_evidence_gives_no_certainty():
    labels, probe = np.arange(8) < 2, np.array([0, 0.1, 0.9, 1])

    def probabilities(vulnerable, safe):
        return Calibration.fit(histogram(np.where(labels, vulnerable, safe), labels)).probability(probe)

    assert probabilities(0.9, 0.1)[1:3] == pytest.approx([1 / 8, 3 / 4], abs=1e-3)  # Platt's targets
    assert probabilities(1.0, 0.0)[[0, 3]] == pytest.approx([1 / 8, 3 / 4], abs=1e-3)
    for useless in (probabilities(0.5, 0.5), probabilities(0.1, 0.9)):
        assert useless == pytest.approx([(2 * 3 / 4 + 6 / 8) / 8] * 4, abs=1e-6)
    assert Calibration.fit(histogram(probe, np.zeros(4, bool))) is None


def test_calibration_figures(weighted):
    truth, scores, labels = weighted
    assert calibration_figures(scores, labels)["brier"] == pytest.approx(brier_score_loss(labels, scores))
    assert calibration_figures(truth, labels)["ece"] < 0.005
    worked = calibration_figures(np.array([0.2, 0.2, 0.6, 0.6]), np.array([0, 1, 0, 1], bool))
    assert worked == pytest.approx({"mean": 0.4, "brier": 0.3, "ece": (0.3 + 0.1) / 2})
