"""`fedvul status` says how a server or a site stands. It loads neither torch nor gRPC."""

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedvul.core.errors import InputError

if TYPE_CHECKING:
    from fedvul.results.status.stored import Status

_SECONDS_BETWEEN_LOOKS = 2.0


def status(
    folder: Annotated[Path, typer.Argument(help="The outdir of a server or a site.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON; with --watch, one line each time.")] = False,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="Print Prometheus's text format.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Repeat until the run finishes or goes down.")] = False,
) -> None:
    """Show how a run stands. Exits with 0 if all is well, 1 if there are warnings, and 3 if it is down."""
    from rich.console import Console

    from fedvul.core.storage import user_path
    from fedvul.results.status.prometheus import as_prometheus
    from fedvul.results.status.reading import read_status

    if as_json and prometheus:
        raise InputError("--json and --prometheus are two formats. Give one.")
    while True:
        found = read_status(user_path(folder))
        if as_json:
            content = found.as_json() | {"exit_status": found.exit_status}
            print(json.dumps(content, indent=None if watch else 2), flush=True)
        elif prometheus:
            print(as_prometheus(found), end="", flush=True)
        else:
            if watch:
                Console().clear()  # It does nothing to a pipe.
            print(_in_words(found), end="\n\n" if watch else "\n", flush=True)
        if not (watch and found.is_live):
            raise typer.Exit(found.exit_status)
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _in_words(found: "Status") -> str:
    from fedvul.core.progress import printable
    from fedvul.results.status.wording import SITE_COLUMNS, details, headline, site_row

    now = found.updated if found.updated and not found.is_live else time.time()
    rows = [SITE_COLUMNS, *(site_row(site, now) for site in found.sites)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows] if found.sites else []
    remarks = [*(f"Warning: {text}" for text in found.warnings), *(f"Note: {text}" for text in found.notes)]
    paragraphs = ([headline(found), *details(found)], table, remarks)
    return printable("\n\n".join("\n".join(lines) for lines in paragraphs if lines))
