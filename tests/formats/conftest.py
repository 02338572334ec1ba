import shutil
from pathlib import Path

import pytest

V1 = Path(__file__).with_name("v1")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Copies a part of `v1/` into the working folder, beside the data, and returns its path from there."""
    monkeypatch.chdir(tmp_path)

    def copy(name):
        (shutil.copytree if (V1 / name).is_dir() else shutil.copy)(V1 / name, tmp_path / name)
        return Path(name)

    copy("functions.jsonl")
    return copy
