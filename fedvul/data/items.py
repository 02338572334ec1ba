"""Data that is not source code: images, graph nodes, questions. It is split and dealt like any other."""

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
    """What a data set holds. A network finds the inputs of a batch in `batch.sequences`."""

    inputs: Any  # an array or a list; `inputs[row]` is one example
    labels: np.ndarray  # whole numbers from 0 are classes
    owners: Sequence[str] = ()  # who each example naturally belongs to, for `data.splitter column`
    splits: Sequence[str] = ()  # the data's own split; empty entries fill the splits that it lacks
    fingerprint: str = ""  # changes whenever the inputs do; needed unless they are one array, or texts
    settled: Mapping[str, Any] = field(default_factory=dict)  # config values that the data decides
    notes: Any = None  # whatever the data set's own methods need later

    @cached_property
    def outputs(self) -> int:
        """One for each class, or one for a number."""
        return int(self.labels.max()) + 1 if self.labels.dtype.kind == "i" else 1

    @property
    def sha256(self) -> str:
        if isinstance(self.inputs, np.ndarray):
            return hashlib.sha256(self.inputs.tobytes()).hexdigest()
        return self.fingerprint or hashlib.sha256(ascii(self.inputs).encode()).hexdigest()


class Layout(NamedTuple):
    """What a model must know of the data: `model.input_shape` and `model.out_channels`."""

    input_shape: tuple[int, ...]
    out_channels: int


@dataclass
class DataSet(Reader):
    """A `data.type` of any other kind than source code."""

    #: What its inputs are. A model takes them if it `reads` the same; texts are "text".
    form: ClassVar[str] = "array"
    #: Words for the log, such as "images".
    unit: ClassVar[str] = "examples"

    def load(self, root: Path, seed: int, clients: int) -> Items:
        """`clients` is `federate.client_num`, which is 0 when the user left it to the data."""
        raise NotImplementedError

    def layout(self, items: Items, rows: np.ndarray) -> Layout:
        """For the client that holds `rows`. Where clients differ, the tensors that differ must be private."""
        return Layout(tuple(getattr(items.inputs, "shape", ())[1:]), items.outputs)

    def known_layout(self) -> Layout | None:
        """For a server, which has no data: the layout, if it follows from the options alone."""
        return None

    def as_held(self, items: Items, holders: np.ndarray, pooled: bool) -> Any:
        """The inputs once they are dealt, if that changes them. `holders` has each example's client, or 0.

        `items.splits` is complete by now, and `pooled` says that one client trains on all the others' examples.
        """
        return items.inputs

    def read(self, source: Source) -> Iterator[Sample | Rejected]:
        raise InputError(f"{self.name} holds no source code. Use it with `fedvul run data.type {self.name}`.")


@dataclass(frozen=True)
class ItemTable(Samples):
    """A row for each example, with no code. Splitters read it as they read any samples."""

    items: Items = field(kw_only=True)
    #: These take the place of `items.inputs` once the examples are dealt to clients; see `DataSet.as_held`.
    held_inputs: Any = field(default=None, kw_only=True)

    is_code = False

    @property
    def positions(self) -> np.ndarray:
        """Each row's place in `items`."""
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
    for key in ("max_safe", "undersample", "columns"):
        if getattr(settings, key):
            raise InputError(f"data.{key} is for source code, and data.type {data_set.name} would ignore it. Unset it.")
    if settings.split_by not in ("auto", "random"):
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
    """With one label, owner and split for each input, in the types that the rest expects."""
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
