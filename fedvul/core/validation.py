"""Pydantic checks all that comes from outside: what users write, what peers send, and what is stored."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from numbers import Real
from os import PathLike
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, Union, get_args, get_origin

from annotated_types import Predicate
from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter, ValidationError

from fedvul.core.errors import InputError, first_line, suggest
from fedvul.core.fields import Bounds
from fedvul.core.storage import write_json
from fedvul.core.yaml_text import parse_yaml


class Record(BaseModel):
    """A record is a JSON object with declared fields. It keeps any further fields that it was read with."""

    model_config = ConfigDict(extra="allow", defer_build=True, coerce_numbers_to_str=True)

    @classmethod
    def of(cls, *parts: "Record") -> Self:
        """Joins the given fields of several records. The later ones win."""
        given = ({name: getattr(part, name) for name in part.model_fields_set} for part in parts)
        return cls(**{name: value for fields in given for name, value in fields.items()})

    def as_json(self) -> dict[str, Any]:
        """Returns the fields that were given, so that one which does not apply stays absent."""
        return self.model_dump(exclude_unset=True)


class Stored(Record):
    """A stored record is a whole JSON file, which carries the version of its format."""

    newest_version: ClassVar[int] = 1

    format_version: int = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = json.loads(path.read_bytes())
            version = int(content["format_version"])
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{path} is missing or damaged ({first_line(error)}). Restore it from a copy.") from error
        cls.refuse_if_later(path, version)
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            name = ".".join(map(str, error.errors()[0]["loc"])) or "content"
            raise InputError(f"{path} is damaged: it has no usable {name}. Restore it from a copy.") from error

    @classmethod
    def refuse_if_later(cls, path: Path, version: int) -> None:
        if version > cls.newest_version:
            raise LaterFormat(
                f"{path} has format version {version}, and this fedvul reads up to {cls.newest_version}. "
                "Upgrade fedvul."
            )

    def as_json(self) -> dict[str, Any]:
        return {"format_version": self.newest_version} | super().as_json()

    def write(self, path: Path) -> None:
        write_json(path, self.as_json())


class LaterFormat(InputError):
    """A later release wrote this file."""


def type_fault(value: Any, kind: Any) -> str | None:
    """Says how `value` differs from the annotation `kind`, if it does. Nothing is converted."""
    try:
        _strict(kind).validate_python([value])
    except ValidationError as error:
        for fault in error.errors():
            if type(fault["input"]) is not bool or fault["type"] not in ("int_type", "float_type"):  # as in Python
                wanted = getattr(get_origin(kind) or kind, "__name__", kind) if len(fault["loc"]) == 1 else None
                return f"is a {type(fault['input']).__name__}, not {f'a {wanted}' if wanted else 'what it declares'}"
    return None


@cache
def _strict(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[kind], config=ConfigDict(strict=True, arbitrary_types_allowed=True))


def coerce(name: str, value: Any, kind: Any, bounds: Bounds = Bounds()) -> Any:  # noqa: B008 (frozen)
    """Converts what a user wrote for the option `name` to its declared type.

    The guesses of YAML and yacs are not used: they read `1e-5` as text, `no` as false, and refuse `1` for a float.
    """
    try:
        return _lenient(kind, bounds, repr(kind)).validate_python(value)
    except ValidationError as error:
        fault = error.errors()[0]
        if fault["type"] == "value_error":
            problem = str(fault["ctx"]["error"])
        elif fault["type"] in ("missing", "too_long"):
            problem = f"takes {len(get_args(kind))} values, not {len(fault['input'])}."
        elif fault["type"] == "bool_parsing":
            problem = f"must be true or false, not {fault['input']!r}."
        else:
            wanted = f"{'a whole number' if _counts(kind) else 'a number'} {bounds}".strip()
            problem = f"must be {wanted}, not {str(fault['input'])!r}."
        raise InputError(f"{name} {problem}") from None


def _counts(kind: Any) -> bool:
    return kind is int or any(map(_counts, get_args(kind)))


@cache
def _lenient(kind: Any, bounds: Bounds, spelling: str) -> TypeAdapter[Any]:
    """`spelling` tells `int | float` from `float | int`, which are equal and are not read alike."""
    return TypeAdapter(_as_written(kind, bounds))


def _as_written(kind: Any, bounds: Bounds) -> Any:
    """Extends an annotation to accept the ways in which people write such a value."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin is Literal:
        return Annotated[kind, BeforeValidator(partial(_choice, arguments))]
    parts: list[Any] = [
        part if part is ... else _as_written(part, bounds) for part in arguments if part is not NoneType
    ]
    if origin in (Union, UnionType):
        return Annotated[parts[0] | None, BeforeValidator(_none_if_unset)] if NoneType in arguments else parts[0]
    free: Any = Annotated[Any, BeforeValidator(_guess)]
    if origin in (tuple, list):
        parts = [*(parts or [free]), ...] if origin is tuple and len(parts) < 2 else parts or [free]
        return Annotated[origin[*parts], BeforeValidator(_items)]
    if origin is dict:
        return Annotated[origin[str, parts[1] if parts else free], BeforeValidator(_mapping)]
    if origin in (int, float):
        return Annotated[origin, Predicate(bounds.admit), BeforeValidator(_whole if origin is int else _word)]
    if origin is bool:
        return Annotated[bool, BeforeValidator(_word)]
    return free if origin is Any else Annotated[str, BeforeValidator(_text)]


def _text(value: Any) -> str:
    if not (value is None or isinstance(value, str | Real | PathLike)):
        raise ValueError(f"takes one value, not a {type(value).__name__}.")
    return "" if value is None else str(value)


def _word(value: Any) -> str:
    return _text(value).strip()


def _none_if_unset(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() in ("none", "null", "") else value


def _choice(choices: tuple[Any, ...], value: Any) -> Any:
    known = {str(choice).lower(): choice for choice in choices}
    if (word := _text(value).lower()) not in known:
        raise ValueError(f"cannot be {value!r}. {suggest(word, known)}")
    return known[word]


def _whole(value: Any) -> Any:
    if re.fullmatch(r"\d{1,3}\.000", word := _word(value)):
        raise ValueError(f"{word} could mean {word[:-4]} or {word.replace('.', '')}. Write it with no dot.")
    with suppress(ValueError):
        if not word.isdigit() and float(word).is_integer():  # such as 1e3
            return int(float(word))
    return word


def _items(value: Any) -> Any:
    if isinstance(value, str) and value.strip().startswith(("[", "(")):
        return _parsed(f"[{value.strip()[1:].removesuffix(']').removesuffix(')')}]")
    return value if isinstance(value, list | tuple) else list(filter(None, map(str.strip, _text(value).split(","))))


def _mapping(value: Any) -> dict[str, Any]:
    value = _parsed(value) if isinstance(value, str) else value
    parts = value if isinstance(value, list | tuple) else [value or {}]  # FederatedScope wraps the mapping in a list
    if not all(isinstance(part, Mapping) for part in parts):
        raise ValueError("takes names with values, such as {name: value}.")
    return {str(name): item for part in parts for name, item in part.items()}


def _parsed(text: str) -> Any:
    try:
        return parse_yaml(text, "as written")
    except InputError as error:
        raise ValueError(error) from error


def _guess(value: Any) -> Any:
    """Reads a free-form value, which has no declared type."""
    if isinstance(value, list | tuple):
        return [_guess(_text(item)) for item in value]
    if (text := _text(value)).lower() in ("true", "false"):
        return text.lower() == "true"
    for kind in (int, float):
        with suppress(ValueError):
            if abs(number := kind(text)) < float("inf"):
                return number
    return text
