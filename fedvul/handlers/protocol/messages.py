"""The payloads of a round."""

from dataclasses import dataclass
from typing import Any

from fedvul.core.codec import wire_type
from fedvul.core.tensors import Tensors
from fedvul.trainer.problem import Counts

Parts = dict[str, Tensors]


@wire_type("join_in")
@dataclass(frozen=True)
class Join:
    samples: int
    census: Counts
    facts: dict[str, Any]


@wire_type("train")
@dataclass(frozen=True)
class Train:
    slot: int
    draw: int  # how many earlier tasks of this round went to the same client
    model: Tensors
    buffers: Tensors
    census: Counts
    parts: Parts


@wire_type("update")
@dataclass(frozen=True)
class Update:
    slot: int
    parts: Parts  # "delta", always from the task's own base; "buffers"; and whatever methods add
    weight: int  # the size of the client's training data
    samples: int  # processed in this task
    steps: int
    loss_sum: float


@wire_type("next_stage")
@dataclass(frozen=True)
class NextStage:
    kept: Tensors  # the best model of the stage that ends, as far as the next one leaves it alone


@wire_type("evaluate")
@dataclass(frozen=True)
class Validate:
    model: Tensors


@wire_type("metrics")
@dataclass(frozen=True)
class Validation:
    counts: Counts
