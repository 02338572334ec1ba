"""Nested sections as dotted keys."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from fedvul.core.errors import InputError

Pairs = list[tuple[str, Any]]

_DEEPEST = 6  # deeper than any config key; YAML's aliases can nest without end


def leaves(
    pairs: Iterable[tuple[Any, Any]], opens: Callable[[str], bool] = lambda name: True, depth: int = _DEEPEST
) -> Iterator[tuple[str, Any]]:
    """In the order written. A section stays whole if it is empty, or if `opens` is false of its dotted name."""
    for name, tree in pairs:
        if not (isinstance(tree, Mapping) and tree and opens(str(name))):
            yield str(name), tree
        elif not depth:
            raise InputError(f"{name} is nested more deeply than any config key.")
        else:
            yield from leaves(((f"{name}.{child}", value) for child, value in tree.items()), opens, depth - 1)


def split_client(name: str) -> tuple[str, str]:
    """A client's section, if the name starts with one, and the rest: ("client_2.", "train.optimizer.lr")."""
    section = re.match(r"client_\d+(\.|$)", name)
    return (section[0], name[section.end() :]) if section else ("", name)
