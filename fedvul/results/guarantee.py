"""A guarantee of differential privacy covers one run and every ancestor that protected the same unit."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fedvul.core.validation import Record

#: In a deployment each site holds its own rows, so none can move to another site's ledger.
SITES = "sites"
_FROM_THE_SEED = "the seed"


class Guarantee(Record):
    unit: str
    epsilon: float
    delta: float
    #: A simulation draws its noise from the seed, so its figure guarantees nothing.
    simulated: bool
    #: Two runs have the same value only if every row stayed with its client.
    holders: str = ""

    def covers(self, earlier: "Guarantee | None") -> bool:
        return earlier is not None and (earlier.unit, earlier.simulated) == (self.unit, self.simulated)

    def in_words(self) -> str:
        return f"epsilon {self.epsilon:.3g} at delta {self.delta:g}"


def guarantee_of(
    ledgers: Sequence[Mapping[str, Any]], ancestors: Iterable[Guarantee | None], holders: str
) -> Guarantee | None:
    """Returns the weakest guarantee of any row, which may be that of a member who has left.

    A ledger has the earlier spending on its rows only if it was carried through every run and no row has moved.
    Otherwise the ancestors' total is added to it.
    """
    if not ledgers or any(ledger["delta"] is None for ledger in ledgers):
        return None
    simulated = ledgers[0]["noise_from"] == _FROM_THE_SEED
    total = Guarantee(unit=ledgers[0]["unit"], epsilon=0, delta=0, simulated=simulated, holders=holders)
    covered = [one for one in ancestors if one and total.covers(one)]
    epsilon, delta = max((one.epsilon for one in covered), default=0), max((one.delta for one in covered), default=0)
    moved = any(one.holders != holders for one in covered)
    for ledger in ledgers:
        lacks = moved or sum(run["method"] == ledger["method"] for run in ledger.get("earlier", ())) < len(covered)
        total.epsilon = max(total.epsilon, epsilon, ledger["epsilon_spent"] + (epsilon if lacks else 0))
        total.delta = max(total.delta, delta, ledger["delta"] + (delta if lacks else 0))
    return total
