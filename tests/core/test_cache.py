import os
import random
import sqlite3
import time
import uuid
from contextlib import closing

import pytest

import fedvul
from fedvul.core.cache import CachedValues, cache_entry, cached, prune


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDVUL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


class Maker:
    def __init__(self):
        self.made = []

    def __call__(self, key, size=1000, version=""):
        def write(file):
            self.made.append(key)
            file.write(key.encode() * size)

        assert cached("kind", key, write, version) == key.encode() * size


def wait(root, days):
    for path in root.glob("*/*"):
        os.utime(path, (time.time(), path.stat().st_mtime - days * 86_400))


def test_an_entry_is_made_once_and_replaced_by_another_version(root):
    get = Maker()
    for version in (1, 1, 2, 2):
        get("a", version=version)
    assert get.made == ["a", "a"]
    assert len(list(root.glob("*/*"))) == 1


@pytest.mark.parametrize(
    "damage",
    [lambda old: old[:500] + b"b" + old[501:], lambda old: old[:-1], lambda old: old[1:], lambda old: b""],
    ids=["one byte", "cut short", "shifted", "empty"],
)
def test_a_damaged_entry_is_made_again(root, damage):
    get = Maker()
    get("a")
    (path,) = root.glob("*/*")
    path.write_bytes(damage(path.read_bytes()))
    get("a")
    get("a")
    assert get.made == ["a", "a"]


@pytest.mark.parametrize("kind", ["samples", "features"])
def test_zeros_inside_a_cached_table_change_no_model(root, tmp_path, small_run, caplog, kind):
    rows = [f'"int f{n}(char *s) {{ return {"strcpy" if n % 2 else "puts"}(s) + {n}; }}",{n % 2}' for n in range(400)]
    (tmp_path / "rows.csv").write_text("\n".join(["code,label", *rows]))
    keys = {"data.type": "auto", "data.root": tmp_path / "rows.csv", "ngram.bits": 10}
    expected = small_run(keys).model_sha256
    (path,) = root.glob(f"{kind}/*")
    content = path.read_bytes()
    third = len(content) // 3
    path.write_bytes(content[:third] + bytes(third) + content[2 * third :])
    assert small_run(keys).model_sha256 == expected
    assert f"{path} was damaged" in caplog.text


def test_a_damaged_value_is_computed_again(root):
    asked = []

    def fetch():
        return CachedValues("scan", "any").fetch("n", ["a", "bb"], lambda new: asked.extend(new) or map(len, new))

    assert fetch() == [1, 2]
    with closing(sqlite3.connect(next(root.glob("*/*")))) as database, database:
        database.execute("UPDATE entries SET value = ? WHERE value = ?", (b"7", b"2"))
    assert fetch() == fetch() == [1, 2]
    assert asked == ["bb", "a", "bb"]


def test_the_least_recently_used_entries_make_room(root, monkeypatch):
    monkeypatch.setenv("FEDVUL_CACHE_GB", "3.5e-6")
    get = Maker()
    for key in "abcadacb":  # There is room for three, so d pushes out b, and b pushes out d.
        get(key)
        wait(root, 1)
        assert sum(path.stat().st_size for path in root.glob("*/*")) <= 3500
    assert get.made == list("abcdb")


def test_an_entry_larger_than_the_cache_is_used_and_pushes_nothing_out(root, monkeypatch):
    monkeypatch.setenv("FEDVUL_CACHE_GB", "3.5e-6")
    get = Maker()
    get("a")
    get("b", size=5000)
    assert list(root.glob("*/*")) == [cache_entry("kind", "a")]


def test_a_limit_that_is_no_number_is_refused_by_name(root, monkeypatch):
    monkeypatch.setenv("FEDVUL_CACHE_GB", "10GB")
    with pytest.raises(fedvul.InputError, match="FEDVUL_CACHE_GB must be a number at least 0, not '10GB'"):
        Maker()("a")


def test_entries_that_go_unused_for_a_month_are_deleted(root):
    get = Maker()
    get("a")
    get("b")
    wait(root, 20)
    get("a")
    wait(root, 20)
    prune()
    assert list(root.glob("*/*")) == [cache_entry("kind", "a")]


def test_other_programs_files_are_kept_however_old_or_large(root, monkeypatch):
    monkeypatch.setenv("FEDVUL_CACHE_GB", "0")
    names = [f"{uuid.uuid4()}.sqlite", f"{uuid.uuid4().hex}.sqlite", f"{'0' * 64}.arrow/part-0", "fedvul-notes.txt"]
    for path in (others := [root / "scan" / name for name in names]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("theirs")
    wait(root, 1000)
    prune()
    assert all(path.exists() for path in others)


def test_work_goes_on_when_the_cache_is_out_of_reach(small_run, tmp_path, monkeypatch, caplog):
    expected = small_run().model_sha256
    monkeypatch.setenv("FEDVUL_CACHE", str(tmp_path / ("x" * 300)))  # as without permission, but for root too
    assert small_run().model_sha256 == expected
    assert CachedValues("scan", "any").fetch("length", ["abc"], lambda texts: map(len, texts)) == [3]
    assert caplog.text.count("Set FEDVUL_CACHE to a writable folder") == 1


def test_any_damage_to_a_file_of_values_is_survived(root):
    items, rng = [f"item {number}" for number in range(200)], random.Random(0)

    def fetch(compute=lambda new: map(len, new)):
        return CachedValues("scan", "any").fetch("n", items, compute)

    expected, path = fetch(), next(root.glob("*/*"))
    whole = path.read_bytes()
    for _ in range(150):
        start = rng.choice([rng.randrange(110), rng.randrange(3950, 4096), rng.randrange(len(whole))])
        path.write_bytes(whole[:start] + (noise := rng.randbytes(rng.randint(1, 8))) + whole[start + len(noise) :])
        assert fetch() == expected


def test_a_writers_own_failure_is_not_blamed_on_the_cache(root, caplog):
    with pytest.raises(fedvul.RunError, match=r"Cannot make the kind: .*absent"):
        cached("kind", "a", lambda file: (root / "absent").read_bytes())
    assert "FEDVUL_CACHE" not in caplog.text
