"""A state holds what is known at one point of one path, or of several paths that are alike."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from functools import reduce
from itertools import count, islice
from typing import Any

from fedvul.analysis.facts.amounts import LOOSE, Amount, constant, symbol
from fedvul.analysis.facts.bounds import NO_BOUNDS, Bounds
from fedvul.analysis.facts.values import NO_BLOCK, UNKNOWN, Block, Taint, Value, either, united

#: So many paths are kept apart. Beyond that they are merged, and only what holds on all of them is known.
MAX_STATES = 6
#: A state forgets its oldest entries past this number, so that each statement takes a bounded time.
MAX_ENTRIES = 300

_RESULT = "=:"
_BLOCK_FIELDS = [item.name for item in fields(Block)]
_merges = count(10**15)


@dataclass(slots=True)
class State:
    """A place is a variable, or a field or an element of one, as `0:request.body`. Globals have no frame number."""

    values: dict[str, Value] = field(default_factory=dict)
    blocks: dict[str, Block] = field(default_factory=dict)
    bounds: Bounds = NO_BOUNDS
    checked: dict[str, frozenset[str]] = field(default_factory=dict)  # by the id of a taint
    ended: bool = False  # by a call that never returns

    def copy(self) -> "State":
        return State(self.values.copy(), self.blocks.copy(), self.bounds, self.checked.copy(), self.ended)

    def become(self, states: Sequence["State"]) -> None:
        """Takes on what holds in all of these states. With none, the path has ended."""
        if states:
            one = reduce(joined, states)
            self.values, self.blocks, self.bounds, self.checked = one.values, one.blocks, one.bounds, one.checked
        self.ended = all(state.ended for state in states)

    def choose(self, outcomes: Iterable[tuple["State", Value]]) -> Value:
        """Becomes these states, and returns what is known of a value that each of them gives."""
        live = []
        for state, value in outcomes:
            if not state.ended:
                state.values[_RESULT] = value
                live.append(state)
        self.become(live)
        return self.values.pop(_RESULT, UNKNOWN)

    def block(self, value: Value) -> Block:
        return self.blocks.get(value.block or value.identity, NO_BLOCK) if self.blocks else NO_BLOCK

    def change(self, value: Value, **changes: Any) -> None:
        """Changes the block that a value points into."""
        if identity := value.identity:
            self.blocks[identity] = self.blocks.get(identity, NO_BLOCK)._replace(**changes)

    def taints(self, value: Value) -> tuple[Taint, ...]:
        """Returns the taints of a value, and of what it points to."""
        content = self.values.get(value.address, UNKNOWN).taints if value.address else self.block(value).taints
        return united(content, value.taints) if content and value.taints else content or value.taints

    def store(self, place: str, value: Value) -> None:
        if place in self.values:
            self.forget_parts(place)
        self.values[place] = value

    def forget_parts(self, place: str) -> None:
        for part in self.parts(place):
            del self.values[part]

    def parts(self, place: str) -> list[str]:
        prefix = f"{place}."
        has_any = prefix in " ".join(self.values)  # Most places have none, and one search shows that.
        return [name for name in self.values if name.startswith(prefix)] if has_any else []

    def trim(self) -> None:
        if len(self.values) + len(self.blocks) + len(self.checked) <= MAX_ENTRIES:
            return
        tables: tuple[dict[str, Any], ...] = self.values, self.blocks, self.checked
        for table in tables:
            if len(table) > MAX_ENTRIES:
                for name in list(islice(sorted(table, key=lambda name: "." not in name), MAX_ENTRIES // 3)):
                    del table[name]

    def check(self, taints: Sequence[Taint], checks: Iterable[str]) -> None:
        """Records a check on every copy of these taints, and of their parts."""
        if not taints:
            return
        checks = frozenset(checks)
        ids = tuple([taint.id for taint in taints if not checks <= self.checked.get(taint.id, frozenset())])
        if not ids:
            return
        self.checked |= {id_: checks.union(self.checked.get(id_, ())) for id_ in ids}
        wholes = tuple([f"{id_}." for id_ in ids])

        def checked(own: tuple[Taint, ...]) -> tuple[Taint, ...]:
            return tuple([one.marked(checks) if f"{one.id}.".startswith(wholes) else one for one in own])

        for place, value in self.values.items():
            for taint in value.taints:
                if taint.id.startswith(ids):
                    self.values[place] = value._replace(taints=checked(value.taints))
                    break
        for identity, block in self.blocks.items():
            if block.taints:
                self.blocks[identity] = block._replace(taints=checked(block.taints))

    def note_test(self, value: Value) -> None:
        """Records on every copy of a call's result that something has looked at whether the call failed."""
        for place, held in self.values.items() if value.failure else ():
            if held.failure == value.failure:
                self.values[place] = held._replace(failure=None)

    def recalled(self, taints: Iterable[Taint]) -> tuple[Taint, ...]:
        """Gives taints that are made again the checks that they had before."""
        known = self.checked
        return tuple([one._replace(checks=one.checks | known[one.id]) if one.id in known else one for one in taints])


def merged(states: Iterable[State]) -> list[State]:
    """Merges the paths that agree on their memory, as ESP does (Das, Lerner and Seigle, 2002)."""
    live = [state for state in states if not state.ended]
    if len(live) < 2:
        return live
    groups: dict[Hashable, State] = {}
    for state in live:
        key = _memory(state)
        groups[key] = joined(groups[key], state) if key in groups else state
    return list(groups.values()) if len(groups) <= MAX_STATES else [reduce(joined, groups.values())]


def _memory(state: State) -> Hashable:
    """Paths differ in what they have released, in the sizes that their pointers reach, and in constant lengths."""
    found: list[Hashable] = []
    sized = set()
    for name, block in state.blocks.items():
        if block.released or (block.length and constant(block.length)):
            found.append((name, bool(block.released), constant(block.length)))
        if block.size and block.region in ("stack", "heap") and name[0] != "&":
            sized.add(name)
    if sized:
        pointers = [(place, value) for place, value in state.values.items() if value.block in sized]
        found += [(place, value.block, min(constant(value.exact) or 0, 0)) for place, value in pointers]
    return frozenset(found)


def joined(first: State, second: State) -> State:
    values, others = first.values.copy(), second.values
    for place, one in first.values.items():
        if (other := others.get(place)) is one:
            continue
        if other is not None:
            values[place] = value = either(one, other)
            if value.exact is None and value.taints and one.exact and other.exact and one.block == other.block:
                values[place] = value._replace(exact=_hull(first.bounds, one, second.bounds, other))
        elif _outlasts_merge(place, one):
            values[place] = either(one, one.forgotten())
        else:
            del values[place]
    for place, other in others.items():
        if place not in first.values and _outlasts_merge(place, other):
            values[place] = either(other, other.forgotten())
    blocks = first.blocks | second.blocks
    for name in blocks:
        if (block := first.blocks.get(name)) is not (twin := second.blocks.get(name)):
            blocks[name] = _either_block(block, twin)
    checked = {id_: checks & second.checked[id_] for id_, checks in first.checked.items() if id_ in second.checked}
    return State(values, blocks, first.bounds.joined(second.bounds), checked)


def _outlasts_merge(place: str, value: Value) -> bool:
    """Of what only one path knows, input is kept. A field that was merely read can be read again."""
    return bool(value.taints) and ("." not in place or value.taints[0].source != "field")


def _hull(first: Bounds, one: Value, second: Bounds, other: Value) -> Amount:
    """Returns a symbol that spans two values, as input that is clamped has them."""
    highs = first.most(one.exact, 1), second.most(other.exact, 1)
    low = min(first.least(one.exact, 1), second.least(other.exact, 1))
    is_reached = all(limit.is_sure for limit in highs)
    return symbol(f"~{next(_merges)}", low, max(limit.value for limit in highs), "" if is_reached else LOOSE)


def _either_block(first: Block | None, second: Block | None) -> Block:
    if first is None or second is None:  # One path never made it, or knows nothing of it.
        only = first or second or NO_BLOCK
        return only if only.made else Block(taints=only.taints)
    taints, released_by = united(first.taints, second.taints), first.released_by or second.released_by
    released = first.released if second.released else None
    common = first if first == second else _shared(first, second)
    return common._replace(taints=taints, released=released, released_by=released_by)


def _shared(first: Block, second: Block) -> Block:
    return Block(**{name: own for name in _BLOCK_FIELDS if (own := getattr(first, name)) == getattr(second, name)})
