"""Pairs stay whole through splits, thinning and partitions when they are asked to."""

import csv
import json
from collections import Counter

import pytest

from fedvul.core.errors import InputError
from fedvul.data.loading import load_samples
from fedvul.data.pairing import partners
from fedvul.data.partitions import SPLITTERS, partition
from fedvul.data.samples import Sample, Samples
from fedvul.data.settings import DataSettings
from tests.data.test_held_out import mined
from tests.data.test_splits import Given, load, plain

ROWS = [
    row._replace(cwes=(f"CWE-{n // 5 % 7}",), file=f"{n % 9}.csv", client=str(n % 8))
    for n, row in enumerate(row for project in "abcdef" for row in mined(project, 20))
]


def halves(pairs):
    """Returns how many rows the pairs have."""
    return set(Counter(filter(None, pairs)).values())


def test_functions_of_one_pair_are_matched_by_name_and_then_by_order():
    given = [(1, "f"), (1, "g"), (1, "old"), (0, "g"), (0, "new"), (0, "f")]
    rows = [Sample("x;", label, pair="fix", name=name) for label, name in given]
    rows += [Sample("x;", 1, pair="alone"), Sample("x;", 0), Sample("x;", 1)]
    assert partners(Samples.of(rows)).tolist() == [5, 3, 4, 1, 2, 0, -1, -1, -1]


@pytest.mark.parametrize("thinning", [{"subsample": 0.3}, {"max_safe": 90}, {"undersample": 1.0}])
def test_thinning_keeps_a_fix_with_its_flawed_function(thinning):
    parted, whole = (load_samples(DataSettings(**thinning), 0, Given(ROWS), asked) for asked in (False, True))
    assert 1 in halves(parted.column("pair")) and halves(whole.column("pair")) == {2}
    assert [*parted.column("id")[parted.column("label") == 1]] == [*whole.column("id")[whole.column("label") == 1]]
    untouched = (whole.column("pair") == "").sum()
    assert untouched == {"subsample": 108, "max_safe": 90, "undersample": 96 + 72}[next(iter(thinning))]


@pytest.mark.parametrize("rule", ["random", "stable", "project", "time"])
def test_every_split_keeps_pairs_whole_even_where_it_leaves_out_copies(rule):
    given = [row._replace(code=ROWS[n // 3].code) if n % 31 == 0 else row for n, row in enumerate(ROWS)]
    samples = load_samples(DataSettings(split_by=rule), 0, Given(given), True)
    assert all(halves(samples.column("pair")[samples.rows_of(split)]) == {2} for split in ("train", "val", "test"))


@pytest.mark.parametrize(
    ("splitter", "options", "clients"),
    [
        *(
            (name, {}, 1 if name == "language" else 4)  # The rows are all in one language.
            for name, kind in SPLITTERS.entries().items()
            if kind.__module__.startswith("fedvul.data.")
        ),
        ("lda", {"by": "cwe"}, 4),
        ("lda", {"alpha": 0.001}, 200),
        ("quantity", {"alpha": 0.001}, 200),
        ("column", {"by": "label"}, 2),
    ],
)
def test_every_splitter_keeps_pairs_whole(splitter, options, clients):
    settings = DataSettings(splitter=splitter, splitter_args=options)
    samples = load_samples(settings, 0, Given(ROWS), True)
    shares, pairs = partition(samples, settings, clients, 0, True), samples.column("pair")
    assert sorted(row for share in shares for row in share.rows) == list(range(len(ROWS)))
    assert all(len(share.train) and halves(pairs[share.rows]) <= {2} for share in shares)


def test_a_training_row_that_holds_its_fix_becomes_a_pair(tmp_path):
    rows = [(f"int f{n}();", f"int f{n}(void);", 1, ("train", "val", "test")[n % 3]) for n in range(6)]
    rows += [("int g();", "int g();", 0, "train"), ("int h();", "int  h();", 1, "train")]
    rows += [("int leaks();", "int f2();", 1, "train")]
    with (tmp_path / "bigvul.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("func_before", "func_after", "vul", "split"), *rows])
    before, after = (load_samples(DataSettings(root=str(tmp_path)), 0, None, asked) for asked in (False, True))
    codes = list(after.codes())
    assert codes == [*before.codes(), "int f0(void);", "int f3(void);"]
    assert partners(after).tolist() == [9, -1, -1, 10, -1, -1, -1, -1, -1, 0, 3]
    assert after.column("label")[9:].tolist() == [0, 0] and len(set(after.column("id"))) == 11


def test_svens_pairs_stay_whole(tmp_path):
    rows = (
        {"func_src_before": f"int f{n}();", "func_src_after": f"int g{n}();", "file_name": "a.c"} for n in range(40)
    )
    (tmp_path / "cwe-125.jsonl").write_text("\n".join(map(json.dumps, rows)))
    samples = load_samples(DataSettings(root=str(tmp_path), subsample=0.5), 0, None, True)
    codes = list(samples.codes())
    assert len(codes) == 40
    assert all({codes[row][4], codes[other][4]} == {*"fg"} for row, other in enumerate(partners(samples)))
    assert all(codes[row][5:] == codes[other][5:] for row, other in enumerate(partners(samples)))


@pytest.mark.parametrize("named_by", ["commit", "cves"])
@pytest.mark.parametrize("thinning", [{}, {"max_safe": 200, "subsample": 0.5}])
def test_only_training_loses_the_pairs_of_large_commits(named_by, thinning):
    large = [row._replace(commit=f"large{n // 10}") for n, row in enumerate(mined("large", 40))]
    given = large + mined("small", 40)
    if named_by == "cves":
        given = [row._replace(commit="", cves=(row.commit,)) for row in given]
    everything, clean = load(given, **thinning), load(given, max_changed_functions=1, **thinning)
    assert [row for row in clean if row["split"] != "train"] == [row for row in everything if row["split"] != "train"]
    kept = {(row["project"], bool(row["pair"])) for row in clean if row["split"] == "train"}
    assert kept == {("large", False), ("small", False), ("small", True)}
    assert load(given, max_changed_functions=2, **thinning) == everything


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (plain(100), "no vulnerable row has a commit"),
        (plain(400, commit=lambda n: str(n // 20)), "leaves no vulnerable training row"),
    ],
)
def test_a_limit_on_commits_that_cannot_work_is_refused(rows, message):
    with pytest.raises(InputError, match=message):
        load(rows, max_changed_functions=1)
