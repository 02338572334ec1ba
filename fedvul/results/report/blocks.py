"""What a page is made of. Every string here is plain text, which the template escapes."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Chart:
    name: str  # of its file in figures/, so never users' text
    title: str
    svg: str  # from a function of `charts`
    caption: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    folded: bool = False
    text_columns: int = 1  # the others hold figures, and are set to the right


@dataclass(frozen=True)
class Notes:
    items: Sequence[str]
    warning: bool = False


@dataclass(frozen=True)
class Code:
    title: str
    text: str
    folded: bool = False


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    note: str = ""
    colour: str = ""


@dataclass(frozen=True)
class Finding:
    title: str
    text: str


Block = Chart | Table | Notes | Code | Tile | Finding


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    lead: str = ""
