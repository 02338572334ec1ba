from dataclasses import dataclass, field

import pytest
import torch

import fedvul
from fedvul.handlers.method import check_composition
from tests.handlers.quadratic import federate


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


@pytest.mark.parametrize(
    ("slip", "remedy"),
    [
        (lambda: fedvul.on("StepGlobal"), "takes the class of an event"),
        (lambda: fedvul.register_method(Sound), "under a name"),
        (lambda: fedvul.register_method("baseless")(type("Baseless", (), {})), "must subclass"),
        (lambda: fedvul.server_state({}), "lambda: {}"),
    ],
)
def test_a_misused_decorator_or_field_says_how_it_is_written(slip, remedy):
    with pytest.raises(fedvul.InputError, match=remedy):
        slip()


@pytest.mark.parametrize(
    "step",
    [
        lambda model: None,
        lambda model: {name: tensor.add_(1) for name, tensor in model.items()},
        lambda model: model.update(x=model["x"] + 1) or model,
    ],
)
def test_a_step_must_give_a_new_model(step):
    class Careless(fedvul.Method):
        name = "careless"

        @fedvul.on(fedvul.events.StepGlobal)
        def move(self, event):
            return step(event.server.model)

    with pytest.raises(fedvul.RunError, match="StepGlobal must return a dict of tensors"):
        federate([1.0], plugins=[Careless])


def test_a_step_may_run_in_inference_mode():
    class Doubling(fedvul.Method):
        name = "doubling"

        @fedvul.on(fedvul.events.StepGlobal)
        @torch.inference_mode()
        def move(self, event):
            return {name: tensor + 2 * event.delta[name] for name, tensor in event.server.model.items()}

    assert federate([4.0], {"federate.total_round_num": 2}, plugins=[Doubling]).x == [4.0, 4.0]
