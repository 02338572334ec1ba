"""A site's answer follows its stated rule."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fedvul.results.metrics.length import Rows
from fedvul.results.metrics.rankings import compare_rankings


def answer(size, **skills):
    """Each model sees the label through noise, and length does not see it at all."""
    rng, flawed, unknown = np.random.default_rng(0), np.arange(size) % 2 == 0, np.full(size, -1)
    tokens = rng.integers(10, 200, size)
    scores = {name: skill * flawed + rng.normal(size=size) for name, skill in skills.items()}
    found = compare_rankings(Rows(flawed, tokens, tokens, unknown, unknown, unknown), scores)
    for name, own in scores.items():
        assert found.rankings[name].value == pytest.approx(roc_auc_score(flawed, own))
        found.rankings[name].folder = name
    return found


@pytest.mark.parametrize(
    ("size", "skills", "headline", "recommended"),
    [
        (600, {"federated": 2, "alone": 0.5}, "Joining paid", "federated"),
        (600, {"federated": 0.5, "alone": 2, "previous": 3}, "Joining did not pay", "previous"),
        (600, {"federated": 2, "alone": 2.1}, "no clear difference", "federated"),
        (12, {"federated": 0, "alone": 9}, "too few test rows", "federated"),
    ],
)
def test_another_model_is_recommended_only_if_it_is_clearly_better(size, skills, headline, recommended):
    found = answer(size, **skills)
    assert headline in found.headline() and found.recommended == recommended


def test_a_models_own_interval_is_hanley_and_mcneils_near_one_half():
    low, high = answer(600, federated=0).rankings["federated"].interval
    assert (high - low) / 2 == pytest.approx(1.96 * (601 / (12 * 300 * 300)) ** 0.5, rel=0.1)


def test_a_scan_with_another_model_keeps_the_federations_fixes():
    found = answer(600, federated=0, alone=2)
    found.signatures_gained = 3
    assert found.command(Path("site")) == "fedvul scan PATH --model site/alone --fixes site/federated/fixes.safetensors"


def test_a_site_records_that_length_ran_shortest_first():
    flawed, unknown = np.arange(40) < 20, np.full(40, -1)
    tokens = np.where(flawed, 10, 50)
    found = compare_rankings(Rows(flawed, tokens, tokens, unknown, unknown, unknown), {"federated": np.zeros(40)})
    assert found.shortest_first and found.rankings["length"].value == 1
    assert "function length (shortest first)" in " ".join(found.standings())
