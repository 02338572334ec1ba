"""Whether a decoded value is what its annotations declare."""

from collections.abc import Iterable
from dataclasses import is_dataclass
from functools import cache
from itertools import repeat
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

_hints = cache(get_type_hints)


def misfit(value: Any, kind: Any, where: str = "the content") -> str | None:
    """The first place in `value` that does not hold what `kind` says."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return None if any(misfit(value, one) is None for one in arguments) else f"{where} is not a {kind}"
    if origin is Literal:
        return None if type(value) in (str, int) and value in arguments else f"{where} is not one of {arguments}"
    if origin is not Any and not isinstance(value, int | float if origin is float else origin):
        return f"{where} is a {type(value).__name__}, not a {origin.__name__}"
    if isinstance(value, int) and abs(value) >= 1 << 63:
        return f"{where} is too large a number"
    if isinstance(value, tuple) and arguments and ... not in arguments and len(value) != len(arguments):
        return f"{where} has {len(value)} entries, not {len(arguments)}"
    return next(filter(None, (misfit(*part) for part in _parts(value, arguments, where))), None)


def _parts(value: Any, arguments: tuple[Any, ...], where: str) -> Iterable[tuple[Any, Any, str]]:
    if is_dataclass(value):
        hints = _hints(type(value))  # type: ignore[arg-type]
        return [(item, hints[name], f"{type(value).__name__}.{name}") for name, item in vars(value).items()]
    if isinstance(value, dict):
        kinds = arguments or (Any, Any)
        return [(item, kind, where) for pair in value.items() for item, kind in zip(pair, kinds, strict=True)]
    if isinstance(value, list | tuple):
        fixed = isinstance(value, tuple) and arguments and ... not in arguments
        return zip(value, arguments if fixed else repeat(arguments[0] if arguments else Any), repeat(where))
    return ()
