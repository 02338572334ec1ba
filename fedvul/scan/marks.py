"""A mark records one piece of evidence. Marks tell what a baseline or a former version already had from what is new."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from fedvul.scan.findings import Mark
from fedvul.scan.options import FLOW
from fedvul.scan.traces import likeness

#: A function that is gone lives on in one that is so much like it. The same name counts for a part of that.
_ALIKE, _SAME_NAME = 0.5, 0.25


def _subject(mark: Mark) -> str:
    """Gives the part of the id that does not depend on the place: a flow's pattern, or a fix's problem."""
    return ":".join(mark.id.split(":")[:2]) if mark.kind == FLOW else mark.id.removeprefix(mark.finding)


#: These pair evidence that stayed in its function, the closest first. Without a trace, only its id is known.
_IN_PLACE: tuple[Callable[[Mark], Hashable], ...] = (
    lambda mark: mark.trace and (mark.finding, _subject(mark), mark.trace.context),
    lambda mark: mark.trace and (mark.file, mark.function, _subject(mark), mark.trace.context),
    lambda mark: mark.trace and (mark.file, mark.function, _subject(mark), mark.trace.statement),
    lambda mark: (mark.finding, _subject(mark)),
    lambda mark: mark.trace and (mark.file, mark.function, _subject(mark)),
    # Where statements share a line, a new layout can give a fact another pattern.
    lambda mark: (
        mark.kind == FLOW and mark.trace and (mark.file, mark.trace.body, mark.function, mark.id.split(":")[0])
    ),
    # The statement was edited, but the same variable still reaches the same operation.
    lambda mark: mark.trace and mark.trace.operand and (mark.file, mark.function, mark.trace.operand),
)
_MOVED: tuple[Callable[[Mark], Hashable], ...] = (
    lambda mark: mark.trace and (mark.function, _subject(mark), mark.trace.body, mark.trace.context),
    lambda mark: mark.trace and (_subject(mark), mark.trace.body, mark.trace.context),
    lambda mark: mark.trace and (_subject(mark), mark.trace.body),
)


@dataclass
class Earlier:
    """Each earlier mark answers for one piece of evidence at most, so a second flaw of the same shape is new."""

    marks: list[Mark]
    is_gone: Callable[[str, str], bool]  # It takes a file and the name of a function.

    def claim(self, current: Sequence[Mark]) -> set[str]:
        """Returns the ids of those that were there before, and uses up their marks.

        Input that now reaches an operation is new, even if a parameter reached it before.
        """
        weaker = [mark for mark in self.marks if not _may_be_from_input(mark)]
        self.marks = [mark for mark in self.marks if _may_be_from_input(mark)]
        claimed = self._claim([mark for mark in current if _may_be_from_input(mark)])
        self.marks += weaker
        return claimed | self._claim([mark for mark in current if not _may_be_from_input(mark)])

    def _claim(self, current: list[Mark]) -> set[str]:
        rest = current
        for key in _IN_PLACE:
            self.marks, rest = _unpaired(self.marks, rest, key)
        stayed, moved = list[Mark](), list[Mark]()
        for mark in self.marks if rest else ():
            (moved if self.is_gone(mark.file, mark.function) else stayed).append(mark)
        if moved:
            for key in _MOVED:
                moved, rest = _unpaired(moved, rest, key)
            bare, rest = _unpaired([one for one in moved if not one.trace], rest, lambda m: (m.function, _subject(m)))
            traced, rest = _unlike([one for one in moved if one.trace], rest)
            self.marks = stayed + bare + traced
        return {mark.id for mark in current} - {mark.id for mark in rest}


def _may_be_from_input(mark: Mark) -> bool:
    return not (mark.trace and mark.trace.operand) or mark.trace.from_input


def _unpaired(old: list[Mark], new: list[Mark], key: Callable[[Mark], Hashable]) -> tuple[list[Mark], list[Mark]]:
    """Pairs marks that have the same key, in order, and returns the rest of each side."""
    waiting: dict[Hashable, deque[Mark]] = defaultdict(deque)
    for mark in old:
        waiting[key(mark)].append(mark)
    rest = []
    for mark in new:
        if (own := key(mark)) and waiting.get(own):
            waiting[own].popleft()
        else:
            rest.append(mark)
    return [mark for marks in waiting.values() for mark in marks], rest


def _unlike(old: list[Mark], new: list[Mark]) -> tuple[list[Mark], list[Mark]]:
    """Pairs evidence whose function was both moved and edited."""
    waiting: dict[str, list[Mark]] = defaultdict(list)
    for mark in old:
        waiting[_subject(mark)].append(mark)
    rest = []
    for mark in new:
        scores = [_closeness(mark, other) for other in waiting.get(_subject(mark), ())]
        if max(scores, default=0) >= _ALIKE:
            del waiting[_subject(mark)][scores.index(max(scores))]
        else:
            rest.append(mark)
    return [mark for marks in waiting.values() for mark in marks], rest


def _closeness(one: Mark, other: Mark) -> float:
    shared = likeness(one.trace, other.trace) if one.trace and other.trace else 0
    return shared + (_SAME_NAME if one.function == other.function else 0)
