import os
import time

from fedvul.data.features import cached_features
from fedvul.data.loading import read_samples
from fedvul.data.representations import Raw
from fedvul.data.settings import DataSettings
from fedvul.models.hashing import HashedNgrams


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
