"""The `train.*`, `dataloader.*` and `grad.*` keys decide how a client trains."""

from dataclasses import dataclass
from typing import Literal

from fedvul.core.fields import option, section
from fedvul.models.host import HostSettings


@dataclass(frozen=True)
class OptimizerSettings:
    type: Literal["AdamW", "Adam", "SGD"] = option("AdamW", "Rebuilt for every task.", per_client=True)
    lr: float = option(1e-3, "The learning rate.", above=0, per_client=True)
    weight_decay: float = option(0.01, "Decoupled under AdamW, an L2 penalty otherwise.", at_least=0, per_client=True)
    momentum: float = option(0.0, "For SGD.", at_least=0, below=1, per_client=True)
    betas: tuple[float, float] = option((0.9, 0.999), "For Adam and AdamW.", at_least=0, below=1, per_client=True)
    eps: float = option(1e-8, "For Adam and AdamW.", above=0, per_client=True)


@dataclass(frozen=True)
class DataloaderSettings:
    batch_size: int = option(32, "Functions in a training batch.", at_least=1, per_client=True)


@dataclass(frozen=True)
class GradSettings:
    grad_clip: float = option(0.0, "The largest gradient norm; 0 or less does not clip.", per_client=True)
    grad_accum_count: int = option(1, "Batches in one optimiser step.", at_least=1, per_client=True)


@dataclass(frozen=True)
class TrainSettings(HostSettings):
    local_update_steps: int = option(1, "A task's work, in epochs or optimiser steps.", at_least=1, per_client=True)
    batch_or_epoch: Literal["epoch", "batch"] = option("epoch", "The unit of local_update_steps.", per_client=True)
    optimizer: OptimizerSettings = section("train.optimizer")
    dataloader: DataloaderSettings = section("dataloader")
    grad: GradSettings = section("grad")
