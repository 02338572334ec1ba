"""A digest of the code that computes features, so that editing any of it never serves stale ones."""

import hashlib
import inspect
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

_PACKAGE = Path(__file__).parents[1]
_PARSERS = ("tree-sitter", "tree-sitter-c", "tree-sitter-cpp")


def code_digest(*parts: object) -> str:
    """Covers all source analysis, the modules that define `parts`, and what those import from nearby."""
    modules = [inspect.getmodule(type(part)) for part in parts]
    paths = {*(_PACKAGE / "analysis").glob("*.py"), *_files([module for module in modules if module])}
    contents = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in paths)
    # Code typed into a notebook has no file: its features are reused for as long as its class lives.
    unsaved = [id(type(part)) for part, module in zip(parts, modules, strict=True) if not _file(module)]
    return hashlib.sha256(repr((contents, unsaved, [version(name) for name in _PARSERS])).encode()).hexdigest()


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
