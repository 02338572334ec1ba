import json

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from fedvul.results.metrics.intervals import auc_margin
from fedvul.results.report.runs import Run
from fedvul.results.wording import duration, scaled


@pytest.mark.parametrize(("positives", "negatives", "shift"), [(200, 200, 0), (200, 200, 1.5), (40, 400, 0.7)])
def test_the_interval_of_a_roc_auc_covers_repeated_draws(positives, negatives, shift):
    rng = np.random.default_rng(0)
    flawed, safe = rng.normal(shift, size=(1000, positives)), rng.normal(size=(1000, negatives))
    aucs = mannwhitneyu(flawed, safe, axis=1).statistic / (positives * negatives)
    covered = np.abs(aucs - aucs.mean()) <= auc_margin(aucs, positives, negatives)
    assert 0.93 <= covered.mean() <= 0.985


def test_a_perfect_score_on_a_few_examples_may_be_luck():
    # Guessing puts both vulnerable functions above both safe ones one time in six.
    assert 1 - auc_margin(1.0, 2, 2) < 0.5 < 1 - auc_margin(1.0, 20, 20) < 0.95


def test_a_run_has_converged_once_it_is_within_a_hundredth_of_its_best(tmp_path):
    rounds = [(2, 0.5, 9.0), (4, 0.79, 2.1), (6, 0.795, None), (8, 0.8, 2.01), (10, 0.7, 2.0)]
    lines = [{"round": at, "val_acc": acc, "val_rmse": rmse} for at, acc, rmse in rounds]
    (tmp_path / "metrics.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert [Run(tmp_path).convergence(name) for name in ("acc", "rmse", "f1")] == [6, 8, None]


def test_quantities_read_well_at_their_edges():
    assert [scaled(size, "B") for size in (0, 999, 999_600, 1_048_580)] == ["0 B", "999 B", "1 MB", "1.05 MB"]
    assert [duration(seconds) for seconds in (0.034, 90, 600, 9000)] == ["0.03 s", "90.0 s", "10.0 min", "2.5 h"]
