"""A YAML file is read as a tree, and its nested sections become dotted keys."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fedvul.analysis.sources import source_text
from fedvul.core.errors import InputError
from fedvul.core.yaml_text import parse_yaml

Pairs = list[tuple[str, Any]]

_DEEPEST = 6  # deeper than any config key; YAML's aliases can nest without end


def leaves(
    pairs: Iterable[tuple[Any, Any]], opens: Callable[[str], bool] = lambda name: True, depth: int = _DEEPEST
) -> Iterator[tuple[str, Any]]:
    """Yields dotted keys in the order written. A section stays whole if it is empty, or if `opens` is false of it."""
    for name, tree in pairs:
        if not (isinstance(tree, Mapping) and tree and opens(str(name))):
            yield str(name), tree
        elif not depth:
            raise InputError(f"{name} is nested more deeply than any config key.")
        else:
            yield from leaves(((f"{name}.{child}", value) for child, value in tree.items()), opens, depth - 1)


def split_client(name: str) -> tuple[str, str]:
    """Splits off a client's section, if the name has one: ("client_2.", "train.optimizer.lr")."""
    section = re.match(r"client_\d+(\.|$)", name)
    return (section[0], name[section.end() :]) if section else ("", name)


MAX_BYTES = 4 << 20


#: Text copied from a web page has no-break spaces where YAML needs plain ones.
_PASTED_SPACES = re.compile(r"^[ \xa0-]+|:\xa0+", re.MULTILINE)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}. Check the path.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, which no config is. Check the path.")
    text = source_text(content)
    tree = parse_yaml(_PASTED_SPACES.sub(lambda spaces: spaces[0].replace("\xa0", " "), text), path)
    if not isinstance(tree, dict):
        raise InputError(f"{path} must hold keys with values, such as `seed: 1`.")
    return tree
