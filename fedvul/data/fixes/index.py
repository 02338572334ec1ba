"""The index finds the few signatures that a function could match, however many there are."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from fedvul.data.fixes.matching import OTHER_NAME, Match, Unit, is_version, match
from fedvul.data.fixes.signature import name_key
from fedvul.data.fixes.signature_set import SignatureSet

#: A statement that more signatures have than this says little, and looking it up would cost the most.
_MOST_SHARING = 64
#: A lighter statement, such as `return 0`, is not looked up.
_LEAST_WEIGHT = 7


class SignatureIndex:
    def __init__(self, signatures: SignatureSet) -> None:
        self.signature = lru_cache(4096)(signatures.__getitem__)
        names = signatures.arrays["name"]
        self._regions = set(names[signatures.arrays["is_region"]].tolist())
        self._by_name = np.argsort(names, kind="stable")
        self._names = names[self._by_name]
        (keys, rows), weights = signatures.flattened("shapes"), np.abs(signatures.flattened("weights")[0])
        heavy = weights >= _LEAST_WEIGHT
        # One sort of packed numbers orders the entries by key, and brings each signature's repeats together.
        entries = np.sort(
            keys[heavy].astype(np.uint64) << 32 | rows[heavy].astype(np.uint64) << 8 | weights[heavy].astype(np.uint64)
        )
        entries = entries[np.diff(entries, prepend=np.uint64(0)) > 0]
        _, sharing = np.unique(entries >> 32, return_counts=True)
        entries = entries[np.repeat(sharing <= _MOST_SHARING, sharing)]
        self._keys, self._rows = (entries >> 32).astype(np.uint32), (entries >> 8 & 0xFFFFFF).astype(np.int32)
        self._weights = (entries & 0xFF).astype(np.uint8)
        self._totals = np.bincount(self._rows, self._weights, len(signatures))

    @property
    def has_regions(self) -> bool:
        return bool(self._regions)

    def has_region(self, name: str) -> bool:
        return name_key(name) in self._regions

    def matches(self, units: Sequence[Unit]) -> Iterator[tuple[int, int, Match]]:
        """Takes one file's units. Yields a position, a signature's row and the outcome, for each flaw or fix seen."""
        named: dict[int, list[Unit]] = defaultdict(list)
        for unit in units:
            named[unit.name].append(unit)
        for position, row in sorted(self._candidates(units)):
            signature = self.signature(row)
            unit = units[position].seen_by(signature)
            # Beside the function itself, one that only resembles it is its sibling, and not a renamed copy.
            is_sibling = signature.name != unit.name and any(
                # Outside C, methods of several classes share a name, so the name alone does not show the function.
                signature.family == "c" or is_version(signature, other)
                for other in named.get(signature.name, ())
            )
            if (not is_sibling or unit.keys(signature.form) == signature.wordings) and (
                found := match(signature, unit)
            ):
                yield position, row, found

    def _candidates(self, units: Sequence[Unit]) -> set[tuple[int, int]]:
        """Pairs each unit with the signatures of its name, and with those whose rarer statements it mostly has."""
        names = [(position, name) for position, unit in enumerate(units) for name in (unit.name, *unit.anchors)]
        asked, places = _lookup(self._names, np.array([name for _, name in names], np.uint32))
        found = {(names[at][0], row) for at, row in zip(asked.tolist(), self._by_name[places].tolist(), strict=True)}
        own = [set(unit.outline.decorated.keys) for unit in units]
        asked, places = _lookup(self._keys, np.array([key for keys in own for key in keys], np.uint32))
        positions = np.repeat(np.arange(len(units)), list(map(len, own)))[asked]
        pairs, same = np.unique(positions << 24 | self._rows[places], return_inverse=True)
        pairs = pairs[np.bincount(same, self._weights[places]) >= (OTHER_NAME - 0.2) * self._totals[pairs & 0xFFFFFF]]
        return found.union(zip((pairs >> 24).tolist(), (pairs & 0xFFFFFF).tolist(), strict=True))


def _lookup(ordered: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns every pair of a position in `keys` and a position in `ordered` that hold the same key."""
    starts = np.searchsorted(ordered, keys)
    counts = np.searchsorted(ordered, keys, side="right") - starts
    return np.repeat(np.arange(len(keys)), counts), np.arange(counts.sum()) + np.repeat(
        starts - counts.cumsum() + counts, counts
    )
