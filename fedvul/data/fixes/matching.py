"""A function matches a signature if it is the same code, and is flawed if the fix's changes are still to be made.

Its statements are aligned with the flawed function's. Each change is then looked for where it belongs, so edits
elsewhere do not matter. The thresholds were chosen on older and later copies of fixed functions.
"""

from collections import Counter
from copy import copy
from difflib import SequenceMatcher
from functools import cached_property
from typing import Literal, NamedTuple

from fedvul.data.fixes.anchors import anchors_of
from fedvul.data.fixes.conditions import BOUND, conditions_of, is_branch, subjects_of
from fedvul.data.fixes.outlines import CALL, Outline, key_of, outline_of
from fedvul.data.fixes.signature import (
    MOST_STATEMENTS,
    NAMELESS,
    Change,
    Signature,
    is_pattern,
    name_key,
    runs_of,
    weight_of,
    whole_key,
)
from fedvul.data.mining.top_level import is_import

#: A function must hold this share of the flawed one's weight: little under the same name, and most under another.
SAME_NAME, OTHER_NAME = 0.2, 0.8
#: Below this share the function has drifted, and may be a rewrite that needs the fix no longer.
CLOSE = 0.9
#: It then counts as a rewrite if the flawed code is less than this share of it, since later versions have grown.
_LEAST_OF_THE_UNIT = 0.3
#: Less weight in common than this is no sign of kinship. A tiny function needs less, if nearly all of it is there.
_LEAST_UNDER_SAME_NAME, _LEAST_UNDER_OTHER_NAME, _LEAST_OF_A_WHOLE_COPY = 40, 120, 45
#: A top level with the anchor must hold this share, or nothing else if the fix changes a literal of this length in it.
_BESIDE_THE_ANCHOR, _TELLING_LITERAL = 0.5, 24
#: A change has been made if this share of what it adds is near, and has not if this share of what it removes is there.
_ADDED, _REMOVED = 0.6, 0.5
#: In a function that has drifted, it may have been moved if this share of what it adds is anywhere.
_MOVED = 0.8
#: A backport may put a check so many statements away. The place of a change may have lost so many neighbours.
_NEAR, _LOST = 4, 6
#: A check in other words, which tests more than this share of its subjects, may come so many statements earlier.
_TESTED, _EARLIER = 0.5, 20
#: Of a fix's changes by size, at least the first share must be missing, and at most the second may be there.
_MISSING, _MADE = 0.35, 0.25


_State = Literal["missing", "made", "unknown"]


class Match(NamedTuple):
    is_flawed: bool  # If it is not, the function has the fix.
    closeness: float  # the share of the flawed function that this one holds
    lines: list[int]  # the flawed lines, from 1, and first those that lack a check
    needs_name: bool = False  # whether the two have too little in common to match under different names


class Unit:
    """A unit is a function or a region of the scanned code."""

    def __init__(self, name: str, code: str | Outline, is_region: bool = False) -> None:
        self._name = name
        self.outline = outline_of(code, is_region) if isinstance(code, str) else code
        #: One without a name shares none with the signatures that have none.
        self.name = name_key(name, self.outline) or self.outline.salt
        self.anchors = anchors_of(self.outline)
        self._keys: dict[str, list[int]] = {}

    def seen_by(self, signature: Signature) -> "Unit":
        """Gives the unit with its decorators and modifiers, or named by its anchor, if the signature was made so."""
        if signature.name in self.anchors:
            (named := copy(self)).name = signature.name
            return named
        decorated = self.outline.decorated
        is_wanted = decorated is not self.outline and signature.shapes[0] == decorated.keys[0]
        return Unit(self._name, decorated) if is_wanted else self

    @cached_property
    def weights(self) -> list[int]:
        return list(map(weight_of, self.outline.shapes))

    def keys(self, form: str) -> list[int]:
        if form not in self._keys:
            self._keys[form] = self.outline.keys_of(form)
        return self._keys[form]


def match(signature: Signature, unit: Unit) -> Match | None:
    """Returns None for other code, and for a function so changed that neither the flaw nor the fix can be seen."""
    unit, same_name = unit.seen_by(signature), signature.name == unit.name
    if signature.is_region != unit.outline.is_region or (signature.is_region and not same_name):
        return None
    own, total = set(unit.outline.keys), sum(map(abs, signature.weights))
    at_most = sum(abs(weight) for key, weight in zip(signature.shapes, signature.weights, strict=True) if key in own)
    is_same = unit.keys(signature.form) == signature.wordings
    if not is_same and whole_key(unit.keys(signature.form)) in signature.fixed:
        return Match(False, 1.0, [])
    least = 0 if unit.name in unit.anchors else SAME_NAME if same_name else OTHER_NAME
    if at_most < least * total or len(unit.outline) > 2 * MOST_STATEMENTS:
        return None
    alignment = _Alignment(signature, unit)
    if not (alignment.is_version() if same_name else alignment.is_copy()):
        return None
    sizes: Counter[_State] = Counter()
    places: list[int] = []
    for change in sorted(alignment.changes(), key=lambda change: not (change.adds_branch or change.subjects)):
        state, place = alignment.judge(change)
        state = "missing" if is_same else state
        sizes[state] += round(10 * (len(change.removed) + len(change.added) + 1) ** 0.5)
        places.extend(place if state == "missing" else ())
    if sizes["made"] > _MADE * sizes.total():
        return Match(False, alignment.closeness, [])
    if not places or sizes["missing"] < _MISSING * sizes.total():
        return None
    lines = list(dict.fromkeys(line for at in places for line in unit.outline.lines[at]))
    return Match(True, alignment.closeness, lines, not alignment.is_copy())


def is_version(signature: Signature, unit: Unit) -> bool:
    """Says whether a unit of the signature's name is that function, with or without the fix."""
    return len(unit.outline) <= 2 * MOST_STATEMENTS and _Alignment(signature, unit.seen_by(signature)).is_version()


class _Alignment:
    def __init__(self, signature: Signature, unit: Unit) -> None:
        self._signature, self._unit = signature, unit
        keys, anchor = unit.outline.keys, unit.anchors.get(unit.name)
        if anchor is not None and signature.shapes.count(keys[anchor]) == 1:  # No other statement may take its place.
            keys = [-1 if key == keys[anchor] and at != anchor else key for at, key in enumerate(keys)]
        blocks = SequenceMatcher(None, signature.shapes, keys, autojunk=False).get_matching_blocks()
        #: This gives the unit's statement for each flawed statement that it has.
        self._places = {theirs + step: ours + step for theirs, ours, size in blocks for step in range(size)}
        # The weights are the unit's own, so a signature cannot make common statements count for more.
        self._weight = sum(unit.weights[at] for at in self._places.values())
        self.closeness = min(1.0, self._weight / sum(map(abs, signature.weights)))
        wordings = unit.keys(signature.form)
        self._alike = {at for theirs, at in self._places.items() if signature.wordings[theirs] == wordings[at]}
        named = [at for at in self._places.values() if at and wordings[at] != unit.outline.keys[at]]
        if signature.form == "wordings":
            named = [at for at in named if CALL in unit.outline.shapes[at]]
        #: A vendored copy may have given most of the project's functions a prefix, or renamed its variables.
        self._renamed = len(named) > 2 * len(self._alike.intersection(named))
        if unit.outline.salt and signature.form == "texts":
            # Outside C many statements hold no local variable, so one renamed statement beside the fix is sign enough.
            changed = {at for change in signature.changes for at in range(change.start, change.end)}
            self._renamed |= any(at not in self._alike for theirs, at in self._places.items() if theirs not in changed)

    def is_version(self) -> bool:
        """Says whether a unit of the same name is a version of the flawed function."""
        if self._unit.name in self._unit.anchors:
            return self._is_anchored(self._unit.anchors[self._unit.name])
        is_rewrite = self.closeness < CLOSE and self._weight < _LEAST_OF_THE_UNIT * sum(self._unit.weights)
        is_enough = self._weight >= _LEAST_UNDER_SAME_NAME or self.closeness >= 0.6
        return self.closeness >= SAME_NAME and is_enough and not is_rewrite

    def _is_anchored(self, anchor: int) -> bool:
        """Says whether a top level that has the signature's anchor has enough of what stood around it."""
        shape, key = self._unit.outline.shapes[anchor], self._unit.outline.keys[anchor]
        if is_import(shape):  # Unrelated files import the same modules.
            return self.closeness >= _BESIDE_THE_ANCHOR and self._weight >= _LEAST_OF_THE_UNIT * sum(self._unit.weights)
        is_changed = any(key in self._signature.shapes[one.start : one.end] for one in self._signature.changes)
        return self.closeness >= _BESIDE_THE_ANCHOR or (is_changed and _letters(shape) >= _TELLING_LITERAL)

    def is_copy(self) -> bool:
        """Says whether the unit is a copy of the flawed function, whatever its name."""
        # Functions of one family differ in what they call, so under another name the calls count too.
        shapes, weights = self._unit.outline.shapes, self._unit.weights
        same = list(self._places.values() if self._renamed else self._alike)
        weight = sum(weights[at] for at in same)
        calls = 0 if self._renamed else sum(shapes[at].count(CALL) for at in same)
        least = _LEAST_OF_A_WHOLE_COPY if len(same) == len(self._signature.shapes) else _LEAST_UNDER_OTHER_NAME
        # Outside C, a function is often one line, and it is known by the pattern or the address in it.
        letters = sum(_letters(shapes[at]) for at in same) if self._unit.outline.salt else 0
        is_most = weight >= OTHER_NAME * sum(map(abs, self._signature.weights)) and 2 * weight + letters >= sum(weights)
        return is_most and weight + 8 * calls + letters >= least

    def changes(self) -> list[Change]:
        form = NAMELESS[self._signature.form] if self._renamed else self._signature.form
        return [change for change in self._signature.changes if change.form == form]

    def judge(self, change: Change) -> tuple[_State, range]:
        """Says whether the unit has this change, and which of its statements stand where the change belongs."""
        places, weights = self._places, self._signature.weights
        statements = getattr(self._unit.outline, change.form)
        before = next((at for at in reversed(range(change.start)) if at in places), -1)
        after = next((at for at in range(change.end, len(weights)) if at in places), len(weights))
        here = range(places.get(before, -1) + 1, places.get(after, len(statements)))
        near = range(max(0, here.start - _NEAR), min(len(statements), here.stop + _NEAR))
        # These statements are as they were in the flawed function. Roles can differ between two of the same shape.
        known = {"shapes": set(places.values()), "roles": set()}.get(change.form, self._alike)
        added = _share(change.added, runs_of(statements[at] for at in near if at not in known))
        removed = _share(change.removed, runs_of(statements[at] for at in here))
        intact = [places[at] for at in range(change.start, change.end) if places.get(at) in known]
        is_intact = 0 < len(intact) == change.end - change.start
        branches = sum(is_branch(statements[at]) for at in here) - sum(own < 0 for own in weights[before + 1 : after])
        if added >= _ADDED and not (is_intact and change.removed and not change.adds_branch):
            return "made", here
        if self._is_reworded(change, here, known, change.adds_branch and branches > 0):
            return "unknown", here
        has_drifted = self.closeness < CLOSE
        if has_drifted and _share(change.added, self._new_runs(change.form, known)) >= _MOVED:
            return "unknown", here
        if is_intact:
            return "missing", range(intact[0], intact[-1] + 1)
        lost, gained = (change.start - 1 - before, after - change.end), len(here) - (after - before - 1)
        if max(lost) > _LOST or gained > _LOST:
            return "unknown", here
        if change.start < change.end:
            # If nothing else has changed, someone has most likely repaired these statements in their own way.
            others = len(places.keys() - range(before + 1, after))
            is_only_edit = others == len(statements) - len(here) == len(weights) - (after - before - 1)
            is_there = removed >= _REMOVED and (change.form == "roles" or not is_only_edit)
            return "missing" if is_there else "unknown", here
        is_open = min(lost) <= 1 and (change.adds_branch or gained <= 0 or added < _ADDED / 2)
        if has_drifted:  # New statements may do the fix's work, and a changed one may need it no longer.
            is_open = is_open and gained <= 0 and (change.adds_branch or not lost[1])
        code = (at for at in range(here.stop, len(statements)) if statements[at][:1] != ["#"])
        following = next(code, len(statements) - 1)
        return "missing" if is_open else "unknown", range(following, following + 1)

    def _is_reworded(self, change: Change, here: range, known: set[int], has_new_branch: bool) -> bool:
        """Says whether a new check, in other words than the fix's, may do its work."""
        texts = self._unit.outline.texts
        earlier = range(max(0, here.start - _EARLIER), here.stop)
        new = (conditions_of(texts[at] for at in span if at not in known) for span in (earlier, here))
        nearby, on_the_spot = map(subjects_of, new)
        if _share(change.subjects, nearby) > _TESTED:
            return True
        # If the unit has none of the names that the fix tests, they were renamed, and any new branch may be the check.
        names = set(change.subjects) - {BOUND}
        is_renamed = names.isdisjoint(key_of([word]) for words in texts for word in words)
        return has_new_branch and (is_renamed or bool(names & on_the_spot))

    def _new_runs(self, form: str, known: set[int]) -> set[int]:
        return runs_of(words for at, words in enumerate(getattr(self._unit.outline, form)) if at not in known)


def _letters(shape: list[str]) -> int:
    """Counts the characters of a statement's strings and patterns."""
    return sum(len(word) for word in shape if word[-1] == '"' or is_pattern(word))


def _share(wanted: list[int], found: set[int]) -> float:
    return len(found.intersection(wanted)) / len(wanted) if wanted else 0.0
