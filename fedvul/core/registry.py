"""Named plug-ins. A plug-in is a dataclass, and its fields are its config keys."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from fedvul.core.errors import InputError, suggest


@dataclass
class Plugin:
    """The base of everything that can be registered. The first line of the docstring is what `fedvul list` shows."""

    name: ClassVar[str]
    #: Config values that suit this plug-in; the user's own take precedence.
    defaults: ClassVar[dict[str, Any]] = {}


P = TypeVar("P", bound=Plugin)
C = TypeVar("C", bound=type)


class Registry(Generic[P]):
    """The plug-ins of one kind. The built-in ones are found by importing `home`, a module or a whole package."""

    def __init__(self, kind: str, home: str) -> None:
        self.kind = kind
        self._home = home
        self._home_imported = False
        self._entries: dict[str, type[P]] = {}

    def register(self, name: str) -> Callable[[C], C]:
        if not isinstance(name, str):
            raise InputError(f'A {self.kind} is registered under a name. Give the decorator one, such as ("mine").')
        name = name.lower()

        def add(plugin: Any) -> Any:
            if not (isinstance(plugin, type) and issubclass(plugin, Plugin)):
                raise InputError(f"The {self.kind} {name!r} must subclass fedvul's base class for a {self.kind}.")
            if not plugin.__module__.startswith("fedvul."):
                self._import_home()  # so that a clash is blamed on the newcomer
            # An optional task loads after the user's plug-ins, and leaves them their names.
            if name in self._entries and not plugin.__module__.startswith("fedvul.contrib."):
                owner = self._entries[name].__module__
                raise InputError(f"A {self.kind} named {name!r} is already registered by {owner}. Choose another name.")
            if "__dataclass_fields__" not in vars(plugin):
                plugin = dataclass(plugin)
            plugin.name = name
            self._entries.setdefault(name, plugin)
            return plugin

        return add

    def get(self, name: str, key: str = "") -> type[P]:
        """The plug-in called `name`, in any letter case. `key` is the config key to blame when there is none."""
        self._import_home()
        if name.lower() not in self._entries:
            blame = f"{key}: " if key else ""
            raise InputError(f"{blame}There is no {self.kind} {name!r}. {suggest(name, self._entries)}")
        return self._entries[name.lower()]

    def entries(self) -> dict[str, type[P]]:
        self._import_home()
        return dict(sorted(self._entries.items()))

    def _import_home(self) -> None:
        if self._home_imported:
            return
        home = importlib.import_module(self._home)
        for module in pkgutil.walk_packages(getattr(home, "__path__", []), f"{self._home}."):
            importlib.import_module(module.name)
        self._home_imported = True
