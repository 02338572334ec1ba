"""The cache remembers the folder of each server's run, so that a server started in another can be pointed to it."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from fedvul.core.cache import cache_folder
from fedvul.core.errors import FedvulError
from fedvul.core.storage import write_bytes
from fedvul.results.run_folder import RunFolder
from fedvul.results.status.reading import read_status

_KIND = "servers"


def remember_folder(run: str, folder: Path) -> None:
    with suppress(FedvulError):  # Without the cache, the server can still say which run it needs.
        write_bytes(_entry(run), bytes(folder.resolve()))


def folder_of(run: str) -> RunFolder | None:
    """Returns the folder in which this user has served that run on this machine, if the run is still there."""
    with suppress(OSError, ValueError):
        folder = RunFolder(Path(os.fsdecode(_entry(run).read_bytes())))
        if run.encode() in folder.deployment.read_bytes():
            return folder
    return None


def has_finished(folder: RunFolder) -> bool:
    with suppress(FedvulError):
        return read_status(folder.path).state == "finished"
    return False


def _entry(run: str) -> Path:
    """The name is a hash, since a site supplies `run`."""
    return cache_folder(_KIND) / sha256(run.encode(errors="replace")).hexdigest()
