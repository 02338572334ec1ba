"""`peft.layers`, and the activations that are kept below it."""

import os
import shutil
import time

import numpy as np
import pytest
import torch
import transformers as hf
from peft import PeftModel

import fedvul
from fedvul import InputError
from fedvul.models import kernels
from fedvul.models.transformer.families.llama import Llama
from fedvul.runtime.flops import count_flops
from tests.checkpoints import ARCHITECTURES, FUNCTIONS
from tests.conftest import FEW_ROWS, integration_but
from tests.models.test_transformer import SHORT, plain_logits
from tests.models.training import MIXED_LENGTHS, batch_of, examples, logits_and_gradients, randomize

TOP = {"peft.layers": 1}
CASES = [
    (model, scheme) for model in (*ARCHITECTURES, "modernbert", "qwen2") for scheme in ("none", "lora", "loha", "ia3")
]


@pytest.fixture
def kept(tmp_path, monkeypatch):
    """Lists the files of activations, in a cache of this test's own."""
    monkeypatch.setenv("FEDVUL_CACHE", str(tmp_path / "cache"))
    return lambda: sorted((tmp_path / "cache").glob("activations/*/*"))


@pytest.fixture
def lower_passes(monkeypatch):
    """Counts the passes through a Llama's first layer."""
    passes, layer = [], Llama.layer

    def counted(self, module, *rest):
        passes.extend([1] if module is self.layers[0] else [])
        return layer(self, module, *rest)

    monkeypatch.setattr(Llama, "layer", counted)
    return passes


def caching(detector, model, scheme="lora", overrides=None):
    randomize(built := detector(model, scheme, TOP | (overrides or {})))
    built.host.network.cache_activations()
    return built


QUICK = [("modernbert", "lora"), ("qwen2", "none"), ("bert", "ia3"), ("t5", "none"), ("gpt2", "loha")]


@pytest.mark.parametrize(("model", "scheme"), integration_but(QUICK, CASES))
def test_kept_activations_give_the_stock_logits_and_gradients(detector, kept, model, scheme):
    fast, stock = caching(detector, model, scheme), caching(detector, model, scheme, {"model.fast_path": False})
    first = logits_and_gradients(fast, MIXED_LENGTHS)
    assert len(kept()) == len(MIXED_LENGTHS)
    torch.testing.assert_close(logits_and_gradients(fast, MIXED_LENGTHS), first, atol=0, rtol=0)
    torch.testing.assert_close(first, logits_and_gradients(stock, MIXED_LENGTHS), atol=2e-5, rtol=1e-4)
    lower, top = (set(layer.parameters()) for layer in fast.host.network.family.layers)
    trained = set(fast.host.trainable.values())
    assert trained & top and not trained & lower


def test_prefixes_on_the_top_layer_are_those_of_a_model_of_that_layer_alone(detector, kept):
    built, upper = caching(detector, "llama", "ptuning_v2"), detector("llama", "ptuning_v2", {"model.fast_path": False})
    network, alone = built.host.network.eval(), upper.host.network.eval()
    batch = batch_of(built, SHORT[:1])
    below = network.model.model(batch.ids[None], output_hidden_states=True).hidden_states[1]
    del alone.model.model.layers[0]
    alone.prefixes, alone.model.score = network.prefixes, network.model.score
    alone.model.get_input_embeddings().register_forward_hook(lambda *_: below)
    torch.testing.assert_close(network(batch).logits, alone(batch).logits, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_what_was_kept_or_damaged_changes_no_bit(detector, kept, precision):
    built = caching(detector, "modernbert", overrides={"train.precision": precision})
    expected = logits_and_gradients(built, MIXED_LENGTHS)
    lost, cut, flipped, *_ = kept()
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:2])
    flipped.write_bytes(bytes([flipped.read_bytes()[0] ^ 1]) + flipped.read_bytes()[1:])
    torch.testing.assert_close(logits_and_gradients(built, MIXED_LENGTHS), expected, atol=0, rtol=0)
    assert len(kept()) == len(MIXED_LENGTHS)


def test_another_backbone_gets_none_of_them(detector, checkpoint, kept, tmp_path):
    logits_and_gradients(caching(detector, "llama"), SHORT)
    logits_and_gradients(caching(detector, "llama", "ia3"), SHORT)
    assert len(kept()) == len(SHORT)  # The scheme acts above them.
    model = hf.AutoModel.from_pretrained(folder := shutil.copytree(checkpoint("llama"), tmp_path / "edited"))
    model.layers[0].mlp.up_proj.weight.data[3, 5] += 1e-3
    model.save_pretrained(folder)
    logits_and_gradients(caching(detector, "llama", overrides={"model.pretrained": folder}), SHORT)
    assert len(kept()) == 2 * len(SHORT)


def test_a_machine_without_the_kernels_gets_none_of_their_rounding(detector, kept, monkeypatch):
    if not kernels.library():
        pytest.skip("There is no compiler.")
    logits_and_gradients(built := caching(detector, "llama"), SHORT)
    monkeypatch.setattr(kernels, "library", lambda: None)
    logits_and_gradients(built, SHORT)
    assert len(kept()) == 2 * len(SHORT)


def test_the_cache_keeps_to_its_limit_and_says_when_it_is_full(detector, kept, monkeypatch, caplog):
    functions = [f"{number} {FUNCTIONS[0]}" for number in range(10)]
    monkeypatch.setenv("FEDVUL_CACHE_GB", str(40_000e-9))
    limited = logits_and_gradients(caching(detector, "llama"), functions)
    assert 20_000 < sum(file.stat().st_size for file in kept()) <= 32_000
    assert caplog.text.count("Raise FEDVUL_CACHE_GB") == 1
    monkeypatch.delenv("FEDVUL_CACHE_GB")
    torch.testing.assert_close(logits_and_gradients(caching(detector, "llama"), functions), limited, atol=0, rtol=0)


def test_a_full_cache_gives_up_only_what_this_run_has_not_used(detector, kept, monkeypatch, lower_passes):
    monkeypatch.setenv("FEDVUL_CACHE_GB", str(40_000e-9))
    earlier, later = ([f"{word}{number} {FUNCTIONS[0]}" for number in range(10)] for word in "ab")
    logits_and_gradients(caching(detector, "llama"), earlier)
    fit = len(kept())
    for file in kept():
        os.utime(file, (time.time() - 60,) * 2)
    built = caching(detector, "llama")
    time.sleep(0.02)  # The clock of files is coarse.
    logits_and_gradients(built, earlier[:1] + later)
    lower_passes.clear()
    logits_and_gradients(built, earlier[:1] + later[: fit - 1])
    assert (len(kept()), lower_passes) == (fit, [])


def test_counting_flops_neither_reads_nor_keeps_activations(detector, kept):
    built = caching(detector, "llama")
    cold = count_flops(built.host, data := examples(built, SHORT))
    assert not kept()
    logits_and_gradients(built, SHORT)
    assert count_flops(built.host, data) == cold


def test_computing_them_leaves_each_module_in_its_own_mode(detector, kept):
    network = (built := caching(detector, "llama")).host.network.eval()
    network.last_linear.train()
    network(batch_of(built, SHORT))
    assert [module for module in network.modules() if module.training] == [network.last_linear]


@pytest.mark.integration
def test_dpsgd_gives_the_same_model_whatever_was_kept(small_run, checkpoint, kept, lower_passes):
    keys = {"model.type": "transformer", "model.pretrained": checkpoint("llama"), "peft.method": "lora"}
    keys |= TOP | FEW_ROWS | {"federate.method": "dpsgd", "federate.total_round_num": 1}
    first = small_run(keys)
    assert len(lower_passes) <= len(kept()) + 4  # Four are for the count of FLOPs.
    assert small_run(keys).model_sha256 == first.model_sha256


def test_dropout_below_is_off_and_named_as_another_recipe(detector, kept):
    assert "another recipe" not in caching(detector, "modernbert").host.network.forward_path
    built = caching(detector, "bert")
    assert "another recipe" in built.host.network.forward_path
    built.host.network.train()(batch_of(built, SHORT))
    assert built.host.network.family.layers[1].training
    in_training = [file.read_bytes() for file in kept()]
    for file in kept():
        file.unlink()
    built.host.network.eval()(batch_of(built, SHORT))
    assert [file.read_bytes() for file in kept()] == in_training


def test_a_run_passes_each_row_once_even_with_moon_and_validation(small_run, checkpoint, kept, lower_passes):
    settings = {"model.type": "transformer", "model.pretrained": checkpoint("llama"), "peft.method": "lora"}
    result = small_run(settings | TOP | FEW_ROWS | {"federate.method": "moon", "train.optimizer.lr": 0.02})
    assert len(lower_passes) - 4 == len(kept()) > 0  # The count of FLOPs takes four rows through every layer.

    ours = fedvul.load(result.model_dir, device="cpu")
    backbone = hf.AutoModelForSequenceClassification.from_pretrained(checkpoint("llama"))
    plain = PeftModel.from_pretrained(backbone, result.model_dir / "peft")
    expected = [plain_logits(plain, ids.astype(int)) for ids in batch_of(ours, SHORT).sequences]
    before = kept()
    np.testing.assert_allclose(ours.logits(SHORT), torch.cat(expected), atol=1e-5)
    assert kept() == before  # Scoring meets a function once, and keeps nothing.


@pytest.mark.parametrize(
    ("model", "scheme", "overrides", "cause"),
    [
        ("llama", "lora", {"peft.layers": 3}, "more than the 2 layers"),
        ("llama", "ptuning_v1", TOP, "below every layer"),
        ("llama", "ptuning_v2", TOP | {"model.fast_path": False}, "only with model.fast_path"),
        ("llama", "head", TOP, "adapts no layer"),
        ("distilbert", "lora", TOP, "peft.layers does not know the layout"),
        ("ngram", "none", TOP, "peft.layers is for transformers"),
        ("llama", "lora", {"model.dropout": 0.1}, "has no such dropout"),
    ],
)
def test_what_cannot_work_is_refused(detector, model, scheme, overrides, cause):
    with pytest.raises(InputError, match=cause):
        detector(model, scheme, overrides)
