"""The folder of one run."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedvul.core.errors import InputError
from fedvul.core.storage import append_json_line, remove, write_bytes, writing
from fedvul.results.summary import Summary

FORMAT_VERSION = Summary.newest_version


def fresh_path(name: str) -> Path:
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path("runs", stem + (f"-{attempt}" if attempt > 1 else "")) for attempt in count(1))
    return next(path for path in paths if not path.exists())


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.metrics = path / "metrics.jsonl"
        self.summary = path / "summary.json"
        self.predictions = path / "predictions.parquet"
        self.model = path / "model"
        self.checkpoint = path / "checkpoint"
        self.deployment = path / "deployment.json"

    def has_config(self, source: object) -> bool:
        """Whether `source` is this run's own config.yaml, whose outdir is this folder and so no wish of the user's."""
        return isinstance(source, str | PathLike) and Path(source).resolve() == RunFolder(self.path.resolve()).config

    def refuse_if_used(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"outdir {self.path} is a file. Choose a folder.")
        own = (self.config, self.metrics, self.summary, self.predictions, self.model, self.checkpoint)
        if found := next((path.name for path in own if path.exists()), None):
            raise InputError(
                f"outdir {self.path} already holds a run (it has {found}), and is never overwritten. "
                f"Choose another outdir, or continue that run with `fedvul resume {self.path}`."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second process out. A folder that was made for the lock and stayed empty is removed again."""
        made = [path for path in (self.path, *self.path.parents) if not path.exists()]
        lock = FileLock(self.path / ".lock")
        try:
            with writing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                with suppress(Timeout):
                    lock.acquire(timeout=3)  # the workers of a killed run take a moment to follow it
            if not lock.is_locked:
                raise InputError(f"Another fedvul process is working in {self.path}. Wait for it, or stop it.")
            for leftover in self.path.glob(".*.partial"):
                remove(leftover)
            yield
        finally:
            if lock.is_locked and not self.config.exists():
                remove(Path(lock.lock_file))
            lock.release()
            for path in made:
                with suppress(OSError):
                    path.rmdir()

    def read_summary(self) -> Summary:
        return Summary.read(self.summary)

    def append_round(self, record: dict[str, Any]) -> None:
        append_json_line(self.metrics, record)

    def trim_to(self, round: int) -> None:
        """A round's line is written before its checkpoint, so there can be one too many, or half of one."""
        lines = self.metrics.read_bytes().splitlines(keepends=True) if self.metrics.exists() else []
        if len(lines) > round:
            write_bytes(self.metrics, b"".join(lines[:round]))

    def history(self) -> list[dict[str, Any]]:
        try:
            return [json.loads(line) for line in self.metrics.read_bytes().splitlines()]
        except (OSError, ValueError) as error:
            raise InputError(f"{self.metrics} is missing or damaged. Restore it from a copy.") from error
