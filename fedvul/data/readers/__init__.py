"""Readers turn files into samples. Each format is one module of this package."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from fedvul.core.errors import InputError
from fedvul.core.plugins import Plugin, Registry

if TYPE_CHECKING:  # A scan asks `holds_slices`, and does without Arrow.
    from fedvul.data.files import File
    from fedvul.data.samples import Rejected, Sample


@dataclass(frozen=True)
class Source:
    """A source is what a reader is given."""

    root: Path | None = None
    files: Sequence["File"] = ()  # all under the root, by name, with archives opened
    columns: Mapping[str, str] = field(default_factory=dict)  # `data.columns`
    seed: int = 0  # only for a reader that generates its samples; what is read from files is cached across seeds


@dataclass
class Reader(Plugin):
    """A reader turns the files of one format into samples."""

    #: It is true if the code is not from real projects.
    synthetic: ClassVar[bool] = False
    #: It is true if the samples come from `Source.seed`, not from files.
    generates: ClassVar[bool] = False
    #: It is true if the rows are program slices, which are not sliced again.
    sliced: ClassVar[bool] = False
    #: Detection asks readers from the highest down: a named data set is 2, any table 1, any source tree 0.
    specificity: ClassVar[int] = 2

    def detect(self, source: Source) -> bool:
        """Says whether the files are in this format, from a quick look at their content."""
        return False

    def read(self, source: Source) -> Iterator["Sample | Rejected"]:
        """Streams the rows in a fixed order. Raises `InputError` for what is ambiguous."""
        raise NotImplementedError

    def download(self) -> Path:
        """Fetches the data when `data.root` is empty."""
        raise InputError(f"data.root is empty. Set it to the file or folder that holds the {self.name} data.")


READERS = Registry[Reader]("data format", __name__)
register_reader = READERS.register  #: It makes a `Reader` or a `DataSet` available as a `data.type`.


def holds_slices(name: str) -> bool:
    """Says whether a format's rows are slices, without importing the built-in readers."""
    return reader.sliced if (reader := READERS.registered(name)) else name in ("sysevr", "vuldeepecker")
