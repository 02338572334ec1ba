"""DiverseVul is by Chen et al. (2023)."""

from fedvul.data.readers import register_reader
from fedvul.data.readers.table import Table


@register_reader("diversevul")
class DiverseVul(Table):
    """Functions from the fix commits of many projects. Safe rows carry their commit's CWEs too."""

    specificity = 2
    signature = ("func", "target", "cwe", "project", "size")
