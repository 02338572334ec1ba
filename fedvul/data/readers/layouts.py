"""A table may lack a column of code or of labels, and still say by its layout which functions are vulnerable."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from fedvul.core.errors import InputError
from fedvul.data.files import File
from fedvul.data.readers import Source
from fedvul.data.readers.table import Table
from fedvul.data.samples import Rejected, Sample
from fedvul.data.tables.cells import is_label
from fedvul.data.tables.columns import candidates, side_roles
from fedvul.data.tables.named_labels import label_in_name, labelling_names, with_siblings
from fedvul.data.tables.rows import Row


@dataclass
class LabelledByLayout(Table):
    """Reads columns of the text before and after a fix as pairs, and otherwise takes the label from a file's name.

    `Table` turns to this reader when no file has both columns. It is no `data.type`.
    """

    name = "table"

    labels: dict[File, int] = field(default_factory=dict)

    def tables(self, headers: Mapping[File, list[str]], source: Source) -> list[File]:
        with_sides = [file for file, names in headers.items() if side_roles(names, source.columns)]
        others = [file for file, names in headers.items() if file not in with_sides and self.is_header(names, source)]
        self.labels = {} if source.columns.get("label") else _labels_in_paths(others)
        return [file for file in headers if file in with_sides or file in self.labels]

    def is_header(self, names: Collection[str], source: Source) -> bool:
        return bool(side_roles(names, source.columns) or candidates("code", names, source.columns))

    def roles(self, file: File, chosen: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
        if file in self.labels or not (sides := side_roles(names, chosen)):
            return super().roles(file, chosen, names)
        roles = super().roles(file, {**chosen, **sides}, names)
        roles["flawed"] = roles.pop("code")
        return roles

    def samples(self, row: Row) -> Iterator[Sample | Rejected]:
        if "flawed" in row.roles and all(is_label(row.record.cells[row.roles[role]]) for role in ("flawed", "fixed")):
            raise InputError(
                f"{row.where}: Columns {row.roles['flawed']!r} and {row.roles['fixed']!r} hold no code. "
                "Say which column does with data.columns (or --columns): {code: NAME}."
            )
        if row.file in self.labels and "label" not in row.roles:
            record = row.record._replace(cells={**row.record.cells, "label": self.labels[row.file]})
            row = Row(row.file, record, {**row.roles, "label": "label"})
        yield from super().samples(row)


def _labels_in_paths(files: list[File]) -> dict[File, int]:
    """A file's own name outranks its folders'. A lone file's name must be nothing but a label."""
    paths = {file: (*file.path.parts[:-1], file.path.stem) for file in files}
    if len(files) == 1:
        found = label_in_name(files[0].path.stem)
        return {files[0]: found.label} if found and found.is_plain and not found.rest else {}
    named = with_siblings(labelling_names(name for path in paths.values() for name in path), paths.values())
    labels = {file: named[name] for file, path in paths.items() for name in path if name in named}
    return labels if set(labels.values()) == {0, 1} else {}
