from functools import cache

import numpy as np
import pytest

from fedvul.core.errors import InputError
from fedvul.data.partitions import make_splitter, partition
from fedvul.data.samples import SPLITS, Sample, Samples
from fedvul.data.settings import DataSettings


@cache
def corpus(count=3000, vulnerable=0.3):
    rng = np.random.default_rng(0)
    return Samples.of(
        Sample(
            code=f"int f{n}();",
            label=int(rng.random() < vulnerable),
            cwes=(f"CWE-{rng.integers(1, 13)}",) if n % 7 else (),
            project=f"project{rng.geometric(0.1)}",
            split=(split := str(rng.choice(SPLITS, p=[0.8, 0.1, 0.1]))),
            file=f"site{n % 3}/{split}.csv",
            client=["red", "blue"][n % 2],
        )
        for n in range(count)
    )


def deal(splitter, client_num, samples=None, seed=0, **options):
    samples = samples or corpus()
    shares = partition(samples, DataSettings(splitter=splitter, splitter_args=options), client_num, seed)
    for split in SPLITS:
        parts = [getattr(share, split) for share in shares]
        assert all((np.diff(part) > 0).all() for part in parts)
        assert sorted(np.concatenate(parts)) == np.flatnonzero(samples.column("split") == split).tolist()
    assert all(len(share.train) for share in shares)
    assert len({share.name for share in shares}) == len(shares) == (client_num or len(shares))
    return shares


def values(share, column, samples=None):
    return (samples or corpus()).column(column)[np.concatenate([share.train, share.val, share.test])]


@pytest.mark.parametrize("seed", range(30))
def test_any_partition_ends_and_places_each_row_once(seed):
    rng = np.random.default_rng(seed)
    samples = corpus(700, 0.01)
    alpha, client_num = 10 ** rng.uniform(-2, 3), int(rng.choice([2, 500, rng.integers(2, 500)]))
    deal("iid", client_num, samples, seed)
    deal("quantity", client_num, samples, seed, alpha=alpha)
    deal("lda", client_num, samples, seed, alpha=alpha)
    deal("lda", client_num, samples, seed, alpha=alpha, by="cwe")
    deal("project", int(rng.integers(0, 20)), samples, seed)
    deal("category", int(rng.integers(0, 12)), seed=seed)


def test_the_extremes_end_too(caplog):
    assert {len(share.train) for share in deal("lda", len(corpus(50).rows_of("train")), corpus(50), alpha=1e-300)} == {
        1
    }
    assert "drew no training row" in caplog.text
    assert len(deal("lda", 1)) == 1


def test_iid_is_even_and_follows_the_seed():
    shares, labels = deal("iid", 0), corpus().column("label")
    assert len(shares) == 10
    assert np.ptp([len(share.train) for share in shares]) <= 1
    assert np.ptp([labels[share.train].sum() for share in shares]) <= 1
    assert shares[0].train.tolist() == deal("iid", 0)[0].train.tolist() != deal("iid", 0, seed=1)[0].train.tolist()


@pytest.mark.parametrize("splitter", ["iid", "quantity"])
def test_a_fix_goes_where_its_flaw_goes(splitter):
    samples = Samples.of(Sample(f"f{n}", n % 2, pair=str(n // 2), split=SPLITS[n // 200]) for n in range(600))
    for share in deal(splitter, 4, samples, **({"alpha": 5} if splitter == "quantity" else {})):
        assert set(np.unique(values(share, "pair", samples), return_counts=True)[1]) == {2}


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_label_shares_have_the_variance_of_a_dirichlet_distribution(alpha):
    labels = corpus().column("label")
    runs = [partition(corpus(), DataSettings(splitter="lda", splitter_args={"alpha": alpha}), 5, s) for s in range(100)]
    shares = np.array([[labels[share.train].sum(), labels[share.test].sum()] for run in runs for share in run])
    shares = shares / shares[:5].sum(axis=0)
    assert shares[:, 0].var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.2)
    assert np.abs(shares[:, 0] - shares[:, 1]).max() < 0.02  # tested on what it trains on


def test_quantity_skews_sizes_and_not_labels():
    shares = deal("quantity", 5, alpha=2)
    assert max(len(share.train) for share in shares) > 1.5 * min(len(share.train) for share in shares)
    assert np.ptp([values(share, "label").mean() for share in shares]) < 0.03


def test_projects_are_never_divided_and_clients_are_balanced():
    shares = deal("project", 4)
    assert sum(len(set(values(share, "project"))) for share in shares) == len(set(corpus().column("project")))
    assert np.ptp([len(share.train) for share in shares]) < 10


def test_natural_groups_name_their_clients():
    assert [(share.name, set(values(share, "client"))) for share in deal("column", 0)] == [
        ("blue", {"blue"}),
        ("red", {"red"}),
    ]
    shares = deal("file", 0)
    assert [share.name for share in shares] == ["site0", "site1", "site2"]
    assert set(values(shares[1], "file")) == {f"site1/{split}.csv" for split in SPLITS}


def test_teams_named_like_splits_are_separate_clients():
    rows = [Sample("int f();", 0, split="train", file=name) for name in ("dev-team.csv", "test-team.csv")]
    shares = partition(Samples.of(rows), DataSettings(splitter="file"), 0, 0)
    assert [share.name for share in shares] == ["dev-team", "test-team"]


def test_categories_are_disjoint_and_everyone_has_safe_rows():
    shares = deal("category", 4)
    held = [{cwes[0] for cwes in values(share, "cwes")[values(share, "label") == 1] if len(cwes)} for share in shares]
    assert sorted(map(len, held)) == [3] * 4 and len(set().union(*held)) == 12
    assert all(0.2 < values(share, "label").mean() < 0.4 for share in shares)


@pytest.mark.parametrize(
    ("splitter", "options", "message"),
    [
        ("ldaa", {}, "Did you mean 'lda'"),
        ("lda", {"alfa": 1}, "Did you mean 'alpha'"),
        ("iid", {"alpha": 1}, "no option 'alpha'"),
        ("column", {"by": "team"}, "{client: team}"),
        *(
            ("lda", {"alpha": value}, "alpha must be a number above 0")
            for value in (0, -1, "x", True, None, float("nan"))
        ),
    ],
)
def test_bad_options_are_refused_without_data(splitter, options, message):
    with pytest.raises(InputError, match=message):
        make_splitter(DataSettings(splitter=splitter, splitter_args=options))


def test_options_may_arrive_as_text():
    assert make_splitter(DataSettings(splitter="LDA", splitter_args={"alpha": "1e-2"})).alpha == 0.01


@pytest.mark.parametrize(
    ("splitter", "client_num", "options", "message"),
    [("iid", 2999, {}, "training samples"), ("file", 4, {}, "3 or fewer"), ("column", 2, {"by": "commit"}, "has none")],
)
def test_impossible_partitions_are_refused(splitter, client_num, options, message):
    with pytest.raises(InputError, match=message):
        deal(splitter, client_num, **options)
