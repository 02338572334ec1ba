"""One self-contained HTML page about a run, a demo or a study. It reads their folders, and needs no torch."""

from os import PathLike
from pathlib import Path

from fedvul.core.errors import first_line
from fedvul.core.progress import log
from fedvul.core.storage import user_path

PAGE = "report.html"


def write_report(folder: str | PathLike[str]) -> Path:
    """Writes the page, with its figures as SVG files beside it, and returns its path."""
    from fedvul.results.report.writing import write_page

    path = user_path(folder) / PAGE
    write_page(path)
    return path


def write_report_or_warn(folder: Path) -> Path | None:
    """For the end of a run or a study, which a page must not undo."""
    try:
        return write_report(folder)
    except Exception as error:
        log.debug("The failure in full:", exc_info=True)
        log.warning("No report was written (%s). Try again with `fedvul report %s`.", first_line(error), folder)
        return None
