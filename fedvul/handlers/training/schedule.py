import math
from dataclasses import dataclass
from typing import Literal

import torch

from fedvul.core.events import on
from fedvul.core.fields import option, section
from fedvul.handlers.method import Method, register_method
from fedvul.handlers.protocol.events import TaskPrepared
from fedvul.trainer.context import TrainContext
from fedvul.trainer.hooks import hook


@dataclass(frozen=True)
class SchedulerSettings:
    type: Literal["constant", "cosine"] = option("constant", "`cosine` lowers the learning rate to 0 over the run.")
    warmup_rounds: int = option(0, "Rounds in which the learning rate first rises.", at_least=0)


@register_method("cosine_schedule")
@dataclass
class CosineSchedule(Method):
    """Warms the learning rate up, or lowers it along a cosine, over the rounds. Joins by train.scheduler.*."""

    settings: SchedulerSettings = section("train.scheduler")

    switches = {"train.scheduler.type": "cosine", "train.scheduler.warmup_rounds": bool}
    is_companion = suits_baselines = True

    @on(TaskPrepared)
    def send_factor(self, event: TaskPrepared) -> None:
        """Sends this round's factor with the task, since only the server knows how many rounds there are."""
        done, warmup = event.task.round - 1, self.settings.warmup_rounds
        falling = max(1, event.server.settings.total_round_num - warmup)
        later = (1 + math.cos(math.pi * (done - warmup) / falling)) / 2 if self.settings.type == "cosine" else 1.0
        factor = (done + 1) / (warmup + 1) if done < warmup else later
        event.parts["schedule"] = {"factor": torch.tensor(factor, dtype=torch.float64)}

    @hook("on_fit_start", after="make_optimizer")
    def scale_rate(self, ctx: TrainContext) -> None:
        if "schedule" in ctx.inputs:
            for group in ctx.optimizer.param_groups:
                group["lr"] *= float(ctx.inputs["schedule"]["factor"])
