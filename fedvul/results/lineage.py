"""A model's lineage lists the models that it started from, oldest first. It limits what the model's card may claim."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedvul.core.validation import Record
from fedvul.results.guarantee import Guarantee
from fedvul.results.summary import DataFacts

#: These keys decide which side of the split a row is on.
SPLIT_KEYS = ("data.split_by", "data.splits", "data.test_projects", "data.folds", "data.fold")
#: Beside those keys, a split has here the projects that it held out, since a fold's projects change as data grows.
TESTED = "tested_projects"


class Ancestor(Record):
    """These fields have the same names in `model.json`."""

    weights_sha256: str
    method: list[str] = []
    companions: list[str] = []
    round: int | None = None
    trained_on: DataFacts | None = None
    split: dict[str, Any] = {}
    privacy: Guarantee | None = None

    @property
    def name(self) -> str:
        return model_name(self.weights_sha256)

    @property
    def from_deployment(self) -> bool:
        """Only the sites of a deployment keep their data's format to themselves."""
        return not (self.trained_on and self.trained_on.format)

    def kept_out(self, split: Mapping[str, Any]) -> bool:
        """Says whether this model cannot have been trained on the test rows of that split."""
        if _holds_out_projects(split):
            return bool(split.get(TESTED)) and set(split[TESTED]) <= set(self.split.get(TESTED, ()))
        alike = all(self.split.get(key) == split[key] for key in ("data.split_by", "data.splits"))
        return alike and split["data.split_by"] == "stable" and not _holds_out_projects(self.split)


def model_name(weights_sha256: str) -> str:
    """The terminal, the card and the lineage all call an exported model by this name."""
    return weights_sha256[:12]


def _holds_out_projects(split: Mapping[str, Any]) -> bool:
    return bool(split.get("data.folds") or split.get("data.test_projects"))


def overlap_warning(lineage: Sequence[Ancestor], split: Mapping[str, Any]) -> str | None:
    if not (suspects := [ancestor.name for ancestor in lineage if not ancestor.kept_out(split)]):
        return None
    remedy = "Use data.split_by stable, with the same shares and no projects held out, in every run."
    if _holds_out_projects(split):
        remedy = "Name the same data.test_projects in every run; a fold's projects change as the data grows."
    return (
        f"If this data shares rows with that of the earlier model {', '.join(suspects)}, some validation and test rows "
        f"may have been trained on, and the figures are too high. {remedy}"
    )


def privacy_warning(lineage: Sequence[Ancestor], guarantee: Guarantee | None) -> str | None:
    if not (guarantee and (uncovered := [one.name for one in lineage if not guarantee.covers(one.privacy)])):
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
        runs = ", over this run and the earlier ones" if any(guarantee.covers(one.privacy) for one in lineage) else ""
        caveat = (
            " The noise came from the seed of a simulation, so this is no guarantee." if guarantee.simulated else ""
        )
        lines.append(f"- Differential privacy for {guarantee.unit}: {guarantee.in_words()}{runs}.{caveat}")
    lines += [f"- **Warning.** {warning}" for warning in warnings_of(lineage, split, guarantee)]
    return "".join(f"{line}\n" for line in lines)


def _described(ancestor: Ancestor) -> str:
    data = ancestor.trained_on or DataFacts()
    rows = f"{data.train or 0:,} {'synthetic ' if data.synthetic else ''}functions"
    source = f"in the `{data.format}` format" if data.format else "at sites that kept them private"
    methods = " + ".join(ancestor.method + ancestor.companions)
    return f"model `{ancestor.name}`, trained by `{methods}` on {rows} {source}"
