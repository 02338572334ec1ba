"""A config as it was written, for the rules that depend on its other keys."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fedvul.config.federatedscope.names import CONVOLUTIONS, TU_SETS
from fedvul.config.keys import CHOICES
from fedvul.config.plugins import import_contrib
from fedvul.config.trees import Pairs
from fedvul.core.errors import InputError
from fedvul.data.items import DataSet
from fedvul.data.readers import READERS


def word(value: Any) -> str:
    return "" if value is None else "(a section)" if isinstance(value, Mapping | list) and value else str(value).lower()


def words(value: Any) -> list[str]:
    parts = value if isinstance(value, list | tuple) else [value]
    return re.findall(r"[^\s,'\"\[\]()]+", " ".join(part for part in parts if isinstance(part, str)))


def missing(key: str, value: Any = None, remedy: str = "Remove it to run without.") -> InputError:
    return InputError(
        f"{f'{key} {word(value):.60}'.strip()} is a feature of FederatedScope that fedvul lacks. {remedy}"
    )


@dataclass
class File:
    given: dict[str, Any]
    needless: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        data = self["data.type"]
        self.data = (
            "tu" if data in TU_SETS else "cora_links" if (data, self["model.task"]) == ("cora", "link") else data
        )
        import_contrib([self.data])
        kind = READERS.entries().get(self.data)
        self.plugins = {name for registry in CHOICES.values() for name in registry.entries()}
        #: None for source code, where the keys that both have already mean what fedvul means by them.
        self.data_set = kind if kind and issubclass(kind, DataSet) else None
        defaults = self.data_set.defaults if self.data_set else {}
        self.task = self["data.task"] or defaults.get("data.task", "")
        self.model = self["model.type"] or defaults.get("model.type", "")
        if self.model in ("", *CONVOLUTIONS, "node_gnn") and self.lists("fedsageplus"):
            self.model = "mending_gnn"
        elif self.model in CONVOLUTIONS and defaults.get("model.type", "").endswith("_gnn"):
            self.model = defaults["model.type"]

    def __getitem__(self, key: str) -> str:
        return word(self.given.get(key))

    def drop(self, key: str) -> Pairs:
        self.needless.append(key)
        return []

    def lists(self, method: str) -> bool:
        return method in map(str.lower, words(self.given.get("federate.method")))
