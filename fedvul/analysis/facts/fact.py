"""A flow fact says where a value came from, which operation it reaches, and what checked it on the way."""

from dataclasses import dataclass
from typing import NamedTuple


class Step(NamedTuple):
    line: int  # in the file, and perhaps in another function of it
    note: str  # a sentence, such as "`name` is a parameter."


@dataclass(frozen=True)
class Fact:
    """Most facts are harmless. `Weights` says which are evidence of a flaw."""

    kind: str  # such as `copy`, `index`, `double-release` or `command`
    cwe: int
    variable: str  # the one at fault: the unchecked input, size or index, or the released or null pointer
    reason: str  # one sentence, with names in backticks and no line numbers
    line: int  # of the operation or, if that is in another function, of the call that leads to it
    steps: tuple[Step, ...]  # from the origin to the operation
    operation: str  # the call or the operator that the value reaches, such as `strcpy` or `[]`
    source: str  # what kind of origin it has, such as `input`, `parameter` or `constant`
    features: tuple[str, ...]  # what is weighed
