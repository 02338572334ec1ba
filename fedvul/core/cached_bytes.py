"""Many large values share one entry of the cache, a folder, which stops growing at a limit."""

import os
import time
import zlib
from contextlib import suppress
from pathlib import Path

from fedvul.core.cache import cache_entry, code_digest, digest, prune, size_limit, warn_unusable
from fedvul.core.progress import log
from fedvul.core.storage import remove

#: The folder leaves room for the cache's other entries.
_SHARE = 0.8
#: Other processes add to it too, so it is measured again so many times on the way to the limit.
_MEASUREMENTS = 100


class CachedBytes:
    """A full folder gives up only values that this run has not used, since a run reads its own in cycles."""

    def __init__(self, kind: str, scope: object) -> None:
        self._kind, self._scope = kind, (scope, code_digest())
        self._folder = cache_entry(kind, self._scope)
        self._limit, self._started = _SHARE * size_limit(), time.time()
        self._allowance, self._closed = 0.0, not self._limit

    def get(self, key: object) -> memoryview | None:
        """Returns the value, or None if it is absent or damaged. The `repr` of `key` is what counts."""
        with suppress(OSError):
            content = memoryview((self._folder / (name := digest(key))).read_bytes())
            if content[-4:] == _checksum(name, content[:-4]):
                with suppress(OSError):
                    os.utime(self._folder / name)
                return content[:-4]
        return None

    def put(self, key: object, value: memoryview) -> None:
        """Writes in place, since the checksum tells a reader that a file is unfinished."""
        try:
            if self._has_room(value.nbytes):
                self._folder.mkdir(0o700, parents=True, exist_ok=True)
                with (self._folder / (name := digest(key))).open("wb") as file:
                    file.writelines([value, _checksum(name, value)])
        except OSError as error:
            warn_unusable(error.strerror)
            self._closed = True

    def _has_room(self, size: int) -> bool:
        if not self._closed and size > self._allowance:
            cache_entry(self._kind, self._scope)  # so that older entries are the ones to make room
            prune()
            self._allowance = self._make_room(max(size, self._limit / _MEASUREMENTS))
            if size > self._allowance:
                self._closed = True
                log.warning(
                    "The cache's %.3g GB for %s are full, so the rest are computed each time. Raise FEDVUL_CACHE_GB.",
                    self._limit / 1e9,
                    self._kind,
                )
        self._allowance -= size
        return not self._closed

    def _make_room(self, wanted: float) -> float:
        """Deletes earlier runs' values, the longest unused first. Returns how many of the wanted bytes are free."""
        files = []
        for file in os.scandir(self._folder) if self._folder.exists() else ():
            with suppress(FileNotFoundError):  # Another process may be at the same task.
                files.append((file.stat().st_mtime, file.stat().st_size, file.path))
        free = self._limit - sum(size for _, size, _ in files)
        for used, size, path in sorted(files):
            if free >= wanted or used >= self._started:
                break
            remove(Path(path))
            free += size
        return min(free, wanted)


def _checksum(name: str, value: memoryview) -> bytes:
    return zlib.crc32(value, zlib.crc32(name.encode())).to_bytes(4, "little")
