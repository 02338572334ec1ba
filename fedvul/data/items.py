"""Images, graph nodes and other data that is not source code are split and dealt as code is."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from fedvul.core.errors import InputError
from fedvul.core.storage import user_path
from fedvul.core.streams import stream
from fedvul.data.readers import Reader, Source
from fedvul.data.samples import SPLITS, Rejected, Sample, Samples
from fedvul.data.settings import DataSettings
from fedvul.data.splits import grouped, split_shares

#: An owner with fewer examples cannot fill three splits, so all such owners are split as one.
_FEWEST_TO_SPLIT = 10


@dataclass(frozen=True)
class Items:
    """A data set's examples are its items. A network finds the inputs of a batch in `batch.sequences`."""

    inputs: Any  #: An array or a list holds one input for each example.
    labels: np.ndarray  #: Whole numbers from 0 are classes.
    owners: Sequence[str] = ()  #: Each example may have an owner, for `data.splitter column`.
    splits: Sequence[str] = ()  #: The data may have its own split. Empty entries fill the splits that it lacks.
    fingerprint: str = ""  #: It must identify the inputs, unless they are one array or texts.
    settled: Mapping[str, Any] = field(default_factory=dict)  #: The data decides these config values.
    notes: Any = None  #: The data set may keep anything here for its own methods.

    @cached_property
    def outputs(self) -> int:
        """Gives the number of classes, or 1 if the labels are not classes."""
        return int(self.labels.max()) + 1 if self.labels.dtype.kind == "i" else 1

    @property
    def sha256(self) -> str:
        """Identifies the inputs."""
        if isinstance(self.inputs, np.ndarray):
            return hashlib.sha256(self.inputs.tobytes()).hexdigest()
        return self.fingerprint or hashlib.sha256(ascii(self.inputs).encode()).hexdigest()


class Layout(NamedTuple):
    """A layout tells a model what it must know of the data."""

    input_shape: tuple[int, ...]  #: It becomes `model.input_shape`.
    out_channels: int  #: It becomes `model.out_channels`.


@dataclass
class DataSet(Reader):
    """A data set is a `data.type` that is not source code."""

    #: A model takes the inputs if its `reads` equals this. Texts are "text".
    form: ClassVar[str] = "array"
    #: The log calls the examples this, such as "images".
    unit: ClassVar[str] = "examples"

    def load(self, root: Path, seed: int, clients: int) -> Items:
        """Returns the examples. `clients` is `federate.client_num`, which is 0 if the data is to decide."""
        raise NotImplementedError

    def layout(self, items: Items, rows: np.ndarray) -> Layout:
        """Returns the layout of the client that holds `rows`. Tensors that differ among clients must be private."""
        return Layout(tuple(getattr(items.inputs, "shape", ())[1:]), items.outputs)

    def known_layout(self) -> Layout | None:
        """Returns the layout if the options alone decide it, for a server that has no data."""
        return None

    def as_held(self, items: Items, holders: np.ndarray, pooled: bool) -> Any:
        """Returns the inputs as clients hold them. `holders` has each example's client, or 0.

        `items.splits` is complete by now, and `pooled` says that one client trains on all the others' examples.
        """
        return items.inputs

    def read(self, source: Source) -> Iterator[Sample | Rejected]:
        raise InputError(f"{self.name} holds no source code. Use it with `fedvul run data.type {self.name}`.")


@dataclass(frozen=True)
class ItemTable(Samples):
    """An item table has a row for each example, and no code. Splitters read it like any samples."""

    items: Items = field(kw_only=True)  #: The rows refer to these examples.
    #: These take the place of `items.inputs` once the examples are dealt to clients; see `DataSet.as_held`.
    held_inputs: Any = field(default=None, kw_only=True)

    is_code = False

    @property
    def positions(self) -> np.ndarray:
        """Gives each row's index in `items`."""
        return self.column("id")

    @property
    def inputs_sha256(self) -> str:
        return self.items.sha256

    def inputs(self) -> Iterator[Any]:
        inputs = self.items.inputs if self.held_inputs is None else self.held_inputs
        return (inputs[position] for position in self.positions)

    def targets(self) -> np.ndarray:
        return self.items.labels[self.positions]


def load_items(data_set: DataSet, settings: DataSettings, seed: int, clients: int) -> ItemTable:
    shares = split_shares(settings)
    for key in ("max_safe", "undersample", "columns", "test_projects", "folds", "max_changed_functions"):
        if getattr(settings, key):
            raise InputError(f"data.{key} is for source code, and data.type {data_set.name} would ignore it. Unset it.")
    if settings.split_by == "stable":
        raise InputError(f"data.split_by stable is for source code, and not for data.type {data_set.name}. Unset it.")
    if settings.split_by not in ("auto", "random", "commit"):
        raise InputError(f"data.type {data_set.name} has no {settings.split_by} to split by. Unset data.split_by.")
    root = user_path(settings.root) if settings.root or data_set.generates else data_set.download()
    items = _checked(data_set.load(root, seed, clients), data_set.name)
    count = len(items.labels)
    given = items.splits if settings.split_by == "auto" else [""] * count
    sides = _completed(np.array(given, object), np.array(items.owners), shares, stream(seed, "split"))
    is_class = items.labels.dtype.kind == "i" and items.labels.ndim == 1
    columns = {"id": np.arange(count), "label": items.labels if is_class else np.zeros(count, int)}
    texts = {"split": sides.tolist(), "client": items.owners}
    blank = dict.fromkeys(("project", "commit", "pair", "program", "language", "file"), pa.repeat("", count))
    table = pa.table(columns | texts | blank | {"cwes": pa.array([[]] * count, pa.list_(pa.string()))})
    keep = stream(seed, "subsample").random(count) < settings.subsample
    return ItemTable(table.filter(keep), data_set.name, data_set.synthetic, items=replace(items, splits=sides.tolist()))


def _checked(items: Items, name: str) -> Items:
    """Ensures one label, owner and split for each input, in the expected types."""
    labels, count = np.asarray(items.labels), len(items.inputs)
    owners, splits = (list(map(str, own)) or [""] * count for own in (items.owners, items.splits))
    for part, own in (("labels", labels), ("owners", owners), ("splits", splits)):
        if len(own) != count:
            raise InputError(f"data.type {name} gives {count:,} inputs and {len(own):,} {part}. Give one for each.")
    if odd := set(splits) - {"", *SPLITS}:
        raise InputError(f"data.type {name} gives the split {min(odd)!r:.60}. Splits are {', '.join(SPLITS)}.")
    labels = labels.astype(np.int64) if labels.dtype.kind in "iub" else labels
    return replace(items, labels=labels, owners=owners, splits=splits)


def _completed(sides: np.ndarray, owners: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A split that the data lacks comes out of its training rows, owner by owner, so that each has all three."""
    shares = shares * [1, "val" not in sides, "test" not in sides]
    if shares[1:].any():
        sides[sides == "train"] = ""
    open_rows = np.flatnonzero(sides == "")
    _, groups, sizes = np.unique(owners[open_rows], return_inverse=True, return_counts=True)
    groups[sizes[groups] < _FEWEST_TO_SPLIT] = -1
    for group in grouped(np.arange(len(open_rows)), groups):
        rows = rng.permutation(open_rows[group])
        ends = np.round((shares / shares.sum()).cumsum()[:2] * len(rows)).astype(int)
        for name, part in zip(SPLITS, np.split(rows, ends), strict=True):
            sides[part] = name
    return sides
