"""The `fedvul` command itself has these options, whichever commands are added to it."""

import io
import sys
from typing import Annotated

import typer

import fedvul


def new_app() -> typer.Typer:
    app = typer.Typer(help=fedvul.__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    return app


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fedvul {fedvul.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show it.")] = False,
) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot take every character of users' text
        sys.stdout.reconfigure(errors="backslashreplace")
