"""A user can act on each of these failures. Its message names the cause and the remedy."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec


class FedvulError(Exception):
    """The command line reports this failure in one message, with no traceback."""

    exit_status = 1


class InputError(FedvulError):
    """A config, a data file or a model folder cannot be used."""

    exit_status = 2


class RunError(FedvulError):
    """A run that started could not go on."""


class Refused(Exception):
    """Something that a peer sent is unacceptable. The message is the reason, as a clause: "it is too large"."""


class Interrupted(BaseException):
    """The user pressed Ctrl-C, and is told how to go on. It passes through `except Exception`."""

    exit_status = 130


@contextmanager
def memory_explained() -> Iterator[None]:
    """Turns a lack of memory into a message. Torch reports one as a plain RuntimeError."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (isinstance(error, MemoryError) or re.search("can't allocate memory|out of memory", str(error))):
            raise
        raise RunError(
            "Memory ran out. Choose a smaller model, a lower dataloader.batch_size, or fewer processes."
        ) from error


@contextmanager
def needing_full_install(purpose: str, remedy: str = "") -> Iterator[None]:
    """Turns a failed import into a message, in the small install that only scans."""
    try:
        yield
    except ModuleNotFoundError as error:
        _refuse_if_small(purpose, str(error.name).partition(".")[0], remedy)
        raise


def _refuse_if_small(purpose: str, needed: str, remedy: str = "") -> None:
    """Goes by what is installed under that name, since torch or Arrow may be there for another program."""
    from importlib.metadata import distributions

    if list(distributions(name="fedvul-scan")):
        cause = f"{purpose} needs {needed}, which fedvul-scan leaves out."
        install = "For the full fedvul, run `pip uninstall fedvul-scan`, and then `pip install .` in its repository."
        raise InputError(" ".join(filter(None, (cause, remedy, install))))


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest known word, or all of them if none is near and they are few."""
    choices = sorted(known)
    if nearest := get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if len(choices) <= 30 else "`fedvul config` lists every key."


def first_line(error: BaseException) -> str:
    """Returns the first line of a library's exception, to quote inside one of our messages."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def require(extra: str, purpose: str, *modules: str) -> None:
    """Refuses `purpose` with the command that installs the `extra`, unless these modules are installed."""
    if not all(map(find_spec, modules)):
        _refuse_if_small(purpose, f"the {extra} extra")
        raise InputError(f"{purpose} needs the {extra} extra: pip install 'fedvul[{extra}]'")
