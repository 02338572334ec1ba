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
from fedvul.results.status.stored import Status
from fedvul.runtime.deployment.kits.kit import Kit


def remember_folder(run: str, folder: Path, kit: Kit | None) -> None:
    with suppress(FedvulError):  # Without the cache, the server can still say which run it needs.
        write_bytes(_entries(kit) / _digest(run.encode()), bytes(folder.resolve()))


def folder_of(run: str, kit: Kit | None) -> Path | None:
    """Returns the folder in which this user has served that run on this machine, if the run is still there."""
    with suppress(OSError, ValueError):
        folder = _named_in(_entries(kit) / _digest(run.encode()))  # It is hashed, since a site supplies it.
        if run.encode() in RunFolder(folder).deployment.read_bytes():
            return folder
    return None


def has_finished(folder: Path) -> bool:
    return bool((status := _status(folder)) and status.state == "finished")


def unfinished_elsewhere(folder: RunFolder, kit: Kit | None) -> str | None:
    """Returns a warning if a run has not begun here, while this federation's latest was left unfinished in another."""
    with suppress(OSError, ValueError):
        latest_first = sorted(_entries(kit).iterdir(), key=os.path.getmtime, reverse=True) if kit else []
        for other in () if folder.metrics.exists() else map(_named_in, latest_first):
            if (status := _status(other)) and status.round and other != folder.path.resolve():
                if status.state not in ("stopped", "failed"):
                    return None
                return (
                    f"This is a new run, while this federation's last one stopped in round {status.round}. To go "
                    f"on with that one, give the server outdir {other}."
                )
    return None


def _status(folder: Path) -> Status | None:
    with suppress(FedvulError):
        return read_status(folder)
    return None


def _entries(kit: Kit | None) -> Path:
    return cache_folder("servers") / _digest(kit.credentials()[0] if kit else b"")


def _named_in(entry: Path) -> Path:
    return Path(os.fsdecode(entry.read_bytes()))


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()[:32]
