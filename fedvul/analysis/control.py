"""Control flow says which statement can run next, and control dependence which branches decide whether it runs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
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
    finals: tuple[int, ...] = ()  # the tries around it that have a `finally`, from the inside out


def control_flow(outline: Outline, is_name: Callable[[str], bool] = is_name) -> list[list[int]]:
    """Returns the successors of each statement. Conditions are not evaluated, so `while (1)` can end too."""
    statements = outline.statements
    end = len(statements) - 1
    labels = {
        outline.tokens[item.span[0]]: index
        for index, item in enumerate(statements)
        if item.kind == "label" and item.span
    }
    computed = set(list(labels.values())[:MAX_SOURCES]) or {end}  # where `goto *address` may lead
    # The end of the `finally` of try number n is the node -n, which is bypassed once its successors are known.
    successors: defaultdict[int, set[int]] = defaultdict(set)
    follows, contexts = [end] * end, [_Context()] * end
    defaulted: set[int] = set()
    aimed_at = defaultdict(set)
    for first, last in (item.target for item in statements if item.target):
        aimed_at[first].add(last)
    exits: dict[tuple[int, int], int] = {}
    repeats: dict[int, int] = {}

    def enter(block: Sequence[int], follow: int, context: _Context) -> int:
        """Tells each statement of a block what surrounds it, and returns the one that runs first."""
        for member, following in pairwise([*block, follow]):
            follows[member], contexts[member] = following, context
        return block[0] if block else follow

    def jump(source: int, target: int, first: int = 0) -> None:
        """Passes through each `finally` that the jump leaves, which are those of the tries from `first` on."""
        for left in contexts[source].finals:
            if left >= first:
                successors[source].add(statements[left].final[0])
                source = -left
        successors[source].add(target)

    def throw(source: int) -> None:
        handler = contexts[source].on_throw
        jump(source, handler or contexts[source].on_return or end, statements[handler].parent + 1 if handler else 0)

    # A parent comes before its children, so one pass hands everything down.
    for index, statement in enumerate(statements[:end]):
        kind, body, tail = statement.kind, statement.body, statement.tail
        follow, context, targets = follows[index], contexts[index], successors[index]
        tokens = outline.texts(statement.positions)
        exits |= {(index, last): follows[last] for last in aimed_at.get(index, ())}
        if kind == "if":
            targets |= {enter(body, follow, context), enter(tail, follow, context)}
        elif kind in ("while", "for", "foreach"):
            again = repeats[index] = enter(tail, index, context)
            targets |= {enter(body, again, context._replace(on_break=follow, on_continue=again)), follow}
        elif kind == "do":
            test = repeats[index] = enter(tail, follow, context)
            targets.add(enter(body, test, context._replace(on_break=follow, on_continue=test)))
        elif kind == "do_while":
            targets |= {statement.parent, follow}
        elif kind == "switch":
            enter(body, follow, context._replace(on_break=follow, switch=index))
        elif kind == "try":
            inner = context
            if final := statement.final:
                successors[-index].add(follows[final[-1]])
                follows[final[-1]] = -index
                inner = context._replace(finals=(index, *context.finals))
            guarded = body[: len(body) - len(statement.otherwise)]
            handler = tail[0] if tail else context.on_throw
            after = enter(statement.otherwise, follow, inner)
            targets |= {enter(guarded, after, inner._replace(on_throw=handler)), *tail[:1]}
            for catch in tail:
                enter([catch], follow, inner)
            for catch, following in pairwise(tail):  # each tests the exception in turn
                successors[catch].add(following)
        elif kind == "goto":
            targets |= computed if "*" in tokens else {labels.get("".join(tokens[1:2]), end)}
        elif kind == "break" and statement.target:
            jump(index, exits[statement.target], statement.target[0])
        elif kind == "continue" and statement.target:
            jump(index, repeats.get(statement.target[1], follow), statement.target[0])
        elif kind == "break":
            targets.add(context.on_break or follow)
        elif kind == "continue":
            targets.add(context.on_continue or follow)
        elif kind == "throw":
            throw(index)
        elif kind == "closure":  # It may run at once, later or never.
            targets |= {enter(body, follow, _Context(on_return=follow)), follow}
        elif kind in ("case", "default") and body:
            targets.add(enter(body, context.on_break or follow, context))
            targets |= {follow} if statement.may_decline else set()
        elif kind == "return":
            jump(index, context.on_return or end)
        elif kind == "simple" and _never_returns(tokens):
            targets.add(end)
        else:
            targets.add(enter(body, follow, context))
        if kind in ("case", "default") and context.switch:
            successors[context.switch].add(index)
            defaulted |= {context.switch} if kind == "default" else set()
        rethrows = kind == "catch" and statement.may_decline and statements[statement.parent].tail[-1:] == [index]
        if (context.on_throw or context.finals) and (rethrows or _may_throw(tokens, is_name)):
            throw(index)
    for index, statement in enumerate(statements):
        if statement.kind == "switch" and index not in defaulted:
            successors[index].add(follows[index])
    # The end of a `finally` can lead only to the end of one that is further out, and so has an earlier try.
    for node in [*sorted((node for node in successors if node < 0), reverse=True), *range(end)]:
        for final_end in [target for target in successors[node] if target < 0]:
            successors[node] = successors[node] - {final_end} | successors[final_end]
    return [sorted(successors[index]) for index in range(end + 1)]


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


def _may_throw(tokens: list[str], is_name: Callable[[str], bool]) -> bool:
    return "new" in tokens or any(after == "(" and is_name(token) for token, after in pairwise(tokens))
