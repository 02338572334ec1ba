"""Events reach handlers in two ways. A question has one handler, whose answer is used; a notice goes to them all."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, Generic, TypeVar

from fedvul.core.errors import InputError

A = TypeVar("A")
F = TypeVar("F", bound=Callable[..., Any])


class Question(Generic[A]):
    """A question has one handler, so a method's handler replaces the default one. Any other event is a notice."""


def on(event: type, *, order: int = 0) -> Callable[[F], F]:
    """Marks a method as the handler of an event, or of the messages that carry this type of payload.

    A notice reaches its handlers by rising `order`, and those of equal order as their methods are listed.
    """
    if not isinstance(event, type):
        raise InputError(f"@on takes the class of an event or a payload, as in @on(events.StepGlobal), not {event!r}.")

    def mark(handler: Any) -> Any:
        handler.handles = getattr(handler, "handles", {}) | {event: order}
        return handler

    return mark


@cache
def marked_members(cls: type, mark: str) -> list[tuple[str, Any]]:
    """Returns the name and the mark of each member that a decorator has marked, in the order written."""
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    return [(name, getattr(member, mark)) for name, member in members.items() if hasattr(member, mark)]


def handles(owner: object, event: type) -> bool:
    kind: type = type(owner)
    return event in _routes((kind,))


def label_of(owner: object) -> str:
    """Says how the user asked for a plug-in, so that a refusal can name the key."""
    return getattr(owner, "label", type(owner).__name__)


@cache
def _routes(kinds: tuple[type, ...]) -> dict[type, list[tuple[int, str]]]:
    """Lists each event's handlers as (owner's position, name). It is cached, as each message builds a client."""
    routes = defaultdict(list)
    for position, kind in enumerate(kinds):
        for name, orders in marked_members(kind, "handles"):
            for event, order in orders.items():
                routes[event].append((0 if issubclass(event, Question) else order, position, name))
    return {event: [route[1:] for route in sorted(found, key=itemgetter(0))] for event, found in routes.items()}


def refuse_rival_answers(plugins: Sequence[object]) -> None:
    for event, routes in _routes(tuple(map(type, plugins))).items():
        if issubclass(event, Question) and (first := routes[0][0]) != (last := routes[-1][0]):
            raise InputError(
                f"{label_of(plugins[first])} and {label_of(plugins[last])} both decide {event.__name__}, so they "
                "cannot run together. Drop one of them."
            )


class Handlers:
    """A worker's handlers are those of its `defaults`, and then those of its `plugins`."""

    def __init__(self, defaults: Sequence[object], plugins: Sequence[object]) -> None:
        refuse_rival_answers(plugins)
        self._owners = (*defaults, *plugins)
        self._routes = _routes(tuple(map(type, self._owners)))

    def ask(self, question: Question[A]) -> A:
        position, name = self._routes[type(question)][-1]
        return getattr(self._owners[position], name)(question)

    def tell(self, notice: object, kind: type | None = None) -> None:
        for position, name in self._routes.get(kind or type(notice), ()):
            getattr(self._owners[position], name)(notice)

    def knows(self, kind: type) -> bool:
        return kind in self._routes
