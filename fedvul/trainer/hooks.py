"""A hook is a method that the trainer calls at a trigger. It can be placed by the name of another hook."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from fedvul.core.errors import InputError, suggest
from fedvul.core.events import label_of, marked_members
from fedvul.trainer.context import TrainContext

F = TypeVar("F", bound=Callable[..., None])

TRIGGERS = (
    "on_fit_start",
    "on_epoch_start",
    "on_batch_start",
    "on_batch_forward",
    "on_batch_backward",
    "on_before_step",
    "on_batch_end",
    "on_epoch_end",
    "on_fit_end",
)


@dataclass(frozen=True)
class Placement:
    trigger: str
    before: str | None
    after: str | None
    instead_of: str | None


def hook(
    trigger: str, *, before: str | None = None, after: str | None = None, instead_of: str | None = None
) -> Callable[[F], F]:
    """Marks a method as a hook of the same name. It runs last on its trigger, unless placed by another hook's name."""
    if trigger not in TRIGGERS:
        raise InputError(f"There is no hook trigger {trigger!r}. {suggest(trigger, TRIGGERS)}")
    if sum(anchor is not None for anchor in (before, after, instead_of)) > 1:
        raise InputError("A hook takes one of before, after and instead_of.")

    def mark(function: Any) -> Any:
        function.placement = Placement(trigger, before, after, instead_of)
        return function

    return mark


class _Link(NamedTuple):
    name: str  # what others are placed by
    owner: int
    member: str


#: The chains of each sequence of classes are kept, since a trainer is built for every task.
_CHAINS: dict[tuple[type, ...], dict[str, list[_Link]]] = {}


class Hooks:
    def __init__(self, owners: Sequence[object]) -> None:
        if (kinds := tuple(map(type, owners))) not in _CHAINS:
            _CHAINS[kinds] = _chains(owners)
        self._chains = {
            trigger: [getattr(owners[owner], member) for _, owner, member in chain]
            for trigger, chain in _CHAINS[kinds].items()
        }

    def fire(self, trigger: str, ctx: TrainContext) -> None:
        for call in self._chains[trigger]:
            call(ctx)


def _chains(owners: Sequence[object]) -> dict[str, list[_Link]]:
    chains: dict[str, list[_Link]] = {trigger: [] for trigger in TRIGGERS}
    replaced_by: dict[tuple[str, str], str] = {}
    for position, owner in enumerate(owners):
        for name, where in marked_members(type(owner), "placement"):  # type: ignore[arg-type]
            chain, label = chains[where.trigger], label_of(owner)
            names, anchor = [link.name for link in chain], where.before or where.after or where.instead_of
            if anchor is None:
                chain.append(_Link(name, position, name))
            elif anchor not in names:
                raise InputError(f"{label}: {where.trigger} has no hook named {anchor!r}. {suggest(anchor, names)}")
            elif where.instead_of:
                if (rival := replaced_by.setdefault((where.trigger, anchor), label)) != label:
                    raise InputError(f"{rival} and {label} both replace the hook {anchor}. Drop one.")
                chain[names.index(anchor)] = _Link(anchor, position, name)
            else:
                chain.insert(names.index(anchor) + (1 if where.after else 0), _Link(name, position, name))
    return chains
