"""Each client's fix pairs are found here, and turned into the signatures that it offers to the federation."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from functools import cache, cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedvul.config.resolved import Config
from fedvul.core.errors import InputError
from fedvul.core.progress import log, quiet
from fedvul.core.storage import user_path
from fedvul.data.fixes.pairs import FixPair, RowsOfFixes, pairs_of, read_pairs
from fedvul.data.loading import read_rows
from fedvul.data.partitions import Share, partition
from fedvul.data.readers.bigvul import BigVul
from fedvul.data.readers.fix_rows import BeforeAndAfter
from fedvul.data.readers.table import Table
from fedvul.data.samples import Samples
from fedvul.data.tables.columns import checked_columns
from fedvul.handlers.protocol.fixes import Offer, sharing_among
from fedvul.handlers.protocol.messages import Signatures
from fedvul.results.wording import counted
from fedvul.runtime.shares import load_partitioned

#: In a simulation, a row that no client trains or tests on goes to the holder of the first of these that it shares.
_KIN = ("pair", "id", "client", "commit", "project", "file")
_IS_OF_A_FIX = (pc.field("pair") != "") | (pc.field("fixed") != "")
FINGERPRINT = "set of shared fixes"


class Offers:
    """A client offers the pairs of all its rows, whatever their split, and even those that training leaves out."""

    def __init__(self, config: Config, dealt: tuple[Samples, Mapping[int, Share]] | None = None) -> None:
        """`dealt` is a simulation's samples with each client's share of them."""
        self._config, self._given = config, dealt
        self._table = cache(self._read_table)
        self._withheld: dict[str, dict[FixPair, str]] = {}

    def of_site(self) -> Offer | None:
        """The server gives a site its number, so that number must not choose among the site's settings."""
        config = self._config
        if config.distribute.data_idx > 0:
            return self.of_client(config.distribute.data_idx)
        if self.differ:
            raise InputError("A site's fixes.* keys cannot be in a client_N section. Set them without one.")
        return self._offer(config, None)

    def of_client(self, client: int) -> Offer | None:
        """Returns None for a client that takes no part in sharing."""
        return self._offer(self._config.for_client(client), client)

    @property
    def differ(self) -> bool:
        """Says whether this is the config of several clients, of which some have their own fixes.* keys."""
        keys = (key for own in self._config.clients.values() for key in own)
        return self._config.distribute.data_idx <= 0 and any(key.startswith("fixes.") for key in keys)

    @property
    def clients(self) -> list[int]:
        """Lists the clients of a simulation that trains nothing."""
        config = self._config
        if config.data.root or config.data.type != "auto":
            return list(self._dealt[1])
        return list(range(1, max(config.federate.client_num, *config.clients, 1) + 1))

    def _offer(self, config: Config, client: int | None) -> Offer | None:
        if not (method := sharing_among(config.make_methods())):
            return None
        pairs = table = self._table(method.root)
        if client and table and not method.root:
            pairs = pairs_of(self._fix_rows.where(self._owners == client))
        if (settings := repr(method)) not in self._withheld:  # It is decided on the whole table, and once for all.
            self._withheld[settings] = method.withheld(table)
        return method.offer(pairs, self._withheld[settings])

    def _read_table(self, root: str) -> list[FixPair]:
        data = self._config.data
        if not root:
            return pairs_of(self._fix_rows)
        try:
            return read_pairs(user_path(root), checked_columns(data.columns))
        except InputError:
            if data.columns and data.root not in ("", root):  # The names may be those of data.root alone.
                with suppress(InputError):
                    return read_pairs(user_path(root))
            raise

    @cached_property
    def _rows(self) -> Samples:
        config, reader = self._config, self._config.make_reader()
        if self._given and reader and reader.generates:  # Generating them again would take as long as the first time.
            return self._given[0]
        with quiet() if self._given else nullcontext():  # Training has warned of these rows already.
            try:
                rows = read_rows(config.data, config.seed, reader)
            except InputError:
                if reader and type(reader) is not Table:
                    raise
                return read_rows(config.data, config.seed, RowsOfFixes())  # A table of fixes alone needs no labels.
            if rows.format == BigVul.name:  # This skips the many rows that a fix left as they were.
                return read_rows(config.data, config.seed, BeforeAndAfter(BigVul.columns))
            if rows.format == Table.name and not rows.table.filter(_IS_OF_A_FIX):  # This knows more names of columns.
                return read_rows(config.data, config.seed, BeforeAndAfter())
        return rows

    @cached_property
    def _fix_rows(self) -> Samples:
        return Samples(self._rows.table.filter(_IS_OF_A_FIX))

    @cached_property
    def _dealt(self) -> tuple[Samples, Mapping[int, Share]]:
        config = self._config
        if self._given and not config.distribute.role:
            return self._given
        if config.federate.total_round_num:  # A site with a share of a partition holds what it would in a simulation.
            with quiet():
                data = load_partitioned(config.with_values({"distribute.role": "", "distribute.data_idx": -1}))
            return data.samples, data.shares
        rows = self._rows.with_column("split", pa.repeat("train", len(self._rows)))
        return rows, dict(enumerate(partition(rows, config.data, config.federate.client_num, config.seed), start=1))

    @cached_property
    def _owners(self) -> np.ndarray:
        samples, shares = self._dealt
        holders, owners = np.zeros(len(samples), int), np.zeros(len(self._fix_rows), int)
        for client, share in shares.items():
            holders[share.rows] = client
        for column in _KIN:
            known = dict(zip(samples.column(column), holders, strict=True)) | {"": 0}
            owners = np.where(owners, owners, [known.get(value, 0) for value in self._fix_rows.column(column)])
        return np.where(owners, owners, min(shares))


def packed(offers: Mapping[int, Offer | None]) -> dict[int, Signatures]:
    """Returns what each client that shares will send, and tells the user how much that is."""
    made = {client: offer for client, offer in offers.items() if offer}
    shared, kept = sum(len(one.shared) for one in made.values()), sum(len(one.kept) for one in made.values())
    if made and not (shared or kept):
        log.warning("fixes.share finds no fix pair in data.root. fixes.root can name a table that has some.")
    elif made and not shared:
        reasons = Counter(reason for one in made.values() for reason in one.kept.values())
        listed = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common())
        log.warning("fixes.share shares nothing, since every pair stays: %s.", listed)
    elif made:
        log.info("Fixes: sharing the signatures of %s, and keeping %s back.", counted(shared, "pair"), f"{kept:,}")
    return {client: Signatures.of(offer.shared.values()) for client, offer in made.items()}


def fingerprint(fixes: Mapping[int, Signatures]) -> dict[str, str]:
    """A resumed run must offer what it offered before, since a site's journal can repeat an earlier answer."""
    digests = (hashlib.sha256(own.packed).digest() for own in fixes.values())
    return {FINGERPRINT: hashlib.sha256(b"".join(digests)).hexdigest()} if fixes else {}
