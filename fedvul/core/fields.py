"""Dataclass fields with a role: options become config keys, and state goes into checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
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
        return (
            (self.at_least is None or value >= self.at_least)
            and (self.above is None or value > self.above)
            and (self.at_most is None or value <= self.at_most)
            and (self.below is None or value < self.below)
        )

    def __str__(self) -> str:
        limits = (f"{name.replace('_', ' ')} {limit}" for name, limit in vars(self).items() if limit is not None)
        return " and ".join(limits)


def option(default: Any, help: str, *, per_client: bool = False, **bounds: float) -> Any:
    """A config key with its help text. `bounds` are those of `Bounds`; `per_client` admits it to `--client_cfg`."""
    metadata = {"help": help, "bounds": Bounds(**bounds), "per_client": per_client}
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


def section(name: str) -> Any:
    """Stands for a whole config section that is declared elsewhere, such as `model`."""
    return field(default=None, repr=False, metadata={"section": name})


def server_state(factory: Callable[[], Any] = lambda: None) -> Any:
    """Something that a method remembers on the server between rounds."""
    return _working_field(factory, state="server")


def client_state(factory: Callable[[], Any] = lambda: None) -> Any:
    """Something that a method remembers on each client, through the rounds that it sits out."""
    return _working_field(factory, state="client")


def client_secret(factory: Callable[[], Any] = lambda: None) -> Any:
    """Like `client_state`, but kept in memory alone: it is never in a checkpoint, and a restart loses it."""
    return _working_field(factory, state="secret")


def scratch(factory: Callable[[], Any] = lambda: None) -> Any:
    """A working value that lasts for one round on the server or one task on a client, and is never saved."""
    return _working_field(factory)


def _working_field(factory: Callable[[], Any], **metadata: str) -> Any:
    if not callable(factory):
        raise InputError(
            f"A state or scratch field takes a function that gives its start. Write `lambda: {factory!r}`."
        )
    return field(default_factory=factory, init=False, repr=False, metadata=metadata)


def state_of(plugin: Any, side: Side | Literal["secret"]) -> dict[str, Any]:
    """The declared state of a plug-in, less what is still at its empty start."""
    declared = (item for item in fields(plugin) if item.metadata.get("state") == side)
    values = {item.name: (getattr(plugin, item.name), item.default_factory) for item in declared}
    return {name: value for name, (value, factory) in values.items() if not _untouched(value, factory)}


def forget(plugin: Any) -> None:
    """Puts a plug-in's declared state back to its start."""
    for item in fields(plugin):
        if "state" in item.metadata and callable(item.default_factory):
            setattr(plugin, item.name, item.default_factory())


def _untouched(value: Any, factory: Any) -> bool:
    is_empty = value is None or (isinstance(value, dict | list) and not value)
    return is_empty and type(start := factory()) is type(value) and start == value
