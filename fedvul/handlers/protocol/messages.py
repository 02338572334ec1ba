"""The server and its clients exchange these payloads."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from fedvul.core.codec import wire_type
from fedvul.core.progress import log
from fedvul.core.tensors import Tensors
from fedvul.data.fixes.checks import MOST_BYTES, accepted
from fedvul.data.fixes.packing import FORMAT_VERSION, pack
from fedvul.data.fixes.signature import Signature
from fedvul.handlers.protocol.selection import BestRound
from fedvul.models.tasks.problem import Counts

Parts = dict[str, Tensors]

#: A site that joins with this fact has validation data, and sends no counts of it.
WITHHOLDS_COUNTS = "withholds_counts"

#: The union of all the sites' signatures may take so many bytes once it is decompressed.
UNION_BYTES = 8 * MOST_BYTES


@wire_type("join_in")
@dataclass(frozen=True)
class Join:
    samples: int
    census: Counts
    facts: dict[str, Any]


@wire_type("train")
@dataclass(frozen=True)
class Train:
    """The server sends a client this to start a task."""

    slot: int  #: the task's number within the round
    draw: int  #: how many earlier tasks of this round went to the same client
    model: Tensors  #: the shared tensors to start from
    buffers: Tensors  #: the shared running statistics
    census: Counts  #: the federation's class counts
    parts: Parts  #: whatever methods add


@wire_type("update")
@dataclass(frozen=True)
class Update:
    slot: int
    parts: Parts  #: "delta", always from the task's own base; "buffers"; and whatever methods add
    weight: int  #: the size of the client's training data
    samples: int  #: processed in this task
    steps: int
    loss_sum: float


@wire_type("declined")
@dataclass(frozen=True)
class Declined:
    """A client sends this in place of an update, and stays in the run."""

    slot: int
    reason: str

    def as_clause(self) -> str:
        return f"it declined: {self.reason[:200]!r}"


@wire_type("next_stage")
@dataclass(frozen=True)
class NextStage:
    stage: int  #: A client that is there already does nothing.
    kept: Tensors  #: the best model of the stage that ends, as far as the next one leaves it alone


@wire_type("evaluate")
@dataclass(frozen=True)
class Validate:
    model: Tensors


@wire_type("metrics")
@dataclass(frozen=True)
class Validation:
    counts: Counts


@wire_type("outcome")
@dataclass(frozen=True)
class Outcome:
    """At the end of a deployment, each site gets the chosen model to keep and to score on its own test data."""

    best: BestRound
    model_sha256: str  # of the last round
    train_samples: int  #: of all sites
    synthetic: bool


@wire_type("signatures")
@dataclass(frozen=True)
class Signatures:
    """A site joins with the signatures of its fixes, and at the end gets the union of all the sites'."""

    format_version: int
    packed: bytes
    problems: list[str]  #: what they are of, so that `sent.jsonl` lists it; the receiver ignores this

    @classmethod
    def of(cls, signatures: Collection[Signature]) -> "Signatures":
        return cls(FORMAT_VERSION, pack(signatures), sorted({one.problem for one in signatures}))

    def unpacked(self, sender: str, most_bytes: int = MOST_BYTES) -> list[Signature]:
        """Returns those that pass every check, and warns of the others."""
        if self.format_version == FORMAT_VERSION:
            return accepted(self.packed, sender, most_bytes)
        log.warning(
            "Refused all the signatures of %s: they have format version %d, and this fedvul reads %d.",
            *(sender, self.format_version, FORMAT_VERSION),
        )
        return []


@wire_type("outcome_with_fixes")
@dataclass(frozen=True)
class OutcomeWithFixes(Outcome):
    """Only a site that shares fixes gets this, so one of a release that does not know it still takes part."""

    fixes: Signatures


@wire_type("outcome_asking_for_bands")
@dataclass(frozen=True)
class OutcomeAskingForBands(Outcome):
    """Only a site that offered counts by bands of length gets this, since an earlier release would refuse those."""

    fixes: Signatures | None


@wire_type("test_counts")
@dataclass(frozen=True)
class Scored:
    counts: Counts  #: empty when the site keeps them to itself


@dataclass(frozen=True)
class Deadline:
    """The server sends itself this when federate.round_deadline has passed."""

    awaited: int | tuple[int, int]  #: the validation of a round, or the task (round, slot)
