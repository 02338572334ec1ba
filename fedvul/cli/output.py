"""Standard output may be a full disk, or a pipe whose reader has seen enough. Neither gives the gate's status, 1."""

import io
import sys
from typing import Any

from fedvul.core.errors import InputError


class _Output(io.FileIO):
    """After a failure it discards the rest, so a command goes on to its own result, and Python's last flush passes."""

    _has_failed = False

    def write(self, content: Any) -> int:
        if not self._has_failed:
            try:
                return super().write(content)
            except OSError as error:
                self._has_failed = True
                if not isinstance(error, BrokenPipeError):
                    raise InputError(f"Cannot write to standard output: {error.strerror}.") from error
        return len(content)


def guard_output() -> None:
    if (plain := sys.__stdout__) and sys.stdout is plain and not plain.isatty():
        guarded = io.BufferedWriter(_Output(plain.fileno(), "w", closefd=False))
        sys.stdout = io.TextIOWrapper(guarded, plain.encoding, line_buffering=True)
