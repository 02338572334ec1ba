import json
import random
from collections import Counter, defaultdict
from dataclasses import dataclass

import pytest

from fedvul.core.errors import InputError
from fedvul.data.loading import load_samples
from fedvul.data.readers import Reader
from fedvul.data.samples import Sample
from fedvul.data.settings import DataSettings


@dataclass
class Given(Reader):
    rows: tuple = ()
    name = "given"
    generates = True

    def read(self, source):
        return iter(self.rows)


def load(rows, seed=0, **settings):
    return load_samples(DataSettings(**settings), seed, Given(rows)).table.to_pylist()


def plain(count, every=10, **columns):
    extras = ({name: make(n) for name, make in columns.items()} for n in range(count))
    return [Sample(f"int f{n}();", int(n % every == 0), **extra) for n, extra in enumerate(extras)]


def sizes(rows):
    return Counter((row["split"], row["label"]) for row in rows)


def sides_of(rows, key):
    sides = defaultdict(set)
    for row in rows:
        sides[key(row)].add(row["split"])
    return sides


def test_a_random_split_is_stratified_and_follows_the_seed():
    rows = load(plain(1000, commit=lambda n: ""), splits=(0.7, 0.1, 0.2))
    shares = {"train": 7, "val": 1, "test": 2}
    assert sizes(rows) == {
        (split, label): share * (10 if label else 90) for split, share in shares.items() for label in (0, 1)
    }
    assert load(plain(100)) == load(plain(100)) != load(plain(100), seed=1)


@pytest.mark.parametrize("seed", range(5))
def test_copies_pairs_commits_and_programs_stay_on_one_side(seed):
    rng = random.Random(seed)

    def sometimes(prefix):
        return f"{prefix}{rng.randrange(150)}" if rng.random() < 0.15 else ""

    texts = [rng.randrange(3000) for _ in range(1000)]
    layouts = ["int f{}(void) {{}}", "int  f{} ( void )\r\n{{ /* note */ }} // end"]
    given = [
        Sample(
            rng.choice(layouts).format(text), n % 4 == 0, (), "", sometimes("c"), sometimes("p"), program=sometimes("g")
        )
        for n, text in enumerate(texts)
    ]
    rows = load([row._replace(label=int(row.label)) for row in given], seed)
    assert len(rows) == 1000
    for key in (
        lambda row: str(texts[int(row["id"])]),
        *(lambda row, c=c: row[c] for c in ("commit", "pair", "program")),
    ):
        assert all(len(sides) == 1 for value, sides in sides_of(rows, key).items() if value)
    assert all(abs(sizes(rows)[split, 1] - 25) <= 3 for split in ("val", "test"))


def test_the_own_split_is_kept_unless_another_is_asked_for(caplog):
    given = plain(100, split=lambda n: ["test", "val", "train", ""][n % 4])
    assert [(row["code"], row["split"]) for row in load(given)] == [(row.code, row.split) for row in given if row.split]
    assert "Leaving out 25 rows" in caplog.text
    assert Counter(row["split"] for row in load(given, split_by="random")) == {"train": 80, "val": 10, "test": 10}


@pytest.mark.parametrize("others", ["train", ""])
def test_a_missing_validation_split_comes_out_of_training(others):
    rows = load(plain(120, split=lambda n: "test" if n < 30 else others))
    assert [int(row["id"]) for row in rows if row["split"] == "test"] == list(range(30))
    assert sum(row["split"] == "val" for row in rows) == 10


def test_a_test_file_alone_is_split_afresh(caplog):
    assert {row["split"] for row in load(plain(50, split=lambda n: "test"))} == {"train", "val", "test"}
    assert "afresh" in caplog.text


def test_by_project_holds_out_whole_projects_and_drops_their_copies():
    given = plain(400, project=lambda n: f"p{n % 23}")
    rows = load([*given, *(Sample("int shared();", 0, project=f"p{n}") for n in range(23))], split_by="project")
    assert all(len(sides) == 1 for sides in sides_of(rows, lambda row: row["project"]).values())
    assert sides_of(rows, lambda row: row["code"])["int shared();"] == {"train"}
    assert len(load(plain(30, project=lambda n: "abbbbbbbbc"[n % 10]), split_by="project")) == 30


def test_by_time_never_trains_on_the_future():
    rows = load(plain(200, time=lambda n: n * 37 % 50), split_by="time")
    times = {split: {row["time"] for row in rows if row["split"] == split} for split in ("train", "val", "test")}
    assert times == {"train": set(range(40)), "val": set(range(40, 45)), "test": set(range(45, 50))}


def test_subsamples_are_stratified_and_nested():
    half, tenth = (load(plain(1000), subsample=share) for share in (0.5, 0.1))
    assert sizes(tenth) == {key: count // 10 for key, count in sizes(load(plain(1000))).items()}
    assert all(row in half for row in tenth)


def test_undersampling_touches_only_safe_training_rows():
    assert sizes(load(plain(1000), undersample=1.5)) == {**sizes(load(plain(1000))), ("train", 0): 120}


def test_the_cap_on_safe_rows_is_exact():
    assert Counter(row["label"] for row in load(plain(1000), max_safe=333)) == {0: 333, 1: 100}


def test_file_names_are_splits_only_beside_a_training_file(tmp_path):
    def write(name, rows):
        (tmp_path / name).write_text(json.dumps([{"code": f"int f{n}();", "label": n % 2} for n in rows]))
        return load_samples(DataSettings(root=str(tmp_path)), 0)

    write("ops.json", range(50))
    assert len(write("dev.json", range(50, 100)).rows_of("val")) == 10
    assert len(write("train.json", range(100, 150)).rows_of("val")) == 50


def test_split_words_may_run_into_set_or_data(tmp_path):
    for name in ("TrainSet", "valdata", "test_dataset", "trainer", "latest"):
        (tmp_path / f"{name}.csv").write_text(f"code,label\nint {name}();,1")
    rows = load_samples(DataSettings(root=str(tmp_path)), 0).table.to_pylist()
    expected = {"TrainSet.csv": "train", "valdata.csv": "val", "test_dataset.csv": "test"}
    assert {row["file"]: row["split"] for row in rows} == expected


def test_a_split_with_one_label_is_reported_with_its_cause(caplog):
    load(plain(100))
    assert not caplog.text
    load(plain(100, commit=lambda n: "snapshot" if n < 95 else ""))
    assert "test split has no vulnerable row, so its figures mean little. 95 rows share one commit" in caplog.text


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (plain(2), {}, "too few"),
        (plain(50, commit=lambda n: "one"), {}, "too few"),
        (plain(50), {"splits": (0.8, 0.2)}, "three positive shares"),
        (plain(50), {"splits": (80, 10, 10)}, "add up to 1"),
        (plain(50), {"split_by": "project"}, "50 rows have no project"),
        (plain(50, project=lambda n: "ab"[n % 2]), {"split_by": "project"}, "needs 3 projects"),
        (plain(50, time=lambda n: n or None), {"split_by": "time"}, "such as id 0"),
        (plain(50, language=lambda n: "rust"), {}, "data.languages"),
    ],
)
def test_impossible_splits_are_refused(rows, settings, message):
    with pytest.raises(InputError, match=message):
        load(rows, **settings)
