# warm_up.py: federate.method warm_up warm_up.steps 4
"""A hook can be placed before, after or instead of a named one."""

from dataclasses import dataclass

import fedvul


@fedvul.register_method("warm_up")
@dataclass
class WarmUp(fedvul.Method):
    """Raises the learning rate over the first steps of each task."""

    steps: int = 10

    @fedvul.hook("on_batch_end", before="step")
    def set_rate(self, ctx: fedvul.TrainContext) -> None:
        for group in ctx.optimizer.param_groups:
            group["lr"] = ctx.settings.optimizer.lr * min(1, (ctx.steps + 1) / self.steps)
