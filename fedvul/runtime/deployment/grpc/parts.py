"""The parts of a body are kept in files named by their SHA-256, whole or as far as they have come.

They are only a cache: a part is checked against its name whenever it is used, and is fetched again if it differs.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fedvul.core.storage import remove
from fedvul.runtime.deployment.grpc.frames import CHUNK, Damaged


class Part(NamedTuple):
    sha256: str
    size: int


class PartFile:
    def __init__(self, path: Path, size: int) -> None:
        self.path, self.size, self.held, self._hash = path, size, 0, hashlib.sha256()
        with suppress(FileNotFoundError), path.open("rb") as file:
            while block := file.read(CHUNK):
                self._hash.update(block)
                self.held += len(block)
            os.utime(path)
        if self.held >= size and not self._is_right():
            remove(path)
            self.held, self._hash = 0, hashlib.sha256()

    def complete(self, read: Callable[[int], memoryview]) -> None:
        """Adds what is missing. `read` returns the next bytes, at least one and at most as many as it is asked for."""
        if self.held == self.size:
            return
        # Not in append mode, since the thread of a dropped link may still be writing the same bytes.
        with os.fdopen(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(self.held)
            while self.held < self.size:
                block = read(self.size - self.held)
                self.held += file.write(block)
                file.flush()
                self._hash.update(block)
        if not self._is_right():
            remove(self.path)
            raise Damaged("a part of a message does not have the hash that was declared")

    def _is_right(self) -> bool:
        return self.held == self.size and self._hash.hexdigest() == self.path.name


class PartStore:
    """With `keeps_earlier`, it holds as much again of earlier bodies, so that a model outlasts the messages between."""

    def __init__(self, folder: Path, keeps_earlier: bool) -> None:
        self.folder, self._keeps_earlier, self._spare = folder, keeps_earlier, 0

    def prepare(self, parts: list[Part]) -> list[PartFile]:
        """Makes room for a body, and returns a file for each of its parts. Equal parts share one."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if self._keeps_earlier:
            self._spare = max(self._spare, sum(part.size for part in parts))
        names, room = {part.sha256 for part in parts}, self._spare
        others = [(path.stat(), path) for path in self.folder.iterdir() if path.name not in names]
        for status, path in sorted(others, key=lambda other: -other[0].st_mtime_ns):
            if (room := room - max(status.st_size, 1)) < 0:
                remove(path)
        files = {part: PartFile(self.folder / part.sha256, part.size) for part in set(parts)}
        return [files[part] for part in parts]
