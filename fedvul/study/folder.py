"""The folder of a study. Its manifest and its runs are all that the tables are made from."""

from pathlib import Path
from typing import Any

from fedvul.core.errors import InputError
from fedvul.core.storage import read_versioned_json, write_json

FORMAT_VERSION = 1


class StudyFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / "study.json"

    def run(self, cell_id: str) -> Path:
        return self.path / "cells" / cell_id

    def log(self, cell_id: str) -> Path:
        return self.path / "logs" / f"{cell_id}.log"

    def is_done(self, cell_id: str) -> bool:
        return (self.run(cell_id) / "summary.json").exists()

    def read(self) -> dict[str, Any]:
        if not self.manifest.exists():
            raise InputError(f"{self.path} is not a study's folder: it has no study.json. `fedvul study` makes one.")
        return read_versioned_json(self.manifest, FORMAT_VERSION)

    def write(self, manifest: dict[str, Any]) -> None:
        write_json(self.manifest, {"format_version": FORMAT_VERSION} | manifest)

    def refuse_if_foreign(self) -> None:
        if self.manifest.exists():
            self.read()
        elif self.path.is_file() or any(not path.name.startswith(".") for path in self.path.glob("*")):
            raise InputError(f"{self.path} holds something other than a study. Choose another --out.")
