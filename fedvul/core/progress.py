"""Progress and logs go to standard error."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

log = logging.getLogger("fedvul")

#: Seconds between progress lines where standard error is not a terminal.
QUIET_INTERVAL = 30.0


def printable(text: object) -> str:
    """Spells out the control characters in users' text, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Iterates with a bar on a terminal, and with an occasional log line elsewhere. Bars may nest."""
    if sys.stderr and sys.stderr.isatty() and log.isEnabledFor(logging.INFO) and total != 1:
        yield from _with_bar(items, description, total)
        return
    reported = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - reported > QUIET_INTERVAL:
            log.info("%s: %s%s", description, f"{done:,}", f" of {total:,}" if total else "")
            reported = time.monotonic()
        yield item


def _with_bar(items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    from rich.markup import escape
    from rich.progress import MofNCompleteColumn, Progress

    from fedvul.core.terminal import console

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True) as progress:
        yield from progress.track(items, total=total, description=escape(printable(description)))


class ConsoleHandler(logging.Handler):
    """This handler prints log lines above any live display, and never reads them as markup."""

    def emit(self, record: logging.LogRecord) -> None:
        from fedvul.core.terminal import console

        warning = record.levelno >= logging.WARNING
        text = ("Warning: " if warning else "") + printable(record.getMessage())
        console.print(text, style="yellow" if warning else None, markup=False, emoji=False, soft_wrap=True)


def show_logs(verbose: bool = True) -> None:
    """Sends our log to standard error, unless the calling program has set up logging of its own."""
    log.setLevel(logging.INFO if verbose else logging.WARNING)
    if not log.hasHandlers():
        log.addHandler(ConsoleHandler())


@contextmanager
def sparing_logs() -> Iterator[None]:
    """Lets a line through now and then, to show that a long trial is alive."""
    spoke = time.monotonic()

    def passes(record: logging.LogRecord) -> bool:
        nonlocal spoke
        if time.monotonic() - spoke < QUIET_INTERVAL:
            return False
        spoke = time.monotonic()
        return True

    log.addFilter(passes)
    try:
        yield
    finally:
        log.removeFilter(passes)


@contextmanager
def quiet() -> Iterator[None]:
    """Holds back every log line but errors."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
