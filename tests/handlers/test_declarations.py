from dataclasses import dataclass, field

import pytest

import fedvul
from fedvul.handlers.method import check_composition


class SetUpLate(fedvul.Method):
    def __init__(self):
        self.memory = {}


class SharedByAll(fedvul.Method):
    memory = []


@dataclass
class TakenForAKey(fedvul.Method):
    memory: dict = field(default_factory=dict)


@dataclass
class Sound(fedvul.Method):
    weights: dict = fedvul.option({}, "By layer.")
    memory: dict = fedvul.client_state(dict)

    defaults = {}

    def __post_init__(self):
        self._cache, self.limit = {}, 3


@pytest.mark.parametrize("kind", [SetUpLate, SharedByAll, TakenForAKey, Sound])
def test_memory_that_would_be_lost_is_pointed_out(kind, caplog):
    check_composition([kind()])
    named = [message.split()[0] for message in caplog.messages]
    assert named == ([] if kind is Sound else [f"{kind.__name__}.memory"])


def test_a_lone_need_is_refused():
    class Lone(fedvul.Method):
        needs = fedvul.Needs.LOCAL_STEPS

    with pytest.raises(fedvul.InputError, match=r"Lone\.needs must be a set"):
        check_composition([Lone()])
