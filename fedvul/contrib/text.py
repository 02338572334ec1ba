from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import fedvul
from fedvul.contrib import DEFAULTS, problems

_MOST_CLASSES = 1000


@fedvul.register_reader("text_table")
@dataclass
class TextTable(fedvul.DataSet):
    """A CSV, TSV, JSON or Parquet table of texts and their classes."""

    text: str = fedvul.option("text", "The column of texts.")
    label: str = fedvul.option("label", "The column of classes.")
    owner: str = fedvul.option("client", "A column for data.splitter column, if the table has it.")
    task: Any = fedvul.section(problems.Classes.name)

    form, unit = "text", "texts"
    defaults = DEFAULTS | {"data.task": "classification", "data.representation": "verbatim"}

    def load(self, root: Path, seed: int, clients: int) -> fedvul.Items:
        rows = list(fedvul.read_table(root, (self.text, self.label)))
        names = self.task.names or tuple(sorted({row.text(self.label) for row in rows}))
        if not 2 <= len(names) <= _MOST_CLASSES:
            raise fedvul.InputError(
                f"The column {self.label!r} has {len(names):,} different values, and there must be 2 to "
                f"{_MOST_CLASSES:,} classes. Name the right column in text_table.label."
            )
        places = {name: place for place, name in enumerate(names)}
        for row in rows:
            if row.text(self.label) not in places:
                raise fedvul.InputError(f"{row.where}: {row.text(self.label)!r:.60} is not in classification.names.")
        return fedvul.Items(
            [row.text(self.text) for row in rows],
            np.array([places[row.text(self.label)] for row in rows]),
            [row.text(self.owner, "") for row in rows],
            [row.split for row in rows],
            settled={"classification.names": names},
        )

    def layout(self, items: fedvul.Items, rows: np.ndarray) -> fedvul.Layout:
        return fedvul.Layout((), len(items.settled["classification.names"]))
