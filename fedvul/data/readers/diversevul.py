"""DiverseVul (Chen et al., 2023)."""

from dataclasses import dataclass
from typing import ClassVar

from fedvul.data.readers import register_reader
from fedvul.data.readers.table import Table


@register_reader("diversevul")
@dataclass
class DiverseVul(Table):
    """Functions from the fix commits of many projects. Safe rows carry their commit's CWEs too."""

    specificity: ClassVar[int] = 2
    signature: ClassVar[tuple[str, ...]] = ("func", "target", "cwe", "project", "size")
