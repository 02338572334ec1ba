from pathlib import Path

import pytest
import yaml

from fedvul.study.grids.runner import Options, StudyRunner
from tests.conftest import SMALL_RUN

BASE = SMALL_RUN | {"ngram.bits": 8, "federate.total_round_num": 2}


def write_study(folder, **tree):
    path = Path(folder, "trial.yaml")
    path.write_text(yaml.safe_dump({"base": BASE, "seeds": [0, 1]} | tree, sort_keys=False))
    return path


@pytest.fixture
def campaign(tmp_path, monkeypatch):
    """A study of a hundred synthetic functions, with the given keys in its file."""
    monkeypatch.chdir(tmp_path)

    def build(overrides=None, options=(), **tree):
        return StudyRunner(write_study(tmp_path, **tree), overrides, Options(**{"estimate": False} | dict(options)))

    return build
