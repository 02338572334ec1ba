"""Named hooks, placed by name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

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
    """Marks a method as a hook, named as the method is. It runs last on its trigger unless placed by another's name."""
    if trigger not in TRIGGERS:
        raise InputError(f"There is no hook trigger {trigger!r}. {suggest(trigger, TRIGGERS)}")
    if sum(anchor is not None for anchor in (before, after, instead_of)) > 1:
        raise InputError("A hook takes one of before, after and instead_of.")

    def mark(function: Any) -> Any:
        function.placement = Placement(trigger, before, after, instead_of)
        return function

    return mark


class Hooks:
    def __init__(self, owners: Iterable[object]) -> None:
        self._chains: dict[str, list[tuple[str, Callable[[TrainContext], None]]]] = {name: [] for name in TRIGGERS}
        self._replaced_by: dict[tuple[str, str], str] = {}
        for owner in owners:
            for name, placement in marked_members(type(owner), "placement"):  # type: ignore[arg-type]
                self._place(label_of(owner), name, getattr(owner, name), placement)

    def fire(self, trigger: str, ctx: TrainContext) -> None:
        for _, function in self._chains[trigger]:
            function(ctx)

    def _place(self, owner: str, name: str, function: Callable[[TrainContext], None], where: Placement) -> None:
        chain = self._chains[where.trigger]
        names = [existing for existing, _ in chain]
        anchor = where.before or where.after or where.instead_of
        if anchor is None:
            chain.append((name, function))
        elif anchor not in names:
            raise InputError(f"{owner}: {where.trigger} has no hook named {anchor!r}. {suggest(anchor, names)}")
        elif where.instead_of:
            if (rival := self._replaced_by.setdefault((where.trigger, anchor), owner)) != owner:
                raise InputError(f"{rival} and {owner} both replace the hook {anchor}. Drop one.")
            chain[names.index(anchor)] = (anchor, function)  # it keeps the name, so others can still be placed by it
        else:
            chain.insert(names.index(anchor) + bool(where.after), (name, function))
