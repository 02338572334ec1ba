"""A variable that is declared in an inner block hides another of its name until that block ends."""

from typing import NamedTuple

from fedvul.analysis.facts.frame import Frame
from fedvul.analysis.form import Term


class _Hidden(NamedTuple):
    statements: range  # in which it is hidden
    name: str
    declaration: Term
    alias: str


class Scopes:
    def __init__(self, frame: Frame) -> None:
        self._frame, self._hidden = frame, list[_Hidden]()

    def enter(self, index: int) -> None:
        """Makes the frame's names mean what they do in a statement."""
        frame, outline = self._frame, self._frame.flow.outline
        while self._hidden and index not in self._hidden[-1].statements:
            _, name, frame.types[name], frame.aliases[name] = self._hidden.pop()
        for term in frame.flow.terms[index]:
            name = term.parts[0].text if term.kind == "declare" else ""
            if (outer := frame.types.get(name)) and outer.start != term.start:
                statements = range(index, outline.scope_ends[outline.statements[index].scope])
                self._hidden.append(_Hidden(statements, name, outer, frame.aliases.get(name, "")))
                frame.aliases[name] = f"{frame.prefix}{name}'{index}"
