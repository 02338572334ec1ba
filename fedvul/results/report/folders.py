"""Run folders as they are: finished, killed, damaged, or written by an earlier release."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fedvul.core.errors import InputError, first_line
from fedvul.core.storage import read_versioned_json
from fedvul.core.yaml_text import parse_yaml
from fedvul.results import run_folder
from fedvul.results.report.wording import headline_metric, metric_title
from fedvul.results.run_folder import RunFolder

T = TypeVar("T")

#: The folders of a demo, or of any three runs that are to be compared.
ARMS = ("alone", "federated", "pooled")


class Folder:
    """A file that is absent reads as nothing. So does a damaged one, which is noted for the page to name."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damage: dict[str, str] = {}

    def read(self, name: str, parse: Callable[[Path], T]) -> T | None:
        try:
            return parse(self.path / name) if (self.path / name).exists() else None
        except (OSError, ValueError, RecursionError, InputError, pa.ArrowException) as error:
            self.damage[name] = f"{self.path.name}/{name} is damaged, and is left out ({first_line(error)})."
            return None

    def json(self, name: str, newest: int) -> dict[str, Any]:
        """A file of a later format than `newest` is refused."""
        return read_versioned_json(self.path / name, newest) if self.read(name, _version) is not None else {}

    def lines(self, name: str) -> list[dict[str, Any]]:
        return self.read(name, _json_lines) or []

    def table(self, name: str) -> pa.Table | None:
        return self.read(name, lambda path: pq.ParquetFile(path).read(use_threads=False))


class Run(Folder):
    @staticmethod
    def is_in(path: Path) -> bool:
        folder = RunFolder(path)
        return any(file.is_file() for file in (folder.config, folder.metrics, folder.summary))

    @cached_property
    def summary(self) -> dict[str, Any]:
        return self.json("summary.json", run_folder.FORMAT_VERSION)

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        return [line for line in self.lines("metrics.jsonl") if "round" in line]

    @cached_property
    def predictions(self) -> dict[str, np.ndarray]:
        """The numeric columns, by name."""
        table = self.table("predictions.parquet")
        names = {"label", "prediction", "score", "client"}.intersection(table.column_names if table else ())
        return {name: table[name].to_numpy() for name in names if table}

    @cached_property
    def _config(self) -> dict[str, Any]:
        return self.read("config.yaml", lambda path: parse_yaml(path.read_text("utf-8"), path)) or {}

    def setting(self, key: str) -> str:
        """As text, and empty if the run has no such key."""
        value: Any = self._config
        for name in key.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return " + ".join(map(str, value)) if isinstance(value, list) else str(value or "")

    @property
    def method(self) -> str:
        return " + ".join(self.summary.get("method", ())) or self.setting("federate.method")

    @property
    def arm(self) -> str:
        words = self.method.split(" + ")
        return "alone" if "local" in words else "pooled" if "global" in words else "federated"

    @property
    def test(self) -> dict[str, float | None]:
        return self.summary.get("test") or {}

    @property
    def data(self) -> dict[str, Any]:
        return self.summary.get("data") or {}

    @property
    def clients(self) -> list[dict[str, Any]]:
        return self.summary.get("clients") or []

    @property
    def is_finished(self) -> bool:
        """A run that was extended and then killed still has its earlier summary."""
        return bool(self.summary) and len(self.history) <= self.summary.get("rounds", len(self.history))

    @property
    def task(self) -> str:
        return self.setting("data.task")

    @property
    def detects(self) -> bool:
        """Whether it is a run on source code, which alone has constant answers to beat."""
        return "always_safe" in (self.summary.get("baselines") or {})

    @property
    def shares_test_split(self) -> bool:
        """Whether each client's figures are of its own model on all test rows, rather than on its own share."""
        return self.arm == "alone" and self.detects

    @property
    def is_personal(self) -> bool:
        """Whether the clients federated, and each then scored its share with a model of its own."""
        return bool(self.summary.get("own_models"))

    @property
    def metric(self) -> str:
        """The one figure that the page follows."""
        validated = (key[4:] for line in self.history for key in line if key.startswith("val_"))
        defined = [name for name, value in self.test.items() if value is not None]
        return headline_metric(self.task, defined or list(dict.fromkeys(validated)))

    def title(self, metric: str) -> str:
        return metric_title(metric, macro=self.task == "cwe" or len(self.summary.get("classes") or ()) > 2)

    def curve(self, key: str) -> dict[int, float]:
        """By round, where the figure is defined."""
        values = {line["round"]: line.get(key) for line in self.history}
        return {at: value for at, value in values.items() if isinstance(value, int | float) and np.isfinite(value)}


class Runs(dict[str, Run]):
    """One run, or several to be seen side by side, each under the name that the page gives it."""

    @classmethod
    def found_in(cls, folder: Path) -> "Runs":
        if Run.is_in(folder):
            return cls({(run := Run(folder)).arm: run})
        return cls({arm: Run(folder / arm) for arm in ARMS if Run.is_in(folder / arm)})

    @property
    def main(self) -> Run:
        """The run that the others are there to be compared with."""
        return max(self.values(), key=lambda run: (bool(run.summary), run.arm == "federated"))

    @property
    def kind(self) -> str:
        role = {"server": "server", "client": "site"}.get(self.main.setting("distribute.role"), "run")
        return "comparison" if len(self) > 1 else role

    @property
    def tested(self) -> dict[str, Run]:
        """Those with test figures. Figures on other data than the main run's are not comparable, and are left out."""
        same = self.main.summary.get("data_sha256")
        scored = {name: run for name, run in self.items() if run.test and run.data.get("test") != 0}
        return {name: run for name, run in scored.items() if run.summary.get("data_sha256") == same}

    def faults(self) -> list[str]:
        return [fault for run in self.values() for fault in run.damage.values()]


def _version(path: Path) -> int:
    content = json.loads(path.read_bytes())
    if not (isinstance(content, dict) and isinstance(content.get("format_version"), int)):
        raise ValueError("it has no format_version")
    return content["format_version"]


def _json_lines(path: Path) -> list[dict[str, Any]]:
    *whole, last = path.read_bytes().split(b"\n")
    records = [json.loads(line) for line in whole if line.strip()]
    with suppress(ValueError):  # it is empty, or the half of a line that a kill left
        records.append(json.loads(last))
    return [record for record in records if isinstance(record, dict)]
