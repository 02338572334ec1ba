import numpy as np
import pytest
from pytest import approx
from sklearn import metrics as sk

from fedvul.results.metrics.breakdowns import detection_by_cwe, pair_outcomes
from fedvul.results.metrics.curves import Curve, histogram
from fedvul.results.metrics.fairness import spread
from fedvul.results.metrics.figures import Outcome, confusion_matrix, figures


def drawn(seed):
    """Scores of every temper: timid or confident, centred or not, tied or not, with 3% to 50% positives."""
    rng = np.random.default_rng(seed)
    size = rng.integers(1000, 4000)
    labels = rng.random(size) < rng.choice([0.03, 0.2, 0.5])
    logits = (rng.normal(size=size) + labels * rng.uniform(0, 3) + rng.normal()) * rng.choice([0.02, 1, 4])
    scores = 1 / (1 + np.exp(-logits))
    return rng, labels, scores.round(2) if seed % 4 == 0 else scores


def reference(labels, scores, threshold):
    flagged = scores >= threshold
    fpr, tpr, _ = sk.roc_curve(labels, scores, drop_intermediate=False)
    return {
        "acc": sk.accuracy_score(labels, flagged),
        "precision": sk.precision_score(labels, flagged),
        "recall": sk.recall_score(labels, flagged),
        "f1": sk.f1_score(labels, flagged),
        "mcc": sk.matthews_corrcoef(labels, flagged),
        "roc_auc": sk.roc_auc_score(labels, scores),
        "pr_auc": sk.average_precision_score(labels, scores),
        "vd_s": 1 - tpr[fpr <= 0.005].max(),
    }


@pytest.mark.parametrize("seed", range(30))
def test_exact_figures_are_scikit_learns(seed):
    _, labels, scores = drawn(seed)
    curve = Curve.of_scores(scores, labels)
    threshold = curve.best_threshold("mcc")
    assert figures(Outcome(curve.confusion(threshold), curve)) == approx(reference(labels, scores, threshold))


@pytest.mark.parametrize("seed", range(30))
def test_summed_histograms_agree_however_clients_share_the_samples(seed):
    rng, labels, scores = drawn(seed)
    owners = rng.integers(40, size=len(labels)) if seed % 2 else (scores * 20).astype(int) * 2 + labels
    curve = Curve.of_histogram(sum(histogram(scores[owners == c], labels[owners == c]) for c in range(42)))
    threshold, exact_only = curve.best_threshold("f1"), {"vd_s": 0}
    found = figures(Outcome(curve.confusion(threshold), curve))
    assert found | exact_only == approx(reference(labels, scores, threshold) | exact_only, abs=1e-3)


@pytest.mark.parametrize("seed", range(20))
def test_macro_figures_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(9, 200, p=rng.dirichlet(np.full(9, 0.4)))
    predictions = np.where(rng.random(200) < 0.6, labels, rng.integers(5, size=200))
    found = figures(
        Outcome(confusion_matrix(labels, predictions, 10), Curve.of_scores(rng.random(200), labels > 0), True)
    )
    expected = sk.precision_recall_fscore_support(labels, predictions, average="macro", zero_division=0)[:3]
    assert (found["precision"], found["recall"], found["f1"]) == approx(expected)
    assert (found["acc"], found["mcc"]) == approx(
        (np.mean(labels == predictions), sk.matthews_corrcoef(labels, predictions))
    )


@pytest.mark.parametrize(
    ("goal", "score"), [("f1", sk.f1_score), ("mcc", sk.matthews_corrcoef), ("acc", sk.accuracy_score)]
)
def test_the_threshold_is_the_best_by_brute_force(goal, score):
    _, labels, scores = drawn(4)
    chosen = Curve.of_histogram(histogram(scores, labels)).best_threshold(goal)
    assert score(labels, scores >= chosen) == approx(max(score(labels, scores >= t) for t in [*np.unique(scores), 2]))


def test_the_threshold_keeps_to_a_false_positive_budget():
    _, labels, scores = drawn(1)
    chosen = Curve.of_histogram(histogram(scores, labels)).best_threshold("fpr", 0.05)
    fpr, tpr, _ = sk.roc_curve(labels, scores)
    assert (scores[~labels] >= chosen).mean() <= 0.05
    assert (scores[labels] >= chosen).mean() == approx(tpr[fpr <= 0.05].max(), abs=0.01)


def test_a_clean_gap_puts_the_threshold_in_its_middle():
    curve = Curve.of_histogram(histogram(np.array([0.0, 0.1, 0.9, 1.0]), np.array([0, 0, 1, 1])))
    assert curve.best_threshold("mcc") == approx(0.5, abs=1e-3)


def test_what_is_undefined_is_none():
    curve = Curve.of_scores(np.array([0.1, 0.2]), np.array([False, False]))
    found = figures(Outcome(curve.confusion(0.5), curve))
    assert {name for name, value in found.items() if value is not None} == {"acc"}
    empty = Curve.of_scores(np.empty(0), np.empty(0, bool))
    assert set(figures(Outcome(empty.confusion(0.5), empty)).values()) == {None}


def test_vd_s_at_its_ends():
    labels = np.arange(400) < 100
    assert Curve.of_scores(labels * 0.5, labels).miss_rate(0.005) == 0
    assert Curve.of_scores(np.full(400, 0.3), labels).miss_rate(0.005) == 1


def test_spread_worked_values():
    found = spread("acc", [*range(10, 0, -1), None], [10, *[1] * 9, 99])
    expected = {"clients": 10, "mean": 5.5, "weighted_mean": 145 / 19, "std": 2.872281, "worst": 1}
    assert found == approx(expected | {"bottom_decile": 2, "top_decile": 10})
    assert spread("vd_s", [0.2, 0.9], [1, 1])["worst"] == 0.9
    assert spread("acc", [None], [0])["mean"] is None


def test_pairs_and_cwes():
    pairs = ["a", "a", "b", "b", "c", "c", "d", "d", "e", "e", "half", "", ""]
    truth = np.array([1, 0, 0, 1, 1, 0, 1, 0, 1, 0, 1, 1, 0], bool)
    flags = np.array([1, 0, 0, 1, 1, 1, 0, 0, 0, 1, 1, 1, 0], bool)
    expected = {"count": 5, "correct": 0.4, "both_vulnerable": 0.2, "both_safe": 0.2, "reversed": 0.2}
    assert pair_outcomes(pairs, truth, flags) == expected
    assert pair_outcomes([""] * 2, truth[:2], flags[:2]) is None
    assert detection_by_cwe(["CWE-1", "CWE-2", "CWE-2"], np.array([0, 1, 0])) == {
        "CWE-2": {"count": 2, "detected": 1, "rate": 0.5},
        "CWE-1": {"count": 1, "detected": 0, "rate": 0.0},
    }
