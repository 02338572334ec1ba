"""Results that a later scan reuses. They are filed under all that they depend on, so none is ever stale."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from fedvul.core.cache import cache_entry, digest
from fedvul.core.errors import first_line
from fedvul.core.progress import log
from fedvul.core.storage import remove

T = TypeVar("T")

_LIBRARIES = ("tree-sitter", "tree-sitter-c", "tree-sitter-cpp", "torch", "transformers", "tokenizers", "peft")
_SAVE_INTERVAL = 5.0  # seconds of work that a killed scan can lose
_KEYS_A_QUERY = 900  # under the limit of any SQLite


class Cache:
    """JSON values in an SQLite file, which several scans may share. With no `scope` it keeps nothing."""

    def __init__(self, scope: str | None) -> None:
        self._path = None if scope is None else cache_entry("scan", f"{digest(scope, _program())}.sqlite")

    def fetch(self, kind: str, items: Sequence[str], compute: Callable[[list[str]], Iterable[Any]]) -> list[Any]:
        """A value for each item. `compute` gets those that are not known, once each and shortest first, if any."""
        keys = [digest(kind, item) for item in items]
        known = self._read(keys)
        missing = {key: item for key, item in zip(keys, items, strict=True) if key not in known}
        order = sorted(missing, key=lambda key: len(missing[key]))
        unsaved, saved_at = [], time.monotonic()
        try:
            for key, value in zip(order, compute([missing[key] for key in order]) if order else (), strict=True):
                known[key] = json.dumps(value)
                unsaved.append((key, known[key]))
                if time.monotonic() - saved_at > _SAVE_INTERVAL:
                    self._write(unsaved)
                    unsaved, saved_at = [], time.monotonic()
        finally:
            self._write(unsaved)
        return json.loads(f"[{','.join(known[key] for key in keys)}]")

    def _read(self, keys: list[str]) -> dict[str, str]:
        def select(database: sqlite3.Connection) -> dict[str, str]:
            found: dict[str, str] = {}
            for start in range(0, len(keys), _KEYS_A_QUERY):
                some = keys[start : start + _KEYS_A_QUERY]
                found.update(
                    database.execute(f"SELECT * FROM results WHERE key IN ({','.join('?' * len(some))})", some)
                )
            return found

        return self._transact(select) or {}

    def _write(self, rows: list[tuple[str, str]]) -> None:
        if rows:
            self._transact(lambda database: database.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", rows))

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        """No connection stays open, since workers are forked in between. A cache that fails never stops a scan."""
        if self._path is None:
            return None
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=30)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID")
                return work(database)
        except (OSError, sqlite3.OperationalError) as error:
            log.warning("Going on without the cache %s: %s.", self._path, first_line(error))
            self._path = None
        except sqlite3.DatabaseError as error:
            log.warning("The cache %s was damaged (%s), and starts afresh.", self._path, first_line(error))
            remove(self._path)
        return None


@cache
def _program() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest(hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest(), *map(version, _LIBRARIES))
