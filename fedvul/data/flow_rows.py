"""A row's flow facts come from its code or, in a reviewer's row, from a comment at its end.

A flow may pass through other functions, macros and wrappers, and the function may hold other flows. So a reviewer's row
states the flows that were judged. The statement is a comment, which the other representations pass over.
"""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from pydantic import TypeAdapter, ValidationError

from fedvul.analysis.code import language_in
from fedvul.analysis.form import TOP_LEVEL, Function
from fedvul.core.errors import InputError

_VERSION = 1
_COMMENT_MARKS = ("//", "#", "--")
_STATED = re.compile(rf"\s*(?:{'|'.join(_COMMENT_MARKS)}) fedvul flows v(\d{{1,9}}) (.*)")
#: A fact from this source holds only if an unknown function releases or copies.
_GUESS = "guess"


class AnyFlow(Protocol):
    """A fact has these fields, and so does the flow of a scan's evidence."""

    @property
    def kind(self) -> str: ...
    @property
    def source(self) -> str: ...
    @property
    def operation(self) -> str: ...
    @property
    def features(self) -> Sequence[str]: ...


class Weighed(NamedTuple):
    """This is all of a fact that is weighed."""

    kind: str
    source: str
    operation: str
    features: tuple[str, ...]

    @classmethod
    def of(cls, flow: AnyFlow) -> "Weighed":
        return cls(flow.kind, flow.source, flow.operation, tuple(flow.features))

    @property
    def group(self) -> str:
        """What is learned stays in a group, so that no function is taken to release because another one does."""
        return f"{self.kind}:{self.source}@{self.operation}" if self.source == _GUESS else f"{self.kind}:{self.source}"


def stating(code: str, flows: Sequence[AnyFlow]) -> str:
    """Adds the comment that states these flows."""
    mark = next((mark for mark in _COMMENT_MARKS if not language_in(code).tokens(f"{mark} a")), _COMMENT_MARKS[0])
    return f"{code}\n{mark} fedvul flows v{_VERSION} {json.dumps(list(map(Weighed.of, flows)))}"


def row_facts(code: str) -> list[Weighed]:
    """Returns the distinct facts of a row, with those that depend on a guess."""
    if stated := _STATED.fullmatch(code.rstrip().rpartition("\n")[2]):
        return _stated(int(stated[1]), stated[2])
    from fedvul.analysis.facts.file import file_facts  # The other representations do without the analysis.

    language = language_in(code)
    functions = language.functions(code)
    if sum(function.name != TOP_LEVEL for function in functions) < 2:  # A row is one function, however broken.
        name = next((function.name for function in functions if function.name != TOP_LEVEL), "")
        functions = [Function(name, 1, code.count("\n") + 1, code)]
    found = file_facts(code, language.name, functions, guess=True)
    return list(dict.fromkeys(Weighed.of(fact) for facts in found for fact in facts))


def _stated(version: int, text: str) -> list[Weighed]:
    if version > _VERSION:
        raise InputError(f"A row's flows have format version {version}, and this reads {_VERSION}. Upgrade fedvul.")
    try:
        return TypeAdapter(list[Weighed]).validate_json(text)
    except ValidationError as error:
        raise InputError(f"A row's last line is damaged ({text[:60]!r}). Run `fedvul data triage` again.") from error
