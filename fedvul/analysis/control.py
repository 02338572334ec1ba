"""Control flow says which statement can run next, and control dependence which branches decide whether it runs."""

from itertools import pairwise
from typing import NamedTuple

from fedvul.analysis.bitsets import MAX_SOURCES, members, propagate, reversed_edges
from fedvul.analysis.form import Outline
from fedvul.analysis.languages.c.vocabulary import NO_RETURN, is_name

_EXITING_MODULES = (["std", "::"], ["sys", "."], ["System", "."], ["process", "."])


class _Context(NamedTuple):
    """A context says where each jump out of a statement leads."""

    on_break: int | None = None
    on_continue: int | None = None
    on_throw: int | None = None
    switch: int | None = None
    on_return: int | None = None


def control_flow(outline: Outline) -> list[list[int]]:
    """Returns the successors of each statement. Conditions are not evaluated, so `while (1)` can end too."""
    statements = outline.statements
    end = len(statements) - 1
    labels = {outline.tokens[item.span[0]]: index for index, item in enumerate(statements) if item.kind == "label"}
    computed = set(list(labels.values())[:MAX_SOURCES]) or {end}  # where `goto *address` may lead
    successors: list[set[int]] = [set() for _ in statements]
    follows, contexts = [end] * end, [_Context()] * end
    defaulted: set[int] = set()

    def enter(block: list[int], follow: int, context: _Context) -> int:
        """Tells each statement of a block what surrounds it, and returns the one that runs first."""
        for member, following in pairwise([*block, follow]):
            follows[member], contexts[member] = following, context
        return block[0] if block else follow

    # A parent comes before its children, so one pass hands everything down.
    for index, statement in enumerate(statements[:end]):
        kind, body, tail = statement.kind, statement.body, statement.tail
        follow, context, targets = follows[index], contexts[index], successors[index]
        tokens = outline.texts(statement.positions)
        if kind == "if":
            targets |= {enter(body, follow, context), enter(tail, follow, context)}
        elif kind in ("while", "for", "foreach"):
            again = enter(tail, index, context)
            targets |= {enter(body, again, context._replace(on_break=follow, on_continue=again)), follow}
        elif kind == "do":
            test = enter(tail, follow, context)
            targets.add(enter(body, test, context._replace(on_break=follow, on_continue=test)))
        elif kind == "do_while":
            targets |= {statement.parent, follow}
        elif kind == "switch":
            enter(body, follow, context._replace(on_break=follow, switch=index))
        elif kind == "try":
            handler = tail[0] if tail else context.on_throw
            targets |= {enter(body, follow, context._replace(on_throw=handler)), *tail[:1]}
            for catch in tail:
                enter([catch], follow, context)
            for catch, following in pairwise(tail):  # each tests the exception in turn
                successors[catch].add(following)
        elif kind == "goto":
            targets |= computed if "*" in tokens else {labels.get("".join(tokens[1:2]), end)}
        elif kind == "break":
            targets.add(context.on_break or follow)
        elif kind == "continue":
            targets.add(context.on_continue or follow)
        elif kind == "throw":
            targets.add(context.on_throw or context.on_return or end)
        elif kind == "closure":  # It may run at once, later or never.
            targets |= {enter(body, follow, _Context(on_return=follow)), follow}
        elif kind in ("case", "default") and body:
            targets.add(enter(body, context.on_break or follow, context))
        elif kind == "return":
            targets.add(context.on_return or end)
        elif kind == "simple" and _never_returns(tokens):
            targets.add(end)
        else:
            targets.add(enter(body, follow, context))
        if kind in ("case", "default") and context.switch:
            successors[context.switch].add(index)
            defaulted |= {context.switch} if kind == "default" else set()
        if context.on_throw and _may_throw(tokens):
            targets.add(context.on_throw)
    for index, statement in enumerate(statements):
        if statement.kind == "switch" and index not in defaulted:
            successors[index].add(follows[index])
    return [sorted(targets) for targets in successors]


def control_dependence(successors: list[list[int]]) -> list[list[int]]:
    """Returns the branches that each statement depends on (Ferrante, Ottenstein and Warren, 1987)."""
    avoidable = _avoidable(successors)
    if not all(avoidable):  # a loop of gotos with no way out gets one, as every other loop has
        end = len(successors) - 1
        successors = [
            [*targets, end] if not avoidable[index] and min(targets, default=end) <= index < end else targets
            for index, targets in enumerate(successors)
        ]
        avoidable = _avoidable(successors)
    decided = [0] * len(successors)
    for branch, targets in enumerate(successors):
        for target in targets if len(targets) > 1 else ():
            # A branch decides what post-dominates a successor, but does not strictly post-dominate the branch.
            decided[branch] |= ~avoidable[target] & (avoidable[branch] | 1 << branch)
    return [branches[:MAX_SOURCES] for branches in reversed_edges([members(mask) for mask in decided])]


def _avoidable(successors: list[list[int]]) -> list[int]:
    """Returns, for each statement, the set of those that do not post-dominate it."""
    count = len(successors)
    generated = [0] * (count - 1) + [(1 << count - 1) - 1]
    return propagate(reversed_edges(successors), generated, [1 << index for index in range(count)])[1]


def _never_returns(tokens: list[str]) -> bool:
    name, *rest = (tokens[2:] if tokens[:2] in _EXITING_MODULES else tokens) or [""]
    return name in NO_RETURN and rest[:1] == ["("]


def _may_throw(tokens: list[str]) -> bool:
    return "new" in tokens or any(after == "(" and is_name(token) for token, after in pairwise(tokens))
