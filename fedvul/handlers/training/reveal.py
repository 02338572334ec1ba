from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import cosine_similarity

from fedvul.core.fields import scratch, section
from fedvul.core.streams import stream
from fedvul.handlers.method import Method, Needs, register_method
from fedvul.models.batch import Batch
from fedvul.models.graph.reveal import RevealModel, RevealNetwork, VectorBatch
from fedvul.trainer.context import TrainContext
from fedvul.trainer.hooks import hook

_CHUNK = 256


def smote(
    points: np.ndarray, labels: np.ndarray, neighbours: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns new points and their labels, in random order, that bring each class of two or more up to the largest."""
    sizes = np.bincount(labels)
    made, made_labels = [points[:0]], [labels[:0]]
    for label in np.flatnonzero((sizes > 1) & (sizes < sizes.max())) if neighbours else ():
        own, count = points[labels == label], sizes.max() - sizes[label]
        nearest = _nearest(torch.from_numpy(own), min(neighbours, len(own) - 1))
        start = rng.integers(len(own), size=count)
        end = nearest[start, rng.integers(nearest.shape[1], size=count)]
        made.append(own[start] + rng.random((count, 1), dtype=np.float32) * (own[end] - own[start]))
        made_labels.append(np.full(count, label))
    order = rng.permutation(sum(map(len, made)))
    return np.concatenate(made)[order], np.concatenate(made_labels)[order]


def _nearest(points: torch.Tensor, count: int) -> np.ndarray:
    found = []
    for start in range(0, len(points), _CHUNK):
        distances = torch.cdist(points[start : start + _CHUNK], points)
        distances.diagonal(start).fill_(torch.inf)
        found.append(distances.topk(count, largest=False).indices)
    return torch.cat(found).numpy()


def partners(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns two rows: for each point another of its class, or itself if it is alone, and one of any other class."""
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    first, size = (sizes.cumsum() - sizes)[labels], sizes[labels]
    same = first + (np.argsort(order) - first + 1 + rng.integers(np.maximum(size - 1, 1))) % size
    other = (first + size + rng.integers(len(labels) - size)) % len(labels)
    return order[np.stack([same, other])]


def triplet_terms(
    anchor: torch.Tensor, same: torch.Tensor, other: torch.Tensor, margin: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns the mean triplet term and the mean norms. The authors' code takes an absolute value, not a hinge."""
    gap = cosine_similarity(anchor, other) - cosine_similarity(anchor, same) + margin
    return gap.abs().mean(), (anchor.norm(dim=1) + same.norm(dim=1) + other.norm(dim=1)).mean()


@register_method("smote_triplet")
@dataclass
class SmoteTriplet(Method):
    """Trains ReVeal's head on each client's own rebalanced vectors. Joins by itself under model.type reveal."""

    reveal: RevealModel = section("reveal")
    #: The client's examples come first, in their order, and then the synthetic ones.
    points: torch.Tensor = scratch()
    labels: np.ndarray = scratch()
    triplets: np.ndarray | None = scratch()

    is_companion = True
    denies = {Needs.PLAIN_GRADIENTS}  # its points and triplets mix examples

    @hook("on_fit_start")
    def compute_points(self, ctx: TrainContext) -> None:
        """Runs the frozen GGNN, so that it sees each example once a task and not once a step."""
        if not (network := _in_head_stage(ctx)):
            return
        network.eval()
        chunks = np.split(np.arange(len(ctx.data)), range(_CHUNK, len(ctx.data), _CHUNK))
        real = torch.cat([network.vectors(ctx.data.batch(chunk, ctx.host.device)) for chunk in chunks]).cpu().numpy()
        network.train()
        made, labels = smote(real, ctx.data.labels, self.reveal.neighbours, stream(ctx.seed, "smote"))
        self.points = torch.from_numpy(np.concatenate([real, made])).to(ctx.host.device)
        self.labels = np.concatenate([ctx.data.labels, labels])

    @hook("on_epoch_start")
    def draw_triplets(self, ctx: TrainContext) -> None:
        possible = _in_head_stage(ctx) and np.ptp(self.labels) > 0
        self.triplets = partners(self.labels, stream(ctx.seed, "triplets", ctx.epoch)) if possible else None

    @hook("on_batch_start", after="load_batch")
    def attach_vectors(self, ctx: TrainContext) -> None:
        if _in_head_stage(ctx):
            batch = ctx.batch
            ctx.batch = VectorBatch(batch.functions, batch.targets, batch.device, self._at(ctx, ctx.indices))

    @hook("on_batch_forward", after="loss")
    def add_synthetic_and_triplet_loss(self, ctx: TrainContext) -> None:
        """Takes each synthetic point along with one real example, so that the batch stays real for other methods."""
        if not (network := _in_head_stage(ctx)) or self.triplets is None:
            return
        rows = (np.arange(0, len(self.labels), len(ctx.data))[:, None] + ctx.indices).ravel()
        rows = rows[rows < len(self.labels)]
        made = rows[len(ctx.indices) :]
        output = network.head(self._at(ctx, made))
        made_loss = ctx.problem.loss(output, Batch([], self.labels[made], ctx.host.device), ctx.census).sum()
        same, other = (network.head(self._at(ctx, partner)).pooled for partner in self.triplets[:, rows])
        triplet, norms = triplet_terms(torch.cat([ctx.output.pooled, output.pooled]), same, other, self.reveal.margin)
        ctx.loss = (ctx.loss * len(ctx.indices) + made_loss) / len(rows)
        ctx.loss = ctx.loss + self.reveal.triplet_weight * triplet + self.reveal.norm_weight * norms

    def _at(self, ctx: TrainContext, rows: np.ndarray) -> torch.Tensor:
        return self.points[ctx.batch.tensor(rows)]


def _in_head_stage(ctx: TrainContext) -> RevealNetwork | None:
    network = ctx.host.network
    return network if isinstance(network, RevealNetwork) and network.uses_head else None
