import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from fedvul.handlers.training.reveal import partners, smote, triplet_terms
from fedvul.models.host import snapshot
from fedvul.trainer.hooks import hook
from fedvul.trainer.trainer import Trainer
from tests.checkpoints import FUNCTIONS
from tests.models.graph.building import build
from tests.models.training import context, examples


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_each_synthetic_point_lies_between_a_minority_point_and_a_neighbour(rng):
    labels = rng.permutation([0] * 340 + [1] * 300)
    points = rng.normal(size=(640, 6)).astype(np.float32)
    made, made_labels = smote(points, labels, 5, rng)
    assert made_labels.tolist() == [1] * 40
    starts = points[labels == 1, None]
    ends = starts[NearestNeighbors(n_neighbors=5).fit(starts[:, 0]).kneighbors(return_distance=False), 0]
    for point in made:
        along = (((point - starts) * (ends - starts)).sum(-1) / ((ends - starts) ** 2).sum(-1)).clip(0, 1)
        assert np.linalg.norm(starts + along[..., None] * (ends - starts) - point, axis=-1).min() < 1e-5
        assert np.linalg.norm(starts - point, axis=-1).min() > 1e-5


@pytest.mark.parametrize(
    ("sizes", "neighbours", "added"),
    [
        ([9, 2], 5, [0, 7]),
        ([9, 1], 5, [0, 0]),
        ([0, 4], 5, [0, 0]),
        ([3, 0, 8, 4], 5, [5, 0, 0, 4]),
        ([9, 4], 0, [0, 0]),
    ],
)
def test_smote_on_small_classes(rng, sizes, neighbours, added):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    made, made_labels = smote(labels[:, None].astype(np.float32), labels, neighbours, rng)
    assert np.bincount(made_labels, minlength=len(sizes)).tolist() == added
    assert made[:, 0].tolist() == made_labels.tolist()


def test_partners_are_any_other_of_the_class_and_any_of_another(rng):
    labels = np.array([3, 0, 3, 1, 0, 3])
    draws = np.stack([partners(labels, rng) for _ in range(100)])
    assert [set(drawn) for drawn in draws[:, 0].T] == [{2, 5}, {4}, {0, 5}, {3}, {1}, {0, 2}]
    assert [set(drawn) for drawn in draws[:, 1].T] == [set(np.flatnonzero(labels != own)) for own in labels]


def test_the_triplet_term_is_an_absolute_value_and_the_norms_are_not_squared():
    anchor, same, other = torch.tensor([[[2.0, 0.0]], [[3.0, 4.0]], [[-1.0, 0.0]]])
    assert triplet_terms(anchor, same, other, 0.5) == pytest.approx((abs(0.4 - 2 + 0.5), 2 + 5 + 1))


def test_a_zero_vector_has_a_finite_gradient():
    anchor = torch.zeros(1, 2, requires_grad=True)
    sum(triplet_terms(anchor, torch.ones(1, 2), torch.zeros(1, 2), 0.5)).backward()
    assert anchor.grad.isfinite().all()


class Watch(list):
    """Notes each batch's loss. With no dropout, it can be worked out again."""

    @hook("on_fit_start")
    def stop_dropout(self, ctx):
        ctx.host.network.eval()

    @hook("on_batch_forward")
    def note(self, ctx):
        self.append(ctx.loss.item())


def one_step(labels, overrides):
    """The head's loss on all of the data, the method that made it, and the detector as it was."""
    detector, watch = build("reveal", overrides), Watch()
    ctx, [_, method] = (
        context(detector, examples(detector, FUNCTIONS[: len(labels)], labels)),
        detector.config.make_methods(),
    )
    Trainer([method, watch]).fit(ctx)
    detector.host.load(ctx.start)
    return watch[0], method, detector


@pytest.mark.parametrize(
    ("labels", "overrides"),
    [([0, 0, 1, 0, 1], {"reveal.triplet_weight": 0, "reveal.norm_weight": 0, "reveal.neighbours": 0}), ([1] * 5, {})],
)
def test_with_no_extra_terms_or_one_class_the_loss_is_the_cross_entropy(labels, overrides):
    loss, _, detector = one_step(labels, overrides)
    logits = torch.from_numpy(detector.logits(FUNCTIONS[:5]))
    assert loss == pytest.approx(torch.nn.functional.cross_entropy(logits, torch.tensor(labels)).item())


def test_the_loss_is_the_papers_over_real_and_synthetic_points():
    loss, method, detector = one_step([0, 0, 1, 0, 0, 1, 0], {})
    assert method.labels.tolist() == [0, 0, 1, 0, 0, 1, 0, 1, 1, 1]
    logits, z = (part.detach().numpy() for part in detector.host.network.head(method.points))
    norms, (same, other) = np.linalg.norm(z, axis=1), method.triplets
    distances, each = 1 - z @ z.T / np.outer(norms, norms), np.arange(10)
    entropy = np.log(np.exp(logits).sum(1)) - logits[each, method.labels]
    triplet = abs(distances[each, same] - distances[each, other] + 0.5)
    assert loss == pytest.approx((entropy + 0.5 * triplet + 0.001 * (norms + norms[same] + norms[other])).mean(), 1e-5)


def test_the_frozen_ggnn_sees_each_example_once_and_only_the_head_moves():
    detector, passes = build("reveal", {"train.local_update_steps": 3, "dataloader.batch_size": 4}), []
    network = detector.host.network
    network.ggnn.register_forward_hook(lambda *_: passes.append(1))
    before, ctx = snapshot(network.state_dict()), context(detector, examples(detector, FUNCTIONS[:9]))
    Trainer(detector.config.make_methods()).fit(ctx)
    moved = {name for name, tensor in network.state_dict().items() if not tensor.equal(before[name])}
    assert moved == {name for name in before if name.startswith("head.")}
    assert (len(passes), ctx.samples) == (1, 27)  # a client counts for its real examples alone


@pytest.mark.parametrize("algorithm", ["fedprox", "moon"])
def test_an_algorithms_hooks_act_on_the_head(algorithm):
    def head_after_two_tasks(method):
        detector = build("reveal", {"federate.method": method, "dataloader.batch_size": 4})
        trainer, data = Trainer(detector.config.make_methods()), examples(detector, FUNCTIONS[:9])
        start = context(detector, data).start
        for _ in range(2):
            detector.host.load(start)
            trainer.fit(context(detector, data))
        return detector.host.network.head.layers[0].weight

    assert not head_after_two_tasks(algorithm).equal(head_after_two_tasks("fedavg"))
