import os
import time
import uuid

from fedvul.data.features import cached_features
from fedvul.data.loading import read_samples
from fedvul.data.representations import Raw
from fedvul.data.settings import DataSettings
from fedvul.models.hashing import HashedNgrams
from fedvul.scan.cache import Cache


def test_entries_that_go_unused_for_a_month_are_deleted(tmp_path, monkeypatch):
    def use(name):
        before = set(tmp_path.glob("*/*"))
        cached_features(read_samples(DataSettings(root=str(tmp_path / name))), Raw(), HashedNgrams(2, 8))
        return set(tmp_path.glob("*/*")) - before

    def wait(days):
        for path in tmp_path.glob("*/*"):
            os.utime(path, (time.time(), path.stat().st_mtime - days * 86_400))

    monkeypatch.setenv("FEDVUL_CACHE", str(tmp_path))
    for name in "ab":
        (tmp_path / name).write_text(f"code,label\n{name}();,1\n")
    wanted, abandoned = use("a"), use("b")
    (own := tmp_path / "samples" / "mine.arrow").touch()
    assert len(wanted) == len(abandoned) == 2
    wait(20)
    assert not use("a") and all(path.exists() for path in abandoned)
    wait(20)
    use("a")
    assert set(tmp_path.glob("*/*")) == {*wanted, own}


def test_other_programs_files_are_kept_however_old(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDVUL_CACHE", str(tmp_path))
    names = [f"{uuid.uuid4()}.sqlite", f"{uuid.uuid4().hex}.sqlite", f"{'0' * 64}.arrow/part-0"]
    for path in (others := [tmp_path / "scan" / name for name in names]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    for path in tmp_path.glob("*/*"):
        os.utime(path, (0, 0))
    Cache("any")
    assert all(path.exists() for path in others)


def test_a_scan_goes_on_when_the_cache_is_out_of_reach(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDVUL_CACHE", str(tmp_path / ("x" * 300)))  # as without permission, but for root too
    assert Cache("any").fetch("length", ["abc"], lambda texts: map(len, texts)) == [3]
