"""`fedvul report` writes the HTML page of a run, a demo or a study."""

from pathlib import Path
from typing import Annotated

import typer


def report(folder: Annotated[Path, typer.Argument(help="The folder of a run, a demo or a study.")]) -> None:
    """Write report.html there: one page that opens offline, with its figures as SVG beside it."""
    from fedvul.core.progress import printable
    from fedvul.results.report import write_report

    print(printable(write_report(folder)))
