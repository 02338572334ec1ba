"""Files are written so that a crash or a full disk leaves the old content whole."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fedvul.core.errors import RunError, first_line


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expands `~` in a path. `Path.expanduser` would fail on a name that is no user's."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns the system's refusal to write `path` into a message."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or first_line(error)
        raise RunError(f"Cannot write {path}: {cause}. Free some space or make the folder writable.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to fill with a file or a folder, which replaces `path` once it is complete."""
    side = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield side
            for file in side.rglob("*") if side.is_dir() else [side]:
                _flush(file)
            if side.is_dir() and path.is_dir():
                old = side.with_suffix(".old.partial")
                path.replace(old)
                side.replace(path)
                remove(old)
            else:
                side.replace(path)
    finally:
        remove(side)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as side:
        side.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


def append_json_line(path: Path, content: Any) -> None:
    """Half a line that a crash has left is ended first, so that it does not spoil the new one."""
    with writing(path), path.open("ab+") as file:
        file.seek(max(0, file.tell() - 1))
        ending = b"" if file.read(1) in (b"", b"\n") else b"\n"
        file.write(ending + json.dumps(content).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _flush(path: Path) -> None:
    if path.is_file():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
