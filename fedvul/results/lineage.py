"""A model's lineage lists the models that it started from, oldest first. It limits what the model's card may claim."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedvul.core.validation import Record
from fedvul.results.summary import DataFacts

#: These keys decide which side of the split a row is on.
SPLIT_KEYS = ("data.split_by", "data.splits", "data.test_projects", "data.folds", "data.fold")
_FROM_THE_SEED = "the seed"


class Guarantee(Record):
    """A guarantee of differential privacy covers one run and every ancestor that protected the same unit."""

    unit: str
    epsilon: float
    delta: float
    #: A simulation draws its noise from the seed, so its figure guarantees nothing.
    simulated: bool

    def covers(self, ancestor: "Ancestor") -> bool:
        earlier = ancestor.privacy
        return earlier is not None and (earlier.unit, earlier.simulated) == (self.unit, self.simulated)


class Ancestor(Record):
    """These fields have the same names in `model.json`."""

    weights_sha256: str
    method: list[str] = []
    round: int | None = None
    trained_on: DataFacts | None = None
    split: dict[str, Any] = {}
    privacy: Guarantee | None = None

    @property
    def name(self) -> str:
        return self.weights_sha256[:12]


def guarantee_of(ledgers: Sequence[Mapping[str, Any]], lineage: Sequence[Ancestor]) -> Guarantee | None:
    """Returns the weakest of the ledgers' guarantees. What a ledger lacks of the ancestors' spending is added to it."""
    if not ledgers or any(ledger["delta"] is None for ledger in ledgers):
        return None
    total = Guarantee(unit=ledgers[0]["unit"], epsilon=0, delta=0, simulated=ledgers[0]["noise_from"] == _FROM_THE_SEED)
    covered = [ancestor.privacy for ancestor in lineage if ancestor.privacy and total.covers(ancestor)]
    for ledger in ledgers:
        epsilon, delta = ledger["epsilon_spent"], ledger["delta"]
        if sum(run["method"] == ledger["method"] for run in ledger.get("earlier", ())) < len(covered):
            epsilon, delta = epsilon + covered[-1].epsilon, delta + covered[-1].delta
        total.epsilon, total.delta = max(total.epsilon, epsilon), max(total.delta, delta)
    return total


def overlap_warning(lineage: Sequence[Ancestor], split: Mapping[str, Any]) -> str | None:
    """Warns unless every ancestor was trained under the same stable split."""
    stable = split.get("data.split_by") == "stable"
    if not (suspects := [ancestor.name for ancestor in lineage if not (stable and ancestor.split == split)]):
        return None
    return (
        f"If this data shares rows with that of the earlier model {', '.join(suspects)}, some validation and test rows "
        "may have been trained on, and the figures are too high. Use data.split_by stable, with the same shares, "
        "in every run."
    )


def privacy_warning(lineage: Sequence[Ancestor], guarantee: Guarantee | None) -> str | None:
    if not (guarantee and (uncovered := [ancestor.name for ancestor in lineage if not guarantee.covers(ancestor)])):
        return None
    return (
        f"The privacy guarantee does not hold for any data that the earlier model {', '.join(uncovered)} was trained "
        "on, since that model records no guarantee of the same kind."
    )


def warnings_of(lineage: Sequence[Ancestor], split: Mapping[str, Any], guarantee: Guarantee | None) -> list[str]:
    return list(filter(None, (overlap_warning(lineage, split), privacy_warning(lineage, guarantee))))


def card_lines(lineage: Sequence[Ancestor], split: Mapping[str, Any], guarantee: Guarantee | None) -> str:
    """Returns the items of a model card that state its lineage and its privacy."""
    lines = [
        f"- It {'descends' if age else 'started'} from {_described(one)}." for age, one in enumerate(lineage[::-1])
    ]
    if guarantee:
        runs = ", over this run and the earlier ones" if any(map(guarantee.covers, lineage)) else ""
        caveat = (
            " The noise came from the seed of a simulation, so this is no guarantee." if guarantee.simulated else ""
        )
        lines.append(
            f"- Differential privacy for {guarantee.unit}: epsilon {guarantee.epsilon:.3g} at delta "
            f"{guarantee.delta:g}{runs}.{caveat}"
        )
    lines += [f"- **Warning.** {warning}" for warning in warnings_of(lineage, split, guarantee)]
    return "".join(f"{line}\n" for line in lines)


def _described(ancestor: Ancestor) -> str:
    data = ancestor.trained_on or DataFacts()
    rows = f"{data.train or 0:,} {'synthetic ' if data.synthetic else ''}functions"
    source = f"in the `{data.format}` format" if data.format else "at sites that kept them private"
    return f"model `{ancestor.name}`, trained by `{' + '.join(ancestor.method)}` on {rows} {source}"
