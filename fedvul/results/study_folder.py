"""A study's folder holds its manifest, `study.json`, and a run folder for each cell of its grids."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from fedvul.core.errors import InputError
from fedvul.core.validation import Record, Stored
from fedvul.results.run_folder import RunFolder


@dataclass(frozen=True)
class TableLayout:
    name: str
    title: str
    rows: list[str]  # Each is an axis, "cwe" or "metric".
    columns: list[str]
    metrics: list[str]
    where: dict[str, list[str]]
    compare: list[str]  # The best is sought among the figures that differ only in these axes.
    show: list[str]
    most_cwes: int


class PartRecord(Record):
    """A part is one grid of a study. Each of its axes has a list of labels."""

    name: str
    title: str
    axes: dict[str, list[str]]
    baseline: dict[str, str]
    metrics: list[str]  # It is empty where the study leaves them to the task.
    tables: list[TableLayout] = []


class CellRecord(Record):
    """A cell is one point of a grid with one seed. Cells that are the same run share a folder."""

    part: str
    labels: dict[str, str]
    seed: int
    values: dict[str, Any] = {}
    folder: str
    status: Literal["pending", "done", "failed"] = "pending"
    error: str | None = None


class StudyManifest(Stored):
    name: str = ""
    title: str = ""
    seeds: list[int]
    parts: list[PartRecord]
    cells: list[CellRecord]


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "study.json"

    def run(self, cell_id: str) -> Path:
        return self.path / "cells" / cell_id

    def log(self, cell_id: str) -> Path:
        return self.path / "logs" / f"{cell_id}.log"

    def is_done(self, cell_id: str) -> bool:
        return RunFolder(self.run(cell_id)).summary.exists()

    def read(self) -> StudyManifest:
        if not self.manifest.exists():
            raise InputError(f"{self.path} is not a study's folder: it has no study.json. `fedvul study` makes one.")
        return StudyManifest.read(self.manifest)

    def refuse_if_foreign(self) -> None:
        if self.manifest.exists():
            Stored.read(self.manifest)  # Only its version matters here, since a study writes it afresh.
        elif self.path.is_file() or any(not path.name.startswith(".") for path in self.path.glob("*")):
            raise InputError(f"{self.path} holds something other than a study. Choose another --out.")
