"""Whatever reads rows reports a bad one in this form, and needs no Arrow for that."""

from typing import NamedTuple


class Rejected(NamedTuple):
    """A rejected row cannot be a sample. It is counted and reported, and reading goes on."""

    reason: str  # a few words, the same for every such row
    where: str  # the file and the line
