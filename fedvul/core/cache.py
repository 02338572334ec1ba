"""Entries of the disk caches. Each is named after all that it depends on, code included, so none is ever stale."""

import hashlib
import inspect
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

from fedvul.core.storage import cache_folder

_PACKAGE = Path(__file__).parents[1]
_PARSERS = ("tree-sitter", "tree-sitter-c", "tree-sitter-cpp")
_DAY = 86_400
_DAYS_KEPT = 30
#: Starts an entry's name, since FEDVUL_CACHE may name a folder where other programs keep files under digests too.
_MARK = "fedvul-"
#: Entries, and what a killed process left of one.
_ENTRY = re.compile(rf"\.?{_MARK}[0-9a-f-]{{32,}}\.(arrow|sqlite)(-journal|\.\d+\.partial)?")


def cache_entry(kind: str, name: str) -> Path:
    """Its path. It counts as used today, and the entries of its kind that have long gone unused are deleted."""
    path, now = cache_folder(kind) / f"{_MARK}{name}", time.time()
    try:
        entries = [entry for entry in path.parent.iterdir() if _ENTRY.fullmatch(entry.name)]
    except OSError:  # not there yet, or out of reach, which whoever uses the entry reports
        return path
    for entry in entries:
        with suppress(OSError):  # another process is at the same task, or the cache is read-only
            days = (now - entry.stat().st_mtime) / _DAY
            if entry == path and days > 1:
                os.utime(entry)
            elif days > _DAYS_KEPT:
                entry.unlink()
    return path


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def code_digest(*parts: object) -> str:
    """Covers all source analysis, the modules that define `parts`, and what those import from nearby."""
    modules = [inspect.getmodule(type(part)) for part in parts]
    paths = {*(_PACKAGE / "analysis").glob("*.py"), *_files([module for module in modules if module])}
    contents = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in paths)
    # Code typed into a notebook has no file: its features are reused for as long as its class lives.
    unsaved = [id(type(part)) for part, module in zip(parts, modules, strict=True) if not _file(module)]
    return digest(contents, unsaved, *map(version, _PARSERS))


def _files(modules: list[ModuleType]) -> Iterator[Path]:
    seen = set(modules)
    while modules:
        module = modules.pop()
        if not (path := _file(module)):
            continue
        yield path
        for value in list(vars(module).values()):
            if not (inspect.ismodule(value) or callable(value)) or not (other := inspect.getmodule(value)):
                continue
            # What a package holds depends on what happens to have been imported.
            if other in seen or hasattr(other, "__path__") or not (other_path := _file(other)):
                continue
            if other_path.parent == path.parent or other.__name__.split(".")[0] == module.__name__.split(".")[0]:
                seen.add(other)
                modules.append(other)


def _file(module: ModuleType | None) -> Path | None:
    path = Path(getattr(module, "__file__", None) or "")
    return path if path.is_file() else None
