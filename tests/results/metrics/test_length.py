import itertools

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fedvul.data.samples import Sample, Samples
from fedvul.results.metrics.length import (
    MEASURES,
    Difference,
    Rows,
    compare,
    deciding_measure,
    length_figures,
    measure,
    resampling_units,
)


def rows_of(flawed, tokens, **columns):
    unknown = dict.fromkeys(("pair", "commit", "project"), [-1] * len(flawed))
    columns = {"tokens": tokens, "lines": tokens} | unknown | columns
    return Rows(np.array(flawed, bool), **{name: np.array(values, int) for name, values in columns.items()})


def mined(seed, pairs=30, untouched=150, **columns):
    """Returns flaws, their fixes and untouched functions, in that order, with scores that often tie."""
    rng = np.random.default_rng(seed)
    before = rng.integers(20, 90, pairs)
    tokens = [*before, *before + rng.integers(-3, 6, pairs), *rng.integers(5, 70, untouched)]
    pair = [*range(pairs), *range(pairs), *[-1] * untouched]
    return rows_of(np.arange(len(pair)) < pairs, tokens, pair=pair, **columns), rng.integers(1, 9, len(pair)) / 10


def wins(score, rivals):
    return np.mean([1 if score > rival else 0.5 if score == rival else 0 for rival in rivals])


@pytest.mark.parametrize("seed", range(8))
def test_the_aucs_match_scikit_learn_and_brute_force(seed):
    rows, scores = mined(seed, untouched=2**seed + seed % 2)
    kept = rows.flawed | (rows.pair < 0)
    assert measure("roc_auc", rows, scores) == pytest.approx(roc_auc_score(rows.flawed, scores))
    assert measure("untouched_auc", rows, scores) == pytest.approx(roc_auc_score(rows.flawed[kept], scores[kept]))
    shares = [
        wins(scores[flaw], rivals)
        for flaw, length in enumerate(rows.tokens[:30])
        if len(rivals := scores[60:][10 * abs(rows.tokens[60:] - length) <= length])
    ]
    assert measure("matched_auc", rows, scores) == (pytest.approx(np.mean(shares)) if shares else None)


def test_a_match_includes_both_ends_of_ten_percent():
    rows = rows_of([1, 0, 0, 0, 0, 0], [100, 89, 90, 100, 110, 111])
    assert measure("matched_auc", rows, [0.5, 0.9, 0.1, 0.5, 0.2, 0.9]) == pytest.approx(2.5 / 3)


def test_pair_order_gives_neither_longer_nor_shorter_any_credit():
    # Three fixes lengthen, one shortens, one keeps the length, and one has lost its flaw.
    rows = rows_of([1] * 5 + [0] * 6, [10] * 5 + [12, 12, 12, 8, 10, 9], pair=[*range(5), *range(6)])
    assert measure("pair_order", rows, [0.5] * 5 + [0.1, 0.5, 0.9, 0.1, 0.9, 0.9]) == (1.5 / 3 + 1) / 2
    assert measure("pair_order", rows, rows.tokens) == measure("pair_order", rows, -rows.tokens) == 0.5
    assert measure("pair_order", rows.take(rows.tokens >= 10), np.arange(9)) is None


def test_recall_reads_whole_functions_by_probability_per_line_and_skips_fixes():
    # The budget is 20 of 100 lines. It covers the first two functions, and a part of the third.
    rows = rows_of([1, 0, 1, 1, 0, 0], [5, 10, 10, 50, 25, 1], pair=[0, -1, -1, -1, -1, 0])
    assert measure("recall_at_20_lines", rows, [0.5, 0.8, 0.7, 0.99, 0.1, 0.9]) == pytest.approx(1 / 3)
    assert measure("recall_at_20_lines", rows, [0.5, 0.1, 0.7, 0.99, 0.1, 0.9]) == pytest.approx(2 / 3)


def test_recall_among_ties_is_the_mean_over_every_order():
    flawed = [1, 1, 0, 0, 0]
    found = [sum(order[:2]) / 3 for order in itertools.permutations(flawed)]
    rows = rows_of([*flawed, 1], [4] * 5 + [30])
    assert length_figures(rows)["recall_at_20_lines"] == pytest.approx(np.mean(found))


@pytest.mark.parametrize("name", MEASURES)
def test_row_order_changes_nothing_and_weights_are_copies(name):
    rows, scores = mined(0)
    order = np.random.default_rng(0).permutation(len(rows))
    assert measure(name, rows.take(order), scores[order]) == pytest.approx(measure(name, rows, scores))
    weights = np.random.default_rng(1).integers(0, 3, len(rows))
    weights[30:60] = weights[:30]
    copies = rows.take(index := np.repeat(np.arange(len(rows)), weights))
    copies.pair[copies.pair >= 0] = np.tile(np.arange(weights[:30].sum()), 2)
    assert MEASURES[name](rows, scores)(weights) == pytest.approx(measure(name, copies, scores[index]))


def test_what_a_table_lacks_is_undefined_and_decides_the_measure():
    rows, _ = mined(0)
    pairs_only, no_pairs = rows.take(slice(60)), rows.take(~rows.fixed)
    undefined = [
        {name for name, value in length_figures(own).items() if value is None}
        for own in (rows, pairs_only, no_pairs, rows.take(slice(0)))
    ]
    assert undefined == [set(), {"untouched_auc", "matched_auc", "recall_at_20_lines"}, {"pair_order"}, set(MEASURES)]
    assert list(map(deciding_measure, (rows, pairs_only, no_pairs))) == ["untouched_auc", "pair_order", "roc_auc"]


def test_rows_count_tokens_without_comments():
    rows = Rows.of(Samples.of([Sample("int f() { /* a b */\n  return a->b;\n}\n", 1, pair="p"), Sample("x", 0)]))
    assert (rows.tokens.tolist(), rows.lines.tolist(), rows.untouched.tolist()) == ([11, 1], [3, 1], [False, True])
    assert len(Rows.of(Samples.of([]))) == 0


@pytest.mark.parametrize(
    ("projects", "commits", "unit", "count"), [(10, 15, "projects", 10), (9, 15, "commits", 15), (1, 1, "commits", 1)]
)
def test_the_widest_unit_with_enough_members_is_resampled(projects, commits, unit, count):
    place = np.arange(210) % 30
    rows, _ = mined(0, project=place % projects, commit=place % commits)
    found, groups = resampling_units(rows)
    assert (found, len(set(groups))) == (unit, count)
    assert (groups[:30] == groups[30:60]).all()


@pytest.mark.parametrize(
    ("commits", "unit", "verdict"), [(0, "pairs", "better"), (9, "commits", "cannot tell"), (10, "commits", "better")]
)
def test_a_verdict_needs_ten_commits_where_they_are_known(commits, unit, verdict):
    rows, _ = mined(0, commit=np.arange(210) % 30 % commits if commits else [-1] * 210)
    found = compare("untouched_auc", rows, rows.flawed, rows.tokens)
    assert (found.resampled, found.verdict) == (unit, verdict)


def test_the_interval_of_independent_rows_matches_delong():
    rng = np.random.default_rng(0)
    flawed = np.arange(500) < 150
    first = flawed + rng.normal(size=500)
    second = first + rng.normal(size=500)
    gains = np.subtract(*(scores[:150, None] > scores[150:] for scores in (first, second)), dtype=float)
    error = np.sqrt(gains.mean(axis=1).var(ddof=1) / 150 + gains.mean(axis=0).var(ddof=1) / 350)
    found = compare("roc_auc", rows_of(flawed, [9] * 500), first, second)
    assert (found.resampled, found.verdict) == ("rows", "better")
    assert (found.low, found.high) == pytest.approx(gains.mean() + np.array([-1.96, 1.96]) * error, abs=0.2 * error)


def test_copies_within_a_project_do_not_narrow_the_interval():
    rows, scores = mined(0, pairs=20, untouched=60, project=np.arange(100) % 20)
    copies = np.tile(np.arange(100), 5)
    once = compare("matched_auc", rows, scores, rows.tokens)
    assert once.low is not None
    assert compare("matched_auc", rows.take(copies), scores[copies], rows.tokens[copies]) == pytest.approx(once)


def test_too_few_rows_get_figures_but_no_interval():
    rows, _ = mined(0, pairs=9)
    found = compare("untouched_auc", rows, rows.flawed, rows.tokens)
    assert (found.first, found.low, found.verdict) == (1, None, "cannot tell")


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(0.01, 0.5, "better"), (-0.5, -0.01, "worse"), (-0.04, 0.06, "level"), (-0.02, 0.2, "cannot tell")],
)
def test_the_verdict_follows_the_interval(low, high, verdict):
    assert Difference(0.5, 0.5, low, high).verdict == verdict
