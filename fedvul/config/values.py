"""Turning what a user wrote into the type that a key declares.

YAML's and yacs's own guesses are not used: they read `1e-5` as text, `no` as false, and refuse `1` for a float.
"""

import math
import re
from collections.abc import Mapping
from numbers import Real
from os import PathLike
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from fedvul.config.keys import Key
from fedvul.config.yaml_text import parse_yaml
from fedvul.core.errors import InputError, suggest

_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def coerce(key: Key, value: Any) -> Any:
    return _as(key.type, value, key)


def _as(kind: Any, value: Any, key: Key) -> Any:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        if NoneType in arguments and _is_unset(value):
            return None
        return _as(next(one for one in arguments if one is not NoneType), value, key)
    if origin is Literal:
        choices = {str(choice).lower(): choice for choice in arguments}
        if (word := _text(value, key).lower()) not in choices:
            raise InputError(f"{key.name} cannot be {value!r}. {suggest(word, choices)}")
        return choices[word]
    if origin in (tuple, list):
        return origin(_items(arguments or (Any,), value, key))
    if origin is dict:
        return _mapping(arguments[1] if arguments else Any, value, key)
    if origin is bool:
        if (word := _text(value, key).strip().lower()) not in _TRUTHS:
            raise InputError(f"{key.name} must be true or false, not {value!r}.")
        return _TRUTHS[word]
    if origin in (int, float):
        return _number(origin, value, key)
    return _guess(value, key) if origin is Any else _text(value, key)


def _is_unset(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.lower() in ("none", "null", ""))


def _text(value: Any, key: Key) -> str:
    if not (value is None or isinstance(value, str | Real | PathLike)):
        raise InputError(f"{key.name} takes one value, not a {type(value).__name__}.")
    return "" if value is None else str(value)


def _number(kind: type, value: Any, key: Key) -> Any:
    text = _text(value, key).strip()
    if kind is int and re.fullmatch(r"\d{1,3}\.000", text):
        raise InputError(f"{key.name} {text} could mean {text[:-4]} or {text.replace('.', '')}. Write it with no dot.")
    try:
        number = int(text) if text.isdigit() else float(text)
        valid = math.isfinite(number) and (kind is float or int(number) == number) and key.bounds.admit(number)
    except (ValueError, OverflowError):
        valid = False
    if not valid:
        wanted = f"{'a whole number' if kind is int else 'a number'} {key.bounds}".strip()
        raise InputError(f"{key.name} must be {wanted}, not {text!r}.")
    return kind(number)


def _items(kinds: tuple[Any, ...], value: Any, key: Key) -> list[Any]:
    if isinstance(value, str) and value.strip().startswith(("[", "(")):
        value = parse_yaml(f"[{value.strip()[1:].removesuffix(']').removesuffix(')')}]", key.name)
    elif not isinstance(value, list | tuple):
        value = [part.strip() for part in _text(value, key).split(",") if part.strip()]
    if len(kinds) == 1 or kinds[1] is ...:
        kinds = kinds[:1] * len(value)
    if len(value) != len(kinds):
        raise InputError(f"{key.name} takes {len(kinds)} values, not {len(value)}.")
    return [_as(kind, item, key) for kind, item in zip(kinds, value, strict=True)]


def _mapping(kind: Any, value: Any, key: Key) -> dict[str, Any]:
    if isinstance(value, str):
        value = parse_yaml(value, key.name)
    parts = value if isinstance(value, list | tuple) else [value or {}]  # FederatedScope wraps the mapping in a list
    if not all(isinstance(part, Mapping) for part in parts):
        raise InputError(f"{key.name} takes names with values, such as {{name: value}}, or {key.name}.NAME VALUE.")
    return {str(name): _as(kind, item, key) for part in parts for name, item in part.items()}


def _guess(value: Any, key: Key) -> Any:
    """For free-form values, which have no declared type."""
    if isinstance(value, list | tuple):
        return [_guess(_text(item, key), key) for item in value]
    text = _text(value, key)
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for kind in (int, float):
        try:
            if math.isfinite(number := kind(text)):
                return number
        except (ValueError, OverflowError):
            continue
    return text
