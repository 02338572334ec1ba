"""A spool keeps values that arrive before their turn."""

import tempfile
from pathlib import Path
from typing import Any

from fedvul.core.codec import decode, payload_bytes, pieces
from fedvul.core.paging import LARGE, mapped, release_pages
from fedvul.core.storage import writing

_ALIGNMENT = 64


class Spool:
    """Values stay in memory up to a budget. The rest go into one nameless file, which a crash cannot leave behind."""

    def __init__(self, folder: Path | None = None, budget: int = 16 << 20) -> None:
        self._folder = folder
        self._room = budget
        self._held: dict[Any, tuple[Any, int]] = {}
        self._spilled: dict[Any, tuple[int, int]] = {}
        self._file: Any = None

    def __contains__(self, key: Any) -> bool:
        return key in self._held or key in self._spilled

    def put(self, key: Any, value: Any) -> None:
        size = payload_bytes(value)
        if size <= self._room:
            self._held[key] = (value, size)
            self._room -= size
            return
        with writing(self._folder or Path(tempfile.gettempdir())):
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115 (closed by take)
            self._file.write(bytes(-self._file.seek(0, 2) % _ALIGNMENT))
            self._spilled[key] = (self._file.tell(), sum(map(self._file.write, pieces(value))))
            self._file.flush()
        release_pages()

    def take(self, key: Any) -> Any:
        if key in self._held:
            value, size = self._held.pop(key)
            self._room += size
            return value
        offset, size = self._spilled.pop(key)
        self._file.seek(offset)
        value = decode(
            self._file.read(size) if size < LARGE else memoryview(mapped(self._file))[offset : offset + size]
        )
        if not self._spilled:
            self._file.close()
            self._file = None
        return value
