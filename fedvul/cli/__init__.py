"""This is the `fedvul` command. Heavy imports wait inside the commands, so that `--help` answers at once."""

import sys

from fedvul.core.errors import FedvulError, Interrupted, memory_explained


def main() -> None:
    try:
        _run()
    except KeyboardInterrupt:  # It came during the imports, before any command could say how to go on.
        sys.exit(Interrupted.exit_status)


def _run() -> None:
    from fedvul.cli.app import app
    from fedvul.cli.output import guard_output
    from fedvul.core.progress import console, printable, show_logs

    show_logs()
    guard_output()
    try:
        with memory_explained():
            app(prog_name="fedvul")
    except (FedvulError, Interrupted) as error:
        prefix = "Error: " if isinstance(error, FedvulError) else ""
        console.print(prefix + printable(error), style="red", markup=False, emoji=False, soft_wrap=True)
        sys.exit(error.exit_status)
