import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fedvul.results.against_length import AgainstLength
from fedvul.results.metrics.curves import histogram
from fedvul.results.metrics.length import measure
from fedvul.results.metrics.length_bands import Banded, count_bands, covers
from fedvul.results.metrics.verdicts import against_length, mean_verdict
from tests.results.metrics.test_length import rows_of


def site(seed, skill, size=1500):
    """Flaws are longer, and each has a fix. Scores follow length, with a shift that is the site's own."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(3, size, p=[0.8, 0.1, 0.1])
    length = rng.normal(4.5 + 0.8 * (kind > 0), 0.9)
    scores = 1 / (1 + np.exp(5 - length - skill * (kind > 0) - rng.normal(seed % 3 / 2, 0.3, size)))
    return rows_of(kind == 1, np.exp(length), pair=np.where(kind > 0, np.arange(size), -1)), scores


def banded(rows, scores):
    return Banded.of(count_bands(rows, scores), histogram(scores, rows.flawed))


@pytest.mark.parametrize(("skill", "verdict"), [(1, "better"), (-0.5, "worse")])
def test_bands_give_nearly_the_figures_of_the_pooled_rows(skill, verdict):
    sites = [site(seed, skill) for seed in range(3)]
    flawed, tokens, pair = (
        np.concatenate([vars(rows)[name] for rows, _ in sites]) for name in ("flawed", "tokens", "pair")
    )
    scores, kept = np.concatenate([scores for _, scores in sites]), flawed | (pair < 0)
    whole = Banded.joined([banded(*own) for own in sites])
    found = whole.verdict()
    assert found.model == pytest.approx(roc_auc_score(flawed[kept], scores[kept]), abs=0.01)
    assert found.length == pytest.approx(roc_auc_score(flawed[kept], tokens[kept]), abs=0.01)
    assert whole.length_figures()["roc_auc"] == pytest.approx(roc_auc_score(flawed, tokens), abs=0.01)
    exact = measure("matched_auc", rows_of(flawed, tokens, pair=pair), scores)
    assert whole.figures()["matched_auc"] == pytest.approx(exact, abs=0.03)
    assert (found.verdict, found.sites, found.resampled) == (verdict, 3, "rows")


def test_many_sites_are_resampled_whole():
    assert Banded.joined([banded(*site(seed, 1, 100)) for seed in range(10)]).verdict().resampled == "sites"


def test_a_huge_count_takes_little_memory():
    rows, scores = site(0, 1)
    counts, fine = count_bands(rows, scores), histogram(scores, rows.flawed)
    assert covers(counts, fine) and not covers(counts[[1, 0, 2]], fine)
    huge = Banded.of(counts * 600_000, fine * 600_000)
    assert huge.figures() == pytest.approx(banded(rows, scores).figures(), abs=0.01)


def test_preferring_short_functions_does_not_beat_length():
    rows, _ = site(0, 0)
    rows = rows_of(rows.flawed, 10_000 - rows.tokens)
    found = against_length(rows, -rows.tokens)
    assert (found.verdict, found.shortest_first) == ("level", True)
    assert found.length == pytest.approx(roc_auc_score(rows.flawed, -rows.tokens))


def test_models_on_the_same_rows_do_not_narrow_each_others_interval():
    one = AgainstLength(verdict="level", measure="roc_auc", model=0.72, length=0.7, low=-0.01, high=0.05)
    other = AgainstLength(verdict="better", measure="roc_auc", model=0.74, length=0.7, low=0.005, high=0.075)
    mean = mean_verdict([one, other])
    assert (mean.model, mean.low, mean.high) == pytest.approx((0.73, -0.0025, 0.0625))
    assert (mean.verdict, mean.models) == ("level", 2)
    assert mean_verdict([one, None]) is mean_verdict([one, other.model_copy(update={"measure": "pair_order"})]) is None
