"""What a federated method is, and which methods can run together."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import permutations
from typing import ClassVar

from fedvul.core.errors import InputError
from fedvul.core.events import Handlers
from fedvul.core.registry import Plugin, Registry
from fedvul.trainer.trainer import Trainer


class Needs(Enum):
    SYNCHRONOUS_ROUNDS = "rounds in which every task ends before the next begins"
    INDIVIDUAL_UPDATES = "each client's own update"
    LOCAL_STEPS = "clients that take optimiser steps"
    PLAIN_STEP = "a global model that is just the aggregate"
    STABLE_COORDINATES = "tensors whose entries keep their meaning from round to round"


@dataclass
class Method(Plugin):
    """Event handlers (`@on`) and trainer hooks (`@hook`) that change FedAvg.

    The server has an instance and so has each client. Whatever one remembers from round to round must be in a
    `server_state` or `client_state` field.
    """

    needs: ClassVar[set[Needs]] = set()
    #: What other methods cannot have while this one runs.
    denies: ClassVar[set[Needs]] = set()
    #: A baseline is no federation, so it combines with nothing.
    is_baseline: ClassVar[bool] = False
    #: A companion is never listed in federate.method: a model or a PEFT scheme brings it along.
    is_companion: ClassVar[bool] = False
    #: Whether all clients' data goes to one client.
    pools_data: ClassVar[bool] = False
    #: Whether every client trains in every round and ends with a model of its own.
    isolates_clients: ClassVar[bool] = False

    @property
    def label(self) -> str:
        return f"federate.method {self.name}"

    def keeps_private(self, tensor_name: str) -> bool:
        return False


METHODS = Registry[Method]("method", "fedvul.handlers")
register_method = METHODS.register


def check_composition(methods: Sequence[Method]) -> None:
    """Refuses methods that cannot run together, naming both."""
    for one, other in permutations(methods, 2):
        if one.name == other.name:
            raise InputError(f"{one.label} is listed twice. Drop one.")
        if one.is_baseline and not other.is_companion:
            raise InputError(f"{one.label} is a baseline, and does not combine with {other.label}. Drop one of them.")
        for need in one.needs & other.denies:
            raise InputError(f"{one.label} needs {need.value}, which {other.label} rules out. Drop one of them.")
    Handlers([], methods)
    Trainer(methods)
