"""Optional dependencies."""

from importlib.util import find_spec

from fedvul.core.errors import InputError


def require(extra: str, purpose: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(f"{purpose} needs the {extra} extra: pip install 'fedvul[{extra}]'")
