"""`fedvul show` prints the slices, graphs or neutral form of a source file."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from fedvul.cli.arguments import Plugins
from fedvul.core.errors import InputError, suggest


def show(
    file: Annotated[Path, typer.Argument(help="A source file. Its ending or `#!` line names its language.")],
    view: Annotated[str, typer.Option("--as", help="gadget, sevc, ast, cfg, cpg or neutral.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY VALUE]...", help="Its options, such as cpg.level syntax.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    function: Annotated[str, typer.Option(help="Show only the functions of this name.")] = "",
    plugins: Plugins = None,
) -> None:
    """Show what a model would see: slices with their lines, graphs for Graphviz, or the neutral form."""
    from fedvul.core.plugins import import_plugins
    from fedvul.data.preview import preview

    import_plugins(plugins or ())  # They may add a language.
    report, text = preview(file, _representation(view.lower(), overrides), function)
    print(json.dumps(report, indent=2) if as_json else text)


def _representation(view: str, overrides: list[str] | None) -> Any:
    from fedvul.data.preview import Viewable
    from fedvul.data.representations import REPRESENTATIONS

    entries = REPRESENTATIONS.entries().items()
    kinds = {name: kind for name, kind in entries if issubclass(kind, Viewable)}
    if view not in kinds:
        raise InputError(f"--as cannot be {view!r}. {suggest(view, kinds)}")
    if not overrides:  # the config's catalogue takes seconds to import
        return kinds[view]()
    from fedvul.config.loading import load_config, override_pairs

    for key, _ in override_pairs(overrides):
        if not key.startswith(f"{view}."):
            raise InputError(f"{key} has no effect here. `fedvul config {view}` lists the keys that do.")
    return load_config({"data.representation": view}, overrides).section(view)
