"""`fedvul list` and `fedvul config` show the plug-ins and the keys. The reference pages use the same functions."""

import inspect
import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

import typer

from fedvul.cli.arguments import Plugins
from fedvul.core.errors import InputError, suggest

if TYPE_CHECKING:
    from fedvul.core.settings import Key


def list_plugins(
    kind: Annotated[str | None, typer.Argument(help="method, model, peft, data, task, splitter...")] = None,
    plugins: Plugins = None,
) -> None:
    """Show what is registered."""
    from fedvul.cli.tables import print_table
    from fedvul.config.keys import KINDS

    import_all(plugins)
    wanted = kind and kind.lower().removesuffix("s")
    if wanted and wanted not in KINDS:
        raise InputError(f"There is no kind of plug-in called {kind!r}. {suggest(wanted, KINDS)}")
    for name in [wanted] if wanted else KINDS:
        entries = KINDS[name].entries().items()
        rows = [(key, summary(plugin)) for key, plugin in entries if not getattr(plugin, "is_companion", False)]
        print_table((name, ""), rows, numeric=False)


def show_keys(
    key: Annotated[str | None, typer.Argument(help="A key, a section such as `federate`, or a plug-in.")] = None,
    plugins: Plugins = None,
) -> None:
    """Show config keys with their defaults and help."""
    from fedvul.cli.tables import print_table
    from fedvul.config.keys import catalogue, no_such_key

    import_all(plugins)
    keys, wanted = catalogue(), (key or "").lower()
    shown = [item for name, item in keys.items() if not wanted or f"{name.lower()}.".startswith(f"{wanted}.")]
    its_defaults = next((defaults for name, defaults in _plugin_defaults() if name == wanted), None)
    if not shown and its_defaults is None:
        raise no_such_key(wanted, keys)
    if shown:
        print_table(("key", "default", ""), key_rows(shown), numeric=False)
    else:
        print(f"{wanted} has no options of its own.")
    if its_defaults:
        print("Unless you do, it sets:", as_words(its_defaults.items()))


def import_all(plugins: Iterable[str] | None = None) -> None:
    from fedvul.core.plugins import import_contrib, import_plugins

    import_plugins(plugins or ())
    import_contrib()


def summary(plugin: type) -> str:
    return (inspect.getdoc(plugin) or "").split("\n")[0]


def key_rows(keys: Iterable["Key"]) -> list[tuple[str, str, str]]:
    """Returns each key's name, its default, and all that there is to say of it."""
    suited, rows = _plugin_defaults(), []
    for key in keys:
        notes = [key.help]
        if get_origin(key.type) is Literal:
            notes.append(f"One of: {', '.join(map(str, get_args(key.type)))}.")
        if limits := str(key.bounds):
            notes.append(f"{limits.capitalize()}.")
        if key.per_client:
            notes.append("A client can have its own.")
        if others := [(name, defaults[key.name]) for name, defaults in suited if key.name in defaults]:
            notes.append(f"Other defaults: {as_words(others)}.")
        rows.append((key.name, _written(key.default), " ".join(notes)))
    return rows


def as_words(pairs: Iterable[tuple[str, Any]]) -> str:
    return ", ".join(f"{name} {_written(value)}" for name, value in pairs)


def _plugin_defaults() -> list[tuple[str, Mapping[str, Any]]]:
    from fedvul.config.resolved import Config

    return [
        (name, plugin.defaults) for registry in Config.choices.values() for name, plugin in registry.entries().items()
    ]


def _written(value: Any) -> str:
    return value if isinstance(value, str) and value else json.dumps(value, default=str).replace('"', "'")
