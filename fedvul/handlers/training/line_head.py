from fedvul.handlers.method import Method, Needs, register_method
from fedvul.models.lines.head import head_of
from fedvul.trainer.context import TrainContext
from fedvul.trainer.hooks import hook

#: With Adam's usual 1e-8, a feature that was seen once would move as far as a common one.
_EPS = 1e-3


@register_method("line_head")
class LineLoss(Method):
    """Trains the line head on each batch's functions that have flaw lines. Joins by itself under lines.head."""

    switches = {"lines.head": True}
    needs = {Needs.LOCAL_STEPS}
    denies = {Needs.PLAIN_GRADIENTS}
    is_companion = suits_baselines = True

    @hook("on_fit_start", after="make_optimizer")
    def set_apart(self, ctx: TrainContext) -> None:
        if (head := head_of(ctx.host.network)) and head.weight.requires_grad:
            for group in ctx.optimizer.param_groups:
                group["params"] = [tensor for tensor in group["params"] if tensor is not head.weight]
            ctx.optimizer.add_param_group({"params": [head.weight], "eps": _EPS})

    @hook("on_batch_forward", after="loss")
    def add_line_loss(self, ctx: TrainContext) -> None:
        flawed = list(filter(None, ctx.data.take(ctx.indices).column("flaws")))
        if flawed and (head := head_of(ctx.host.network)) and head.weight.requires_grad:
            ctx.loss = ctx.loss + head.loss(flawed) / len(ctx.indices)
