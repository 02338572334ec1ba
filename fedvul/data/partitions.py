"""A partition deals the rows to simulated clients. Each gets training, validation and test rows."""

from dataclasses import dataclass, replace

import numpy as np

from fedvul.core.errors import InputError, suggest
from fedvul.core.plugins import Plugin, Registry
from fedvul.core.progress import log
from fedvul.core.settings import keys_of
from fedvul.core.streams import stream
from fedvul.data.pairing import leaders
from fedvul.data.samples import SPLITS, Samples
from fedvul.data.settings import DataSettings


@dataclass(frozen=True, eq=False)
class Share:
    """A share is one client's rows of the sample table, sorted."""

    name: str
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate([self.train, self.val, self.test])


@dataclass
class Splitter(Plugin):
    """A splitter deals rows to clients. Its fields are the options in `data.splitter_args`."""

    def natural_client_num(self, samples: Samples) -> int:
        """Returns the number of clients to make if the user gives none."""
        return 10

    def assign(self, samples: Samples, client_num: int, rng: np.random.Generator) -> np.ndarray:
        """Returns each row's client, from 0."""
        raise NotImplementedError

    def client_names(self, samples: Samples, owners: np.ndarray, client_num: int) -> list[str]:
        """Names the clients, given each row's client in `owners`."""
        return [f"client-{number}" for number in range(1, client_num + 1)]


SPLITTERS = Registry[Splitter]("splitter", "fedvul.data.splitters")
register_splitter = SPLITTERS.register  #: It makes a `Splitter` available as a `data.splitter`.


def make_splitter(settings: DataSettings) -> Splitter:
    """Checks `data.splitter` and its options, without touching the data."""
    kind = SPLITTERS.get(settings.splitter, "data.splitter")
    options = {key.name: key for key in keys_of(kind, "")}
    values = {}
    for name, value in settings.splitter_args.items():
        if name not in options:
            remedy = suggest(str(name), options) if options else "Remove it, or choose another data.splitter."
            raise InputError(f"data.splitter_args: The {kind.name} splitter has no option {name!r}. {remedy}")
        values[name] = replace(options[name], name=f"data.splitter_args: {name}").coerce(value)
    return kind(**values)


def partition(
    samples: Samples, settings: DataSettings, client_num: int, seed: int, whole_pairs: bool = False
) -> list[Share]:
    """Places each row once, and gives every client a training row. With `client_num` 0 the data decides.

    With `whole_pairs`, a fix goes to the client of its flawed function, whatever the splitter says.
    """
    splitter = make_splitter(settings)
    client_num = client_num or splitter.natural_client_num(samples)
    train, val, test = map(samples.rows_of, SPLITS)
    follows = leaders(samples) if whole_pairs else np.arange(len(samples))
    leading = train[follows[train] == train]
    if client_num > len(leading):
        raise InputError(
            f"There are {client_num:,} clients but only {len(leading):,} training samples. Lower federate.client_num"
            f"{' or raise data.subsample' if settings.subsample < 1 else ''}."
        )
    owners = np.array(splitter.assign(samples, client_num, stream(seed, "partition")))
    if owners.shape != (len(samples),) or owners.dtype.kind not in "iu" or not np.isin(owners, range(client_num)).all():
        raise InputError(f"The {splitter.name} splitter must give each row a client from 0 to {client_num - 1}.")
    if repaired := _fill_empty(owners, leading, client_num, stream(seed, "partition repair")):
        log.warning("%d of %d clients drew no training row; each took one from the largest.", repaired, client_num)
    owners = owners[follows]
    names = splitter.client_names(samples, owners, client_num)
    parts = (_by_owner(rows, owners, client_num) for rows in (train, val, test))
    return [Share(*share) for share in zip(names, *parts, strict=True)]


def _fill_empty(owners: np.ndarray, train: np.ndarray, client_num: int, rng: np.random.Generator) -> int:
    """Moves a row to each empty client, since drawing again until none is empty might never end."""
    sizes = np.bincount(owners[train], minlength=client_num)
    empty = np.flatnonzero(sizes == 0)
    held = _by_owner(rng.permutation(train), owners, client_num) if len(empty) else []
    for client in empty:
        donor = sizes.argmax()
        sizes[donor] -= 1
        owners[held[donor][sizes[donor]]] = client
    return len(empty)


def _by_owner(rows: np.ndarray, owners: np.ndarray, client_num: int) -> list[np.ndarray]:
    ends = np.cumsum(np.bincount(owners[rows], minlength=client_num))
    return np.split(rows[np.argsort(owners[rows], kind="stable")], ends[:-1])
