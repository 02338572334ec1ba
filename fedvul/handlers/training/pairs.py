"""Pair ranking teaches a model to score a flawed function above its fix, with RankNet's loss (Burges et al., 2005).

The two differ in little but the flaw, so neither length nor a project's style can tell them apart.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch.nn.functional import softplus

from fedvul.core.fields import option, scratch
from fedvul.handlers.method import Method, Needs, register_method
from fedvul.models.batch import Examples
from fedvul.models.tasks.detection import log_odds
from fedvul.trainer.context import TrainContext
from fedvul.trainer.hooks import hook
from fedvul.trainer.trainer import schedule_of


@register_method("pairs")
@dataclass
class PairRanking(Method):
    """Adds a loss for each fix that does not score below its flawed function. Joins by pairs.weight."""

    weight: float = option(0.0, "The weight of the pair-ranking term beside the task's loss; 0 is off.", at_least=0)
    scale: float = option(10.0, "Multiplies the gap in log-odds; a larger one is content with a smaller gap.", above=0)
    fixed_as_safe: bool = option(
        True,
        "Whether fixed functions also count as safe ones in the task's loss. They always do at a client that has no "
        "other safe function.",
    )
    #: For each example that is a pair's flawed half, this is the position of its fix; for any other it is -1.
    fixes: np.ndarray = scratch()
    omits_fixed: bool = scratch()

    switches = {"pairs.weight": bool}
    needs = {Needs.LOCAL_STEPS}
    denies = {Needs.PLAIN_GRADIENTS}  # A pair's gradient belongs to two examples.
    is_companion = suits_baselines = shapes_loss = True

    @hook("on_fit_start", instead_of="plan_batches")
    def plan_whole_pairs(self, ctx: TrainContext) -> None:
        """Puts each fix right after its flawed half, and lets a batch take one more example rather than part them."""
        self.fixes = _fixes_in(ctx.data)
        self.omits_fixed = not (self.fixed_as_safe or ctx.data.column("pair")[ctx.data.labels == 0].astype(bool).all())
        leaders = np.setdiff1d(np.arange(len(ctx.data)), self.fixes)

        def shuffled(rng: np.random.Generator) -> Iterator[np.ndarray]:
            batch: list[int] = []
            order = rng.permutation(leaders)
            for leader, fix in zip(order.tolist(), self.fixes[order].tolist(), strict=True):
                batch += [leader] if fix < 0 else [leader, fix]
                if len(batch) >= ctx.settings.dataloader.batch_size:
                    yield np.array(batch)
                    batch = []
            if batch:
                yield np.array(batch)

        ctx.schedule = schedule_of(ctx, shuffled)

    @hook("on_batch_forward", before="loss")
    def leave_out_fixed(self, ctx: TrainContext) -> None:
        if self.omits_fixed:
            batch = ctx.data.take(ctx.indices)
            ctx.counted = ctx.batch.tensor((batch.labels > 0) | ~batch.column("pair").astype(bool))

    @hook("on_batch_forward", after="loss")
    def add_pair_loss(self, ctx: TrainContext) -> None:
        if len(places := np.flatnonzero(self.fixes[ctx.indices] >= 0)):
            scores, flawed = log_odds(ctx.output.logits), ctx.batch.tensor(places)
            ranking = softplus(-self.scale * (scores[flawed] - scores[flawed + 1])).mean()
            ctx.loss = ctx.loss + self.weight * ranking.to(ctx.loss.dtype)


def _fixes_in(data: Examples) -> np.ndarray:
    """Goes by the labels that the client trains on, which its own task or a simulated fault may have changed."""
    safe, vulnerable = np.flatnonzero(data.labels == 0), np.flatnonzero(data.labels > 0)
    position = dict(zip(data.rows[safe].tolist(), safe.tolist(), strict=True))
    fixes = np.full(len(data), -1)
    fixes[vulnerable] = [position.get(row, -1) for row in data.column("partner")[vulnerable].tolist()]
    return fixes
