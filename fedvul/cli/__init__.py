"""This is the `fedvul` command. Heavy imports wait inside the commands, so that `--help` answers at once."""

import atexit
import gc
import os
import sys
from collections.abc import Callable

from fedvul.core.errors import FedvulError, Interrupted, memory_explained, needing_full_install


def main() -> None:
    try:
        _run()
    except KeyboardInterrupt:  # It came during the imports, before any command could say how to go on.
        sys.exit(Interrupted.exit_status)


def _run() -> None:
    app = _scan_app() if sys.argv[1:2] == ["scan"] else _whole_app()
    from fedvul.cli.output import guard_output
    from fedvul.core.progress import printable, show_logs

    show_logs()
    guard_output()
    try:
        with memory_explained(), needing_full_install("This command"):
            app(prog_name="fedvul")
    except (FedvulError, Interrupted) as error:
        from fedvul.core.terminal import console

        prefix = "Error: " if isinstance(error, FedvulError) else ""
        console.print(prefix + printable(error), style="red", markup=False, emoji=False, soft_wrap=True)
        sys.exit(error.exit_status)


def _whole_app() -> Callable[..., object]:
    from fedvul.cli.app import app

    return app


def _scan_app() -> Callable[..., object]:
    """A scan of one file is mostly start-up, so it builds no other command, and seldom looks for garbage."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Python would go through every object once more as it ends.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # It would search every installed package for one.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's threads would spin on the cores of the workers.
    from fedvul.cli.root import new_app
    from fedvul.cli.scan import scan

    (app := new_app()).command()(scan)
    return app
