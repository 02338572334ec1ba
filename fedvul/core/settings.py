"""Settings are dataclasses beside the code that uses them. Their fields are the config's keys."""

from collections.abc import Callable, Iterator
from dataclasses import MISSING, dataclass, fields
from functools import cache
from typing import Any, Generic, TypeVar, get_type_hints

from fedvul.core.errors import InputError
from fedvul.core.fields import Bounds
from fedvul.core.validation import coerce

T = TypeVar("T")

type_hints: Callable[[Any], dict[str, Any]] = cache(get_type_hints)


@dataclass(frozen=True)
class Key:
    name: str
    type: Any
    default: Any
    help: str
    bounds: Bounds
    per_client: bool
    #: A plug-in's option has here the key that chooses such plug-ins, and the plug-in's name.
    chosen_by: tuple[str, str] | None = None
    #: This is what a user writes to put a plug-in's option to use.
    used_with: str = ""

    @property
    def why_unused(self) -> str:
        return f"{self.name} has no effect without {self.used_with}."

    def coerce(self, value: Any) -> Any:
        return coerce(self.name, value, self.type, self.bounds)


def keys_of(settings: type, prefix: str) -> Iterator[Key]:
    types = type_hints(settings)
    for item in fields(settings):
        if item.init and "section" not in item.metadata:
            name, about = f"{prefix}.{item.name}".lstrip("."), item.metadata
            default = item.default if item.default_factory is MISSING else item.default_factory()
            if default is MISSING:
                raise InputError(f"{settings.__name__}.{item.name} becomes the config key {name}: give it a default.")
            rules = (about.get("help", ""), about.get("bounds", Bounds()), about.get("per_client", False))
            yield Key(name, types[item.name], default, *rules)


@dataclass(frozen=True)
class Section(Generic[T]):
    """A config class declares each section with this. Reading the attribute gives the section's typed settings."""

    name: str
    kind: type[T]

    def __get__(self, config: Any, owner: type) -> T:
        return config.section(self.name)


def declared_sections(config: type) -> dict[str, type]:
    """Returns the settings class of each section, with a subclass's own declarations first."""
    found: dict[str, type] = {}
    for member in (member for base in config.__mro__ for member in vars(base).values()):
        if isinstance(member, Section):
            found.setdefault(member.name, member.kind)
    return found
