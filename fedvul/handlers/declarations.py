"""Slips in a method's class that would otherwise give wrong results in silence, or an error far from its cause."""

from dataclasses import MISSING, fields
from typing import Any

from fedvul.core.errors import InputError
from fedvul.core.progress import log


def check_declarations(method: Any) -> None:
    kind, declared = type(method), {item.name: item for item in fields(method)}
    for name in ("needs", "denies"):
        if name in declared or not isinstance(getattr(method, name), set | frozenset):
            raise InputError(f"{kind.__name__}.{name} must be a set, with no annotation: {name} = {{Needs.SOME}}.")
    # What starts empty and has no help text is taken to be something that the method means to remember.
    options = {name for name, item in declared.items() if item.init and item.default_factory is not MISSING}
    suspects = {name for name in options if not declared[name].metadata} | (vars(method).keys() - declared.keys())
    suspects |= {name for name in vars(kind).keys() - declared.keys() if isinstance(vars(kind)[name], dict | list)}
    for name in sorted(suspects - {"defaults", "switches"}):
        if not name.startswith("_") and _is_blank(getattr(method, name)):
            log.warning(
                "%s.%s is not kept for each party from round to round. Declare it as a server_state, client_state or "
                "scratch field, or start its name with _.",
                *(kind.__name__, name),
            )


def _is_blank(value: Any) -> bool:
    return value is None or (type(value) in (dict, list, int, float) and not value)
