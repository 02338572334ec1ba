"""The report takes run folders as they are: finished, killed, damaged, or written by an earlier release."""

from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ValidationError, field_validator

from fedvul.core.errors import InputError, first_line
from fedvul.core.validation import LaterFormat, Record
from fedvul.core.yaml_text import parse_yaml
from fedvul.results.metrics.intervals import auc_margin
from fedvul.results.run_folder import RunFolder, read_json_lines
from fedvul.results.summary import ClientResults, Summary
from fedvul.results.wording import direction, headline_metric, metric_title

T = TypeVar("T")

#: A demo has a folder for each of these, as do any three runs that are to be compared.
VARIANTS = ("alone", "federated", "pooled")
#: A run has converged once it is this close to its best validation figure, as a share of that figure.
TOLERANCE = 0.01


class _Lenient(Record):
    """A lenient record keeps a malformed field as it is, so that only the sections that use the field fail."""

    @field_validator("*", mode="wrap")
    @classmethod
    def _keep_malformed(cls, value: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(value)
        except ValidationError:
            return value


class _LenientClient(ClientResults, _Lenient):
    pass


class _LenientSummary(Summary, _Lenient):
    clients: list[_LenientClient] = []  # type: ignore[assignment]


class Run:
    """A run reads an absent file as empty. It does the same for a damaged one, and notes it for the page to name."""

    def __init__(self, path: Path) -> None:
        self.folder = RunFolder(path)
        self.damage: dict[Path, str] = {}
        self.summary: Summary = self.read(self.folder.summary, _LenientSummary.read) or Summary()
        self.has_summary, self.test = bool(self.summary.model_fields_set), self.summary.test
        #: The clients federated, and each then scored its share with a model of its own.
        self.is_personal = bool(self.summary.own_models)

    def read(self, path: Path, parse: Callable[[Path], T]) -> T | None:
        try:
            return parse(path) if path.exists() else None
        except LaterFormat:
            raise
        except (OSError, ValueError, RecursionError, InputError, pa.ArrowException) as error:
            cause = error.__cause__ if isinstance(error.__cause__, OSError | ValueError) else error
            self.damage[path] = f"{path.parent.name}/{path.name} is damaged, and is left out ({first_line(cause)})."
            return None

    def lines(self, path: Path) -> list[dict[str, Any]]:
        return self.read(path, partial(read_json_lines, may_be_cut=True)) or []

    @cached_property
    def history(self) -> list[dict[str, Any]]:
        return [line for line in self.lines(self.folder.metrics) if "round" in line]

    @cached_property
    def predictions(self) -> dict[str, np.ndarray]:
        table = self.read(self.folder.predictions, lambda path: pq.ParquetFile(path).read(use_threads=False))
        numeric = ("label", "prediction", "score", "client")
        return {name: table[name].to_numpy() for name in table.column_names if name in numeric} if table else {}

    @cached_property
    def _config(self) -> dict[str, Any]:
        return self.read(self.folder.config, lambda path: parse_yaml(path.read_text("utf-8"), path)) or {}

    def setting(self, key: str) -> str:
        """Returns a config value as text, which is empty if the run has no such key."""
        value: Any = self._config
        for name in key.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return " + ".join(map(str, value)) if isinstance(value, list) else str(value or "")

    @property
    def method(self) -> str:
        return " + ".join(self.summary.method) or self.setting("federate.method")

    @property
    def variant(self) -> str:
        words = self.method.split(" + ")
        return "alone" if "local" in words else "pooled" if "global" in words else "federated"

    @property
    def rounds_tested(self) -> int:
        return self.summary.rounds or len(self.history)

    @property
    def is_finished(self) -> bool:
        """Counts the rounds too, since a run that was extended and then killed still has its earlier summary."""
        return self.has_summary and len(self.history) <= self.rounds_tested

    @property
    def task(self) -> str:
        return self.setting("data.task")

    @property
    def detects(self) -> bool:
        """Says whether the run is on source code, since only such a run has constant answers as baselines."""
        return "always_safe" in self.summary.baselines

    @property
    def shares_test_split(self) -> bool:
        """Says whether each client's model was tested on all test rows, rather than on the client's own share."""
        return self.variant == "alone" and self.detects

    @property
    def prevalence(self) -> float | None:
        """Infers the vulnerable share of the test split from the accuracy of calling everything safe."""
        safe = self.summary.baselines["always_safe"]["acc"] if self.detects else None
        return None if safe is None else 1 - safe

    @property
    def metric(self) -> str:
        """Names the one figure that the page follows."""
        validated = (key[4:] for line in self.history for key in line if key.startswith("val_"))
        defined = [name for name, value in self.test.items() if value is not None]
        return headline_metric(self.task, defined or list(dict.fromkeys(validated)))

    def title(self, metric: str) -> str:
        return metric_title(metric, macro=self.task == "cwe" or len(self.summary.classes) > 2)

    def curve(self, key: str) -> dict[int, float]:
        """Returns a figure's value in each round in which it is defined."""
        values = {line["round"]: line.get(key) for line in self.history}
        return {at: value for at, value in values.items() if isinstance(value, int | float) and np.isfinite(value)}

    def convergence(self, metric: str) -> int | None:
        """Returns the first round whose validation figure is within `TOLERANCE` of the best."""
        scores = {at: direction(metric) * value for at, value in self.curve(f"val_{metric}").items()}
        if len(scores) < 2:
            return None
        best = max(scores.values())
        return next(at for at, score in scores.items() if score >= best - TOLERANCE * abs(best))

    def margin(self, metric: str, value: Any, size: int | None) -> Any:
        """Returns how far chance in drawing `size` examples could move a value or an array, if that is known."""
        share = self.prevalence
        if metric != "roc_auc" or value is None or not size or share is None or min(share, 1 - share) * size < 1:
            return None
        return auc_margin(value, share * size, (1 - share) * size)

    def margin_on_test(self, metric: str) -> float | None:
        return self.margin(metric, self.test.get(metric), self.summary.data.test)


class Runs(dict[str, Run]):
    """A page shows one run, or several side by side. Each is under the name of its variant."""

    @classmethod
    def found_in(cls, folder: Path) -> "Runs":
        if RunFolder(folder).holds_run():
            return cls({(run := Run(folder)).variant: run})
        return cls({name: Run(folder / name) for name in VARIANTS if RunFolder(folder / name).holds_run()})

    @property
    def main(self) -> Run:
        """Returns the run that the others are compared with."""
        return max(self.values(), key=lambda run: (run.has_summary, run.variant == "federated"))

    @property
    def kind(self) -> str:
        role = {"server": "server", "client": "site"}.get(self.main.setting("distribute.role"), "run")
        return "comparison" if len(self) > 1 else role

    @property
    def tested(self) -> dict[str, Run]:
        """Returns the runs with test figures on the main run's data. Figures on other data do not compare."""
        scored = {name: run for name, run in self.items() if run.test and run.summary.data.test != 0}
        return {name: run for name, run in scored.items() if run.summary.data_sha256 == self.main.summary.data_sha256}
