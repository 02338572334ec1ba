"""The direct calls of torch's kernels give every bit that torch's own Python gives."""

from copy import copy, deepcopy

import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from fedvul import hook
from fedvul.trainer import kernels
from fedvul.trainer.kernels import add_mean, backward_of_mean, new_optimizer, take_step
from fedvul.trainer.settings import OptimizerSettings
from fedvul.trainer.trainer import Trainer
from tests.checkpoints import FUNCTIONS
from tests.models.training import context, examples, randomize

CPU = torch.device("cpu")
EXACTLY = {"rtol": 0, "atol": 0}


@pytest.fixture(autouse=True)
def directly(monkeypatch):
    """These tests are the check of a newer torch, so they call its kernels too."""
    monkeypatch.setattr(kernels, "_IS_CHECKED", True)


def drawn(*shape, seed=0, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.5, "nesterov": True, "maximize": True}),
        ("SGD", {"momentum": 0.5, "fused": False}),
        ("Adam", {"weight_decay": 0.1, "betas": (0.8, 0.9), "eps": 1e-3}),
        ("Adam", {"amsgrad": True, "maximize": True}),
        ("AdamW", {"weight_decay": 0.1}),
    ],
)
def test_steps_and_state_equal_torchs_own(kind, options):
    def trained(step):
        tensors = [drawn(37, 5), drawn(3, dtype=torch.float64), drawn(9), drawn(2)]
        *used, unused = tensors = [tensor.requires_grad_() for tensor in tensors]
        optimizer = getattr(torch.optim, kind)(used[:2], lr=0.1, **{"fused": True} | options)
        optimizer.add_param_group({"params": used[2:], "lr": 0.3})
        optimizer.add_param_group({"params": [unused]})
        for number in range(4):
            for tensor in used:
                tensor.grad = drawn(*tensor.shape, seed=number + 1, dtype=tensor.dtype)
            step(optimizer)
            optimizer.param_groups[0]["lr"] *= 0.7
        return tensors, optimizer.state_dict()["state"]

    ours, stock = trained(lambda optimizer: take_step(optimizer, CPU)), trained(lambda optimizer: optimizer.step())
    torch.testing.assert_close(ours, stock, **EXACTLY)
    assert torch.is_grad_enabled()


@pytest.mark.parametrize("kind", ["SGD", "Adam", "AdamW"])
def test_a_new_optimiser_is_the_constructors_whatever_was_done_to_the_last(kind):
    settings, tensors = OptimizerSettings(kind, lr=0.2, momentum=0.5), [drawn(3).requires_grad_()]
    used = new_optimizer(settings, [*tensors], CPU)
    tensors[0].grad = drawn(3)
    used.register_step_pre_hook(lambda *_: None)
    used.step()
    used.param_groups[0]["lr"] = used.defaults["lr"] = 9
    used.add_param_group({"params": [drawn(1)]})
    stock = getattr(torch.optim, kind)(
        tensors, lr=0.2, weight_decay=0.01, fused=True, **({"momentum": 0.5} if kind == "SGD" else {})
    )
    fresh = new_optimizer(settings, tensors, CPU)
    assert type(fresh) is type(stock) and vars(fresh) == vars(stock)
    assert new_optimizer(OptimizerSettings(kind, lr=0.3), tensors, CPU).param_groups[0]["lr"] == 0.3


@pytest.mark.parametrize(
    "register",
    [torch.optim.SGD.register_step_pre_hook, torch.optim.SGD.register_step_post_hook, None],
)
def test_an_optimisers_hooks_are_called(register):
    optimizer, calls = torch.optim.SGD([drawn(2).requires_grad_()], fused=True), []
    register = register or (lambda _, call: register_optimizer_step_post_hook(call))
    with register(optimizer, lambda *_: calls.append(1)):
        take_step(optimizer, CPU)
    assert calls == [1]


@pytest.mark.filterwarnings("error")
def test_a_scheduler_sees_the_step():
    optimizer = torch.optim.SGD([drawn(2).requires_grad_()], lr=1, fused=True)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    take_step(optimizer, CPU)
    scheduler.step()  # It warns if it comes first.
    assert optimizer.param_groups[0]["lr"] == 0.5


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_means_and_their_gradients_equal_torchs_own(dtype):
    ours = stock = 0.0
    for size in (*range(1, 70), 1000):
        ours_leaf, stock_leaf = (drawn(size, seed=size, dtype=dtype).requires_grad_() for _ in range(2))
        backward_of_mean(losses := ours_leaf.exp())
        stock_leaf.exp().mean().backward()
        assert torch.equal(ours_leaf.grad, stock_leaf.grad)
        ours, stock = add_mean(ours, losses.detach(), size), stock + losses.detach().mean() * size
        assert float(ours) == float(stock)


def test_a_gradient_that_is_changed_in_place_does_not_reach_the_next_batch():
    first, second = drawn(4).requires_grad_(), drawn(4).requires_grad_()
    (losses := first + 1).register_hook(lambda slopes: slopes.mul_(2))
    backward_of_mean(losses)
    backward_of_mean(second + 1)
    assert (first.grad.tolist(), second.grad.tolist()) == ([0.5] * 4, [0.25] * 4)


class Stock:
    """These hooks train in plain PyTorch."""

    @hook("on_batch_forward", instead_of="loss")
    def loss(self, ctx):
        ctx.loss = ctx.losses(ctx.output).mean()
        ctx.loss_sum = ctx.loss_sum + ctx.loss.detach() * len(ctx.batch)

    @hook("on_batch_backward", instead_of="backward")
    def backward(self, ctx):
        (ctx.loss * ctx.share).backward()

    @hook("on_batch_end", instead_of="step")
    def step(self, ctx):
        if ctx.ends_step:
            ctx.optimizer.step()
            ctx.optimizer.zero_grad()


class Onlooker:
    def __init__(self):
        self.seen = []

    @hook("on_batch_forward")
    def look(self, ctx):
        if ctx.epoch:
            with torch.inference_mode():
                self.seen.append((ctx.loss.item(), ctx.loss_sum.item()))


@pytest.mark.parametrize("accumulated", [1, 2])
def test_training_and_what_a_hook_reads_equal_plain_pytorch(detector, accumulated):
    recipe = {"dataloader.batch_size": 3, "train.local_update_steps": 3, "grad.grad_accum_count": accumulated}
    built = detector("ngram", overrides=recipe | {"ngram.bits": 8})
    randomize(built)
    ours, stock = (context(built, examples(built, FUNCTIONS[:10])) for _ in range(2))

    def outcome(ctx, *plugins):
        Trainer([*plugins, onlooker := Onlooker()]).fit(ctx)
        return deepcopy(ctx.trainable), ctx.loss_sum, onlooker.seen

    torch.testing.assert_close(outcome(ours), outcome(stock, Stock()), **EXACTLY)


def test_a_newer_torch_needs_none_of_the_private_names(detector, monkeypatch):
    built = detector("ngram", overrides={"ngram.bits": 8, "dataloader.batch_size": 3})
    randomize(built)
    direct, public = (context(built, examples(built, FUNCTIONS[:10])) for _ in range(2))
    Trainer().fit(direct)
    wanted = deepcopy(direct.trainable)
    monkeypatch.setattr(kernels, "_IS_CHECKED", False)
    for name in ("_OPTIMIZERS", "_UNUSED", "_slopes_of_mean"):  # Each shortcut starts from one of these.
        monkeypatch.delattr(kernels, name)
    Trainer().fit(public)
    torch.testing.assert_close(public.trainable, wanted, **EXACTLY)


def test_training_a_copy_of_the_context_adds_nothing_to_its_loss(detector):
    built = detector("ngram", overrides={"ngram.bits": 8})
    ctx = context(built, examples(built, FUNCTIONS[:4]))
    Trainer().fit(inner := copy(ctx))
    assert ctx.loss_sum == 0 < inner.loss_sum


def test_a_layer_that_a_task_left_in_evaluation_mode_trains_in_the_next(detector):
    built = detector("bilstm")
    *_, layer = built.host.network.train().modules()
    layer.eval()
    Trainer().fit(context(built, examples(built, FUNCTIONS[:2])))
    assert layer.training
