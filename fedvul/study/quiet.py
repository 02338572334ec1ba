"""Keeping a hundred runs from saying what one would."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fedvul.core.progress import QUIET_INTERVAL, log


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
    """Lets errors alone through."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)
