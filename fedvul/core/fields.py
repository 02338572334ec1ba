"""These dataclass fields have a role: options become config keys, and state goes into checkpoints."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Literal

from fedvul.core.errors import InputError

Side = Literal["server", "client"]


@dataclass(frozen=True)
class Bounds:
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None

    def admit(self, value: float) -> bool:
        return abs(value) < math.inf and (
            (self.at_least is None or value >= self.at_least)
            and (self.above is None or value > self.above)
            and (self.at_most is None or value <= self.at_most)
            and (self.below is None or value < self.below)
        )

    def __str__(self) -> str:
        limits = (f"{name.replace('_', ' ')} {limit}" for name, limit in vars(self).items() if limit is not None)
        return " and ".join(limits)


def option(default: Any, help: str, *, per_client: bool = False, **bounds: float) -> Any:
    """Declares a config key, with its default and its help text.

    The bounds are `at_least`, `above`, `at_most` and `below`. With `per_client`, a client can have its own value.
    """
    metadata = {"help": help, "bounds": Bounds(**bounds), "per_client": per_client}
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


def section(name: str) -> Any:
    """Declares a field that holds a whole config section, such as `model`."""
    return field(default=None, repr=False, metadata={"section": name})


def server_state(factory: Callable[[], Any] = lambda: None) -> Any:
    """Declares something that a method remembers on the server between rounds."""
    return _working_field(factory, state="server")


def client_state(factory: Callable[[], Any] = lambda: None) -> Any:
    """Declares something that a method remembers on each client, even through rounds that it takes no part in."""
    return _working_field(factory, state="client")


def client_secret(factory: Callable[[], Any] = lambda: None) -> Any:
    """Declares client state that stays in memory. It is never in a checkpoint, so a restart loses it."""
    return _working_field(factory, state="secret")


def scratch(factory: Callable[[], Any] = lambda: None) -> Any:
    """Declares an unsaved value that lasts for one round on the server, or for one message on a client."""
    return _working_field(factory)


def _working_field(factory: Callable[[], Any], **metadata: str) -> Any:
    if not callable(factory):
        raise InputError(
            f"A state or scratch field takes a function that gives its start. Write `lambda: {factory!r}`."
        )
    return field(default_factory=factory, init=False, repr=False, metadata=metadata)


def state_of(plugin: Any, side: Side | Literal["secret"]) -> dict[str, Any]:
    """Returns the declared state of a plug-in, without the fields that are still empty."""
    kind: type = type(plugin)
    return {
        name: value
        for name, factory in _declared(kind, side)
        if not _untouched(value := getattr(plugin, name), factory)
    }


def forget(plugin: Any) -> None:
    """Puts a plug-in's declared state back to its start."""
    for item in fields(plugin):
        if "state" in item.metadata and callable(item.default_factory):
            setattr(plugin, item.name, item.default_factory())


@cache
def _declared(kind: type, side: str) -> list[tuple[str, Any]]:
    return [(item.name, item.default_factory) for item in fields(kind) if item.metadata.get("state") == side]


def _untouched(value: Any, factory: Any) -> bool:
    is_empty = value is None or (isinstance(value, dict | list) and not value)
    return is_empty and type(start := factory()) is type(value) and start == value
