"""Training the line head. It joins a run through lines.head, not by being listed in federate.method."""

from dataclasses import dataclass

from fedvul.core.events import on
from fedvul.core.fields import scratch, section
from fedvul.handlers.method import Method, Needs, register_method
from fedvul.handlers.protocol.events import TaskReceived
from fedvul.models.lines.head import Flaws, LineSettings, head_of
from fedvul.trainer.context import TrainContext
from fedvul.trainer.hooks import hook

#: With Adam's usual 1e-8, a trait that was seen once would move as far as a common one.
_EPS = 1e-3


@register_method("line_head")
@dataclass
class LineLoss(Method):
    """Trains the line head on each batch's functions that have flaw lines. Joins by itself under lines.head."""

    lines: LineSettings = section("lines")
    flaws: dict[int, Flaws] = scratch(dict)

    switches = {"lines.head": True}
    needs = {Needs.LOCAL_STEPS}
    denies = {Needs.PLAIN_GRADIENTS}
    is_companion = suits_baselines = True

    @on(TaskReceived)
    def find_flaws(self, event: TaskReceived) -> None:
        self.flaws = event.client.data.flaws

    @hook("on_fit_start", after="make_optimizer")
    def set_apart(self, ctx: TrainContext) -> None:
        if (head := head_of(ctx.host.network)) and head.weight.requires_grad:
            for group in ctx.optimizer.param_groups:
                group["params"] = [tensor for tensor in group["params"] if tensor is not head.weight]
            ctx.optimizer.add_param_group({"params": [head.weight], "eps": _EPS})

    @hook("on_batch_forward", after="loss")
    def add_line_loss(self, ctx: TrainContext) -> None:
        flawed = [self.flaws[row] for row in ctx.data.rows[ctx.indices].tolist() if row in self.flaws]
        if flawed and (head := head_of(ctx.host.network)) and head.weight.requires_grad:
            ctx.loss = ctx.loss + head.loss(flawed) / len(ctx.indices)
