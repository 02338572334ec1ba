"""Stored numbers came from one CPU, and the last bits of a float differ on another."""

import json
from pathlib import Path

import pytest

from tests.released.surface import tree

#: What depends on the machine, the moment or the release.
_INCIDENTAL = {"versions", "fedvul", "train_samples_per_s", "train_seconds", "model_sha256", "weights_sha256"}


def close(numbers):
    return pytest.approx(numbers, rel=1e-5, abs=1e-5)


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def assert_keeps(new, old, where="the file"):
    """Checks that every entry of `old` is in `new` with the same value. `new` may have more."""
    if isinstance(old, dict):
        for key in old.keys() - _INCIDENTAL:
            assert key in new, f"{where} has no {key}"
            assert_keeps(new[key], old[key], f"{where}, {key}")
        assert old.keys() <= new.keys(), where
    elif isinstance(old, list):
        assert len(new) == len(old), where
        for number, pair in enumerate(zip(new, old, strict=True)):
            assert_keeps(*pair, f"{where}, {number}")
    else:
        assert new == (close(old) if isinstance(old, float) else old), where


def course(result):
    """The losses of each round, which a lost or misread part of the state would change."""
    losses = {key: [line.get(key) for line in result.history] for key in ("train_avg_loss", "val_avg_loss")}
    return losses | {"best_round": result.best_round}


def state_names(run):
    """The name of each part of the state in a checkpoint, such as `server plugins fedavgm momentum`."""
    names = set()
    for file in run.glob("checkpoint/*.safetensors"):
        side, state = file.name.partition("-")[0], _as_dicts(tree(file.read_bytes()))
        names |= {f"{side} own {name}" for name in state.get("own", ())}
        names |= {f"{side} plugins {plugin} {name}" for plugin, own in state.get("plugins", {}).items() for name in own}
    return names


def _as_dicts(text):
    def unfold(entry):
        return {str(key): value for key, value in entry["dict"]} if entry.keys() == {"dict"} else entry

    return json.loads(text, object_hook=unfold)
