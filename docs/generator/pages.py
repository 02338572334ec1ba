"""Writes keys.md, commands.md and api.md into the folder given. `make reference` does so for docs/."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer

from docs.generator.api import api_sections
from fedvul.cli.app import app
from fedvul.cli.reference import as_words, import_all, key_rows, summary
from fedvul.config.keys import catalogue
from fedvul.config.resolved import Config, all_sections
from fedvul.core.plugins import Registry
from fedvul.core.settings import Key, keys_of
from fedvul.data.partitions import SPLITTERS
from fedvul.results.metrics.figures import METRICS

_NOTICE = "<!-- Written from the code by `make reference`. Change the help texts there, and not this page. -->"

_KEYS_INTRODUCTION = """\
Every key, and every plug-in that a key can name. `fedvul config KEY` and `fedvul list` show the same, with your own
plug-ins too. [Running experiments](running.md#config) says how keys are given. A plug-in's options apply only where
it is chosen, and what it *sets* are defaults, which your own values override."""


def write_pages(folder: Path) -> None:
    for name, page in {"keys.md": _keys_page, "commands.md": _commands_page, "api.md": _api_page}.items():
        (folder / name).write_text("\n\n".join(page()) + "\n", encoding="utf-8")


def _api_page() -> Iterator[str]:
    yield from ("# Python API", _NOTICE.replace("help texts", "docstrings"), *api_sections())


def _keys_page() -> Iterator[str]:
    import_all()
    keys = catalogue()
    groups: dict[str, list[Key]] = {}
    for prefix, settings in sorted(all_sections().items()):
        groups.setdefault(prefix.partition(".")[0] or "General", []).extend(keys_of(settings, prefix))
    choices: dict[str, Registry[Any]] = {**Config.choices, "data.splitter": SPLITTERS, "eval.metrics": METRICS}
    yield from ("# Config keys", _NOTICE, _KEYS_INTRODUCTION)
    yield f"Sections: {_contents(groups)}"
    yield f"Plug-ins: {_contents(choices)}"
    for title, members in groups.items():
        yield from (f"## {title}", _key_table(members))
    for chooser, registry in choices.items():
        yield from (f"## {chooser}", _table(("Name", "What it is"), _plugin_rows(registry)))
        if registry is SPLITTERS:
            yield "A splitter's options are entries of `data.splitter_args`: `lda.alpha` is `data.splitter_args.alpha`."
            yield _key_table(key for name, plugin in registry.entries().items() for key in keys_of(plugin, name))
        elif options := [key for key in keys.values() if key.chosen_by and key.chosen_by[0] == chooser]:
            yield _key_table(options)


def _plugin_rows(registry: Registry[Any]) -> Iterator[tuple[str, str]]:
    for name, plugin in registry.entries().items():
        notes = [summary(plugin)]
        if getattr(plugin, "is_companion", False):
            notes.append(f"Comes with {plugin.asked_for_by()}.")
        if plugin.defaults:
            notes.append(f"Sets {as_words(plugin.defaults.items())}.")
        yield f"`{name}`", " ".join(notes)


def _key_table(keys: Iterable[Key]) -> str:
    rows = ((f"`{name}`", f"`{default}`", notes) for name, default, notes in key_rows(keys))
    return _table(("Key", "Default", "Meaning"), rows)


def _commands_page() -> Iterator[str]:
    commands = dict(_commands("fedvul", typer.main.get_command(app)))
    yield from ("# Commands", _NOTICE)
    yield "`fedvul COMMAND --help` shows the same. `KEY` is a [config key](keys.md)."
    yield _table(("Command", "Does"), ((_link(name), command.help) for name, command in commands.items()))
    for name, command in commands.items():
        arguments = [item for item in command.params if item.param_type_name == "argument"]
        options = [item for item in command.params if item.param_type_name == "option"]
        words = [name, *(_spelling(item) for item in (*arguments, *options) if item in arguments or item.required)]
        words += ["[OPTIONS]"] * any(not item.required for item in options)
        yield from (f"## {name}", command.help, f"```text\n{' '.join(words)}\n```")
        rows = ((f"`{_spelling(item)}`", _default(item), item.help or "") for item in (*arguments, *options))
        yield _table(("Argument", "Default", "Meaning"), rows)


def _commands(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    if hasattr(command, "commands"):
        for word, inner in command.commands.items():
            yield from _commands(f"{name} {word}", inner)
    else:
        yield name, command


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = parameter.name.upper() + "..." * (parameter.nargs < 0)
        return parameter.metavar or (name if parameter.required else f"[{name}]")
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return flags if parameter.is_flag else f"{flags} {parameter.metavar or flags.rpartition('--')[2].upper()}"


def _default(parameter: Any) -> str:
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    if isinstance(parameter.default, bool):
        return "on" if parameter.default else "off"
    return "" if parameter.default in (None, "") else f"`{parameter.default}`"


def _contents(titles: Iterable[str]) -> str:
    return ", ".join(map(_link, titles))


def _link(title: str) -> str:
    return f"[{title}](#{title.lower().replace('.', '').replace(' ', '-')})"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(text: str) -> str:
    """Help is plain text but for its code spans, so what Markdown would take for a tag or emphasis is escaped."""
    escaped = re.sub(r"(`[^`]*`)|[<*]", lambda found: found[1] or f"\\{found[0]}", " ".join(text.split()))
    return escaped.replace("|", "\\|")


if __name__ == "__main__":
    write_pages(Path(sys.argv[1]))
