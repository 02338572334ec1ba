"""A complete, checked config, and the settings and plug-ins made from it."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from yacs.config import CfgNode

from fedvul.config.keys import CHOICES, SECTIONS, sections
from fedvul.core.errors import InputError, suggest
from fedvul.core.plugins import Registry


@dataclass(frozen=True)
class Config:
    values: Mapping[str, Any]  # by dotted key
    clients: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)  # where a client differs

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def with_values(self, values: Mapping[str, Any]) -> "Config":
        return replace(self, values={**self.values, **values})

    def for_client(self, client: int) -> "Config":
        return self.with_values(self.clients[client]) if client in self.clients else self

    def section(self, name: str) -> Any:
        """The frozen settings of a section, or the plug-in whose options go by that name."""
        if name in SECTIONS:
            return self._build(SECTIONS[name], name)
        known = ChainMap(sections(), *(registry.entries() for registry in CHOICES.values()))
        if name not in known:
            raise InputError(
                f"A plug-in asks for the config section {name!r}, and there is none. {suggest(name, known)}"
            )
        return self._build(known[name], name)

    def plugin(self, registry: Registry[Any], name: str) -> Any:
        kind = registry.get(name)
        return self._build(kind, kind.name)

    def chosen(self, key: str) -> Any:
        """The plug-in that a key such as `model.type` names."""
        return self.plugin(CHOICES[key], self[key])

    def as_node(self) -> CfgNode:
        tree: dict[str, Any] = {}
        own = {
            f"client_{client}.{key}": value for client, values in self.clients.items() for key, value in values.items()
        }
        for key, value in {**self.values, **own}.items():
            *path, leaf = key.split(".")
            branch = tree
            for name in path:
                branch = branch.setdefault(name, {})
            branch[leaf] = list(value) if isinstance(value, tuple) else value
        if len(methods := self["federate.method"]) == 1:
            tree["federate"]["method"] = methods[0]
        node = CfgNode(tree)
        node.freeze()
        return node

    def _build(self, kind: type, prefix: str) -> Any:
        arguments = {}
        for item in fields(kind):
            key = f"{prefix}.{item.name}".lstrip(".")
            if "section" in item.metadata:
                arguments[item.name] = self.section(item.metadata["section"])
            elif item.init and key in self.values:
                arguments[item.name] = self[key]
        return kind(**arguments)
