"""A state holds what is known at one point of one path, or of several paths that are alike."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import reduce

from fedvul.analysis.facts.values import HIGH, LOW, NO_BLOCK, UNKNOWN, Block, Taint, Value, either, united

#: So many paths are kept apart. Beyond that they are merged, and only what holds on all of them is known.
MAX_STATES = 6


@dataclass(slots=True)
class State:
    """A place is a variable, or a field or an element of one, as `0:request.body`. Globals have no frame number."""

    values: dict[str, Value] = field(default_factory=dict)
    blocks: dict[str, Block] = field(default_factory=dict)
    ended: bool = False  # by a call that never returns

    def copy(self) -> "State":
        return State(self.values.copy(), self.blocks.copy(), self.ended)

    def become(self, states: list["State"]) -> None:
        """Takes on what holds in all of these states. With none, the path has ended."""
        merged = reduce(joined, states) if states else State(self.values, self.blocks, ended=True)
        self.values, self.blocks, self.ended = merged.values, merged.blocks, merged.ended

    def block(self, value: Value) -> Block:
        return self.blocks.get(value.identity, NO_BLOCK)

    def change(self, value: Value, **changes: object) -> None:
        """Changes the block that a value points into."""
        if identity := value.identity:
            self.blocks[identity] = self.blocks.get(identity, NO_BLOCK)._replace(**changes)  # type: ignore[arg-type]

    def taints(self, value: Value) -> tuple[Taint, ...]:
        """Returns the taints of a value, and of what it points to."""
        content = self.block(value).taints
        return united(content, value.taints) if content and value.taints else content or value.taints

    def store(self, place: str, value: Value) -> None:
        self.forget_parts(place)
        self.values[place] = value

    def forget_parts(self, place: str) -> None:
        prefix = f"{place}."
        for part in [name for name in self.values if name.startswith(prefix)]:
            del self.values[part]

    def check(self, taints: Iterable[Taint], checks: Iterable[str]) -> None:
        """Records a check on every copy of these taints. A copy's own bound on that side is no longer known."""
        ids, checks = tuple(f"{taint.id}." for taint in taints), frozenset(checks)
        if not ids or not checks:
            return

        def checked(own: tuple[Taint, ...]) -> tuple[Taint, ...]:
            return tuple(
                item._replace(checks=item.checks | checks) if f"{item.id}.".startswith(ids) else item for item in own
            )

        for place, value in self.values.items():
            if value.taints and (changed := checked(value.taints)) != value.taints:
                keeps = value.block or value.origin == "constant"
                low = value.low if keeps or LOW not in checks else None
                self.values[place] = value._replace(
                    taints=changed, low=low, high=value.high if keeps or HIGH not in checks else None
                )
        for identity, block in self.blocks.items():
            if block.taints:
                self.blocks[identity] = block._replace(taints=checked(block.taints))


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
    blocks = state.blocks
    sized = {name for name, block in blocks.items() if block.size or block.released or block.may_be_null}
    return (
        frozenset(
            (name, blocks[name].length, bool(blocks[name].released), blocks[name].may_be_null)
            for name in sized
            if blocks[name].length or blocks[name].released or blocks[name].may_be_null
        ),
        frozenset((place, value.block, value.exact) for place, value in state.values.items() if value.block in sized),
    )


def joined(first: State, second: State) -> State:
    values = {}
    for place in first.values.keys() | second.values.keys():
        if (one := first.values.get(place)) and (other := second.values.get(place)):
            values[place] = either(one, other)
        elif (only := one or second.values[place]).taints and "." not in place:
            values[place] = either(only, UNKNOWN)
    blocks = {}
    for name in first.blocks.keys() | second.blocks.keys():
        blocks[name] = _either_block(first.blocks.get(name), second.blocks.get(name))
    return State(values, blocks)


def _either_block(first: Block | None, second: Block | None) -> Block:
    if first is None or second is None:  # One path never made it, or knows nothing of it.
        only = first or second or NO_BLOCK
        return only if only.made else Block(taints=only.taints)
    if first is second:
        return first
    common = Block(*(a if a == b else blank for a, b, blank in zip(first, second, NO_BLOCK, strict=True)))  # type: ignore[arg-type]
    released = first.released if first.released and second.released else None
    return common._replace(taints=united(first.taints, second.taints), released=released)
