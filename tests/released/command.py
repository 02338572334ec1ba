"""The command line, in this process or in one of its own."""

import io
import socket
import subprocess
import sys
from contextlib import contextmanager, redirect_stdout
from unittest.mock import patch

from fedvul.cli import main


def output(*words):
    """Runs `fedvul WORDS` here, checks that it succeeded, and returns its standard output."""
    with patch.object(sys, "argv", ["fedvul", *map(str, words)]), redirect_stdout(io.StringIO()) as printed:
        try:
            main()
        except SystemExit as end:
            assert not end.code, printed.getvalue()
    return printed.getvalue()


@contextmanager
def started(*words):
    """Runs `fedvul WORDS` in a process that ends with the block."""
    with subprocess.Popen([sys.executable, "-m", "fedvul", *map(str, words)]) as process:
        try:
            yield process
        finally:
            process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
