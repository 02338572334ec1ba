from copy import deepcopy

import numpy as np
import pytest
import torch

from fedvul import InputError, hook
from fedvul.trainer.trainer import Trainer
from tests.checkpoints import FUNCTIONS
from tests.models.training import context, examples, randomize

NO_DROPOUT = {"model.dropout": 0, "model.attention_dropout": 0}
SGD = {"train.optimizer.type": "SGD", "train.optimizer.lr": 0.5, "train.optimizer.weight_decay": 0}


def fitted(built, count=10, plugins=()):
    ctx = context(built, examples(built, FUNCTIONS[:count]))
    Trainer(plugins).fit(ctx)
    return ctx


@pytest.mark.parametrize("optimizer", ["AdamW", "Adam", "SGD"])
def test_training_equals_a_plain_pytorch_loop(detector, optimizer):
    recipe = {"train.optimizer.type": optimizer, "train.optimizer.lr": 0.01, "train.local_update_steps": 2}
    built = detector("ngram", overrides=recipe | {"dataloader.batch_size": 4, "grad.grad_clip": 0.1})
    reference = deepcopy(built.host.network)
    ctx = fitted(built)
    plain = getattr(torch.optim, optimizer)(
        reference.parameters(), lr=0.01, weight_decay=0.01, **({} if optimizer == "SGD" else {"eps": 1e-3})
    )
    for indices in (batch for steps in ctx.schedule for step in steps for batch in step):
        batch = ctx.data.batch(indices, torch.device("cpu"))
        torch.nn.functional.cross_entropy(reference(batch).logits, batch.labels).backward()
        torch.nn.utils.clip_grad_norm_(reference.parameters(), 0.1)
        plain.step()
        plain.zero_grad()
    assert (ctx.steps, ctx.samples) == (6, 20)
    torch.testing.assert_close(built.host.network.state_dict(), reference.state_dict())


def test_accumulation_equals_a_larger_batch_even_when_the_last_is_short(detector):
    whole = fitted(detector("bert", overrides=SGD | NO_DROPOUT | {"dataloader.batch_size": 6}))
    parts = fitted(
        detector("bert", overrides=SGD | NO_DROPOUT | {"dataloader.batch_size": 3, "grad.grad_accum_count": 2})
    )
    assert parts.steps == whole.steps == 2
    torch.testing.assert_close(parts.trainable, whole.trainable)


def test_batch_mode_takes_that_many_steps_and_reshuffles(detector):
    recipe = {"train.batch_or_epoch": "batch", "train.local_update_steps": 7, "dataloader.batch_size": 4}
    ctx = fitted(detector("ngram", overrides=recipe))
    first, second, third = (np.concatenate([step[0] for step in steps]).tolist() for steps in ctx.schedule)
    assert (ctx.steps, len(third)) == (7, 4)
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


def test_hooks_are_placed_by_name(detector):
    calls = []

    class First:
        @hook("on_batch_forward", before="forward")
        def early(self, ctx):
            calls.append(("early", hasattr(ctx, "output")))

        @hook("on_batch_end", instead_of="step")
        def skip(self, ctx):
            calls.append(("skip", ctx.steps))

    class Second:
        @hook("on_batch_forward", after="forward")
        def between(self, ctx):
            calls.append(("between", hasattr(ctx, "output"), hasattr(ctx, "loss")))

    ctx = fitted(detector("ngram"), plugins=[First(), Second()])
    assert calls == [("early", False), ("between", True, False), ("skip", 0)]
    assert not ctx.trainable["weight"].any()


def test_misplaced_hooks_are_refused():
    def plugin(name, **where):
        return type(name, (), {"mine": hook("on_batch_end", **where)(lambda self, ctx: None)})()

    with pytest.raises(InputError, match=r"no hook named 'stepp'.*'step'"):
        Trainer([plugin("A", after="stepp")])
    with pytest.raises(InputError, match="A and B both replace the hook step"):
        Trainer([plugin("A", instead_of="step"), plugin("B", instead_of="step")])
    with pytest.raises(InputError, match="'on_batch_end'"):
        hook("on_batch_ends")


@pytest.mark.parametrize(
    ("model", "scheme"), [("bert", "lora"), ("gpt2", "ia3"), ("t5", "ptuning_v2"), ("opt", "loha")]
)
def test_bfloat16_keeps_trainable_tensors_in_float32(detector, model, scheme):
    full, half = detector(model, scheme), detector(model, scheme, {"train.precision": "bfloat16"})
    np.testing.assert_allclose(half.logits(FUNCTIONS[:4]), full.logits(FUNCTIONS[:4]), atol=0.1)
    ctx = fitted(half)
    assert {tensor.dtype for tensor in ctx.trainable.values()} == {torch.float32}
    assert torch.bfloat16 in {tensor.dtype for tensor in half.host.backbone.values()}
    assert half.fingerprints() == full.fingerprints()


@pytest.mark.parametrize(
    ("model", "scheme"), [("ngram", "none"), ("bert", "lora"), ("gpt2", "ptuning_v1"), ("t5", "ptuning_v2")]
)
def test_a_step_reads_nothing_back_from_the_device(detector, model, scheme):
    """The meta device has no values, so any read, which would stall a GPU, raises. So does a misplaced tensor."""

    class NoReport:
        @hook("on_epoch_end", instead_of="check_loss")
        def skip(self, ctx):
            pass

    recipe = {"dataloader.batch_size": 4, "grad.grad_clip": 1} | (
        {} if model == "ngram" else {"model.long_functions": "windows"}
    )
    on_cpu, on_meta = detector(model, scheme, recipe), detector(model, scheme, recipe, device="meta")
    ctx = context(on_cpu, examples(on_cpu, FUNCTIONS[:4]))
    ctx.host = on_meta.host
    Trainer([NoReport()]).fit(ctx)
    assert ctx.steps == 1
    assert ctx.loss_sum.is_meta


def test_inference_leaves_training_mode_and_its_random_stream_alone(detector):
    built = detector("bert")
    randomize(built)
    built.host.network.train()
    state = torch.get_rng_state()
    built.host.infer(examples(built, FUNCTIONS[:3]))
    assert built.host.network.training
    assert torch.equal(torch.get_rng_state(), state)


def test_a_plug_ins_optimiser_clears_its_own_gradients(detector):
    class Counting(torch.optim.SGD):
        cleared = 0

        def zero_grad(self):
            super().zero_grad()
            self.cleared += 1

    class Own:
        @hook("on_fit_start", instead_of="make_optimizer")
        def make(self, ctx):
            ctx.optimizer = Counting(ctx.trainable.values())

    assert fitted(detector("ngram", overrides={"dataloader.batch_size": 4}), 10, [Own()]).optimizer.cleared == 3
