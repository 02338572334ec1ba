"""What a first hour on a GPU should check. `make gpu` runs the cases that have `gpu` in their names.

The same bodies run on the CPU, or on the meta device where the question is whether a step waits.
"""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats

import fedvul
from benchmarks.random_models import SHAPES, random_examples, save_random_checkpoint, toy
from fedvul.config.loading import load_config
from fedvul.handlers.privacy.chacha import keystream
from fedvul.handlers.privacy.gradients import OneByOne
from fedvul.handlers.privacy.randomness import Randomness
from fedvul.handlers.training.reveal import SmoteTriplet
from fedvul.runtime.footprint import footprint
from fedvul.scan.detector import Detector
from fedvul.trainer.trainer import Trainer
from tests.checkpoints import ARCHITECTURES, FUNCTIONS, ROTARY
from tests.conftest import FEW_ROWS
from tests.devices import fit_without_waiting, no_waiting, peak_bytes
from tests.models.graph.building import GRAPH_MODELS, small
from tests.models.training import MIXED_LENGTHS, context, examples, logits_and_gradients, randomize

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
needs_bitsandbytes = pytest.mark.skipif(not find_spec("bitsandbytes"), reason="needs the quantization extra")
FLOAT32, CLOSE = {"train.precision": "float32"}, {"atol": 1e-3, "rtol": 1e-3}
FAMILIES = (*ARCHITECTURES, *ROTARY)


def on_a_gpu_and(other, *marks):
    gpu = pytest.param("cuda", id="gpu", marks=needs_gpu)
    return pytest.mark.parametrize("device", [gpu, pytest.param(other, marks=marks)])


def built_from(keys, device):
    return Detector(load_config(keys), ("safe", "vulnerable"), torch.device(device))


def assert_alike(pair, functions=MIXED_LENGTHS):
    for built in pair:
        randomize(built)
    torch.testing.assert_close(*(logits_and_gradients(built, functions) for built in pair), **CLOSE)


def meta_context(on_cpu, on_device):
    """The starting tensors come from a twin on the CPU, since the meta device has no values."""
    ctx = context(on_cpu, examples(on_cpu, FUNCTIONS[:8]))
    ctx.host = on_device.host
    return ctx


@on_a_gpu_and("cpu", pytest.mark.slow)
@pytest.mark.parametrize("scheme", ["none", "lora", "ptuning_v2"])
@pytest.mark.parametrize("model", FAMILIES)
def test_the_fast_path_agrees_with_the_stock_pass_on_the_cpu(detector, model, scheme, device):
    assert_alike([detector(model, scheme, FLOAT32, device), detector(model, scheme, {"model.fast_path": False})])


@on_a_gpu_and("cpu", pytest.mark.slow)
@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("name", ["BERT-base", "ModernBERT-base", "SmolLM2-135M"])
def test_bfloat16_gradients_are_right_at_lengths_of_64_modulo_128(tmp_path, name, fast, device):
    """cuDNN's attention has given NaN there, with a mask and heads of a real size."""
    shape = toy(SHAPES[name], layers=2) | {"hidden_size": 256 if device == "cuda" else 32}
    save_random_checkpoint(shape, tmp_path, torch.device("cpu"))
    keys = {"model.type": "transformer", "model.pretrained": str(tmp_path), "model.fast_path": fast}
    hosts = [built_from(keys | {"train.precision": one}, device).host for one in ("bfloat16", "float32")]
    for longest in (64, 192, 320, 448) if device == "cuda" else (192,):
        data, found = random_examples(shape, np.array([longest, 9, longest - 30])), []
        for host in hosts:
            host.network.eval().zero_grad()
            host.forward(data.batch(np.arange(3), host.device)).logits[:, 0].sum().backward()
            found.append(torch.cat([one.grad.flatten() for one in host.trainable.values() if one.grad is not None]))
        assert (found[0] - found[1]).norm() < 0.1 * found[1].norm()


@on_a_gpu_and("meta", pytest.mark.integration)
@pytest.mark.parametrize(
    ("model", "keys"),
    [
        *((model, {}) for model in ("bert", "gpt2", "t5", "modernbert", "llama")),
        ("mistral", {"train.gradient_checkpointing": True}),
        pytest.param("llama", {"model.quantization": "nf4"}, marks=needs_bitsandbytes),
        pytest.param("llama", {"model.quantization": "int8"}, marks=needs_bitsandbytes),
    ],
)
def test_a_transformers_step_never_waits(detector, model, keys, device):
    keys = keys | {"dataloader.batch_size": 2, "grad.grad_accum_count": 2, "grad.grad_clip": 1}
    ctx = meta_context(detector(model, "lora", keys), detector(model, "lora", keys, device))
    fit_without_waiting(ctx)
    assert ctx.steps == 2


@on_a_gpu_and("meta", pytest.mark.integration)
@pytest.mark.parametrize("model", GRAPH_MODELS)
def test_a_graph_models_step_never_waits(model, device):
    ctx = meta_context(built_from(small(model), "cpu"), built_from(small(model), device))
    fit_without_waiting(ctx)
    assert ctx.steps == 1


@on_a_gpu_and("meta", pytest.mark.integration)
def test_a_step_of_reveals_head_never_waits(device):
    class GivenPoints(SmoteTriplet):
        @fedvul.hook("on_fit_start")
        def compute_points(self, ctx):  # The real one reads the vectors back, once a task.
            self.points = torch.ones(len(ctx.data) + 2, self.reveal.hidden, device=device)
            self.labels = np.append(ctx.data.labels, [1, 1])

    pair = [built_from(small("reveal"), one) for one in ("cpu", device)]
    for built in pair:
        built.host.enter_stage(1)
    fit_without_waiting(ctx := meta_context(*pair), [GivenPoints(reveal=pair[0].model)])
    assert ctx.steps == 1


@on_a_gpu_and("meta")
@pytest.mark.parametrize("wait", [lambda one: one[one > 0], lambda one: torch.ones(2).to(one.device), float])
def test_the_watch_notices_a_wait(wait, device):
    values = torch.ones(1, device=device)
    with pytest.raises((RuntimeError, AssertionError)), no_waiting(device):
        wait(values)


@needs_gpu
@pytest.mark.parametrize("model", GRAPH_MODELS)
def test_a_graph_model_on_a_gpu_agrees_with_the_cpu(model):
    pair = [built_from(small(model) | FLOAT32, device) for device in ("cuda", "cpu")]
    for built in pair:
        built.host.enter_stage(len(built.model.stages) - 1)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_alike(pair, FUNCTIONS[:4])


@pytest.mark.skipif(not find_spec("dgl"), reason="needs the dgl extra")
@on_a_gpu_and("meta", pytest.mark.integration)
def test_a_dgl_model_runs_on_the_cpu_and_says_so(caplog, monkeypatch, device):
    monkeypatch.setenv("DGLBACKEND", "pytorch")
    plugin = Path(__file__).parents[1] / "models" / "graph" / "dgl_ggnn.py"
    built = built_from(small("dgl_ggnn") | {"plugins": [str(plugin)]}, device)
    assert (built.host.device.type, built.host.precision) == ("cpu", "float32")
    assert "model.type dgl_ggnn runs on the CPU" in caplog.text
    assert len(set(built.score(FUNCTIONS[:3]))) == 3


@needs_bitsandbytes
@on_a_gpu_and("cpu", pytest.mark.slow)
@pytest.mark.parametrize("kind", ["nf4", "int8"])
@pytest.mark.parametrize("model", ["gpt2", "modernbert", "llama"])
def test_a_quantised_backbone_agrees_with_the_cpu_and_trains_in_bfloat16(detector, model, kind, device):
    keys = {"model.quantization": kind}
    reference = detector(model, "lora", keys | {"model.fast_path": False})
    assert_alike([detector(model, "lora", keys | FLOAT32, device), reference])
    half = detector(model, "lora", keys | {"train.precision": "bfloat16"}, device)
    assert half.fingerprints() == reference.fingerprints()
    randomize(half)
    np.testing.assert_allclose(half.logits(FUNCTIONS[:4]), reference.logits(FUNCTIONS[:4]), atol=0.15)
    Trainer().fit(ctx := context(half, examples(half, FUNCTIONS[:4])))
    assert not any(tensor.cpu().equal(ctx.start[name]) for name, tensor in ctx.trainable.items())


@on_a_gpu_and("cpu")
def test_the_keystream_is_chacha20s(device):
    ciphers = pytest.importorskip("cryptography.hazmat.primitives.ciphers")
    key = np.random.default_rng(0).bytes(32)
    wanted = ciphers.Cipher(ciphers.algorithms.ChaCha20(key, bytes(16)), None).encryptor().update(bytes(64 * 1000))
    assert keystream(key, 1000, torch.device(device)).cpu().numpy().astype("<i4").tobytes() == wanted


@on_a_gpu_and("cpu")
@pytest.mark.parametrize("seed", [None, 1])
def test_a_devices_noise_is_gaussian_and_follows_only_its_own_seed(monkeypatch, seed, device):
    def draws():
        torch.manual_seed(0)
        source = Randomness(seed, torch.device(device))
        return [source.normal_on_device(100_001).cpu().numpy() for _ in range(2)]

    monkeypatch.setattr("fedvul.handlers.privacy.randomness._VALUES_A_KEY", 30_000)
    (first, second), (again, _) = draws(), draws()
    assert stats.kstest(first, stats.norm.cdf).pvalue > 1e-9
    assert len(np.unique(first)) > 0.99 * len(first)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.025
    assert np.array_equal(first, again) == (seed is not None)


@on_a_gpu_and("meta", pytest.mark.integration)
def test_clipping_and_secret_noise_never_wait(detector, device):
    class Private:
        @fedvul.hook("on_batch_backward", instead_of="backward")
        def clip_and_add_noise(self, ctx):
            noisy = Randomness(None, ctx.host.device).noisy(OneByOne(ctx).clipped_sum(1.0), 1.0)
            for name, tensor in ctx.trainable.items():
                tensor.grad = noisy[name]

    fit_without_waiting(
        ctx := meta_context(detector("bert", "lora"), detector("bert", "lora", {}, device)), [Private()]
    )
    assert ctx.steps == 1


@pytest.mark.skipif(not find_spec("opacus"), reason="needs the dp extra")
@on_a_gpu_and("cpu", pytest.mark.slow)
@pytest.mark.parametrize("method", ["dpsgd", "local_dp"])
def test_a_private_run_ends_within_its_budget(small_run, small_bert, method, device):
    keys = {"use_gpu": None, "device": device, "peft.method": "lora", "federate.total_round_num": 1}
    summary = small_run(small_bert | FEW_ROWS | keys | {"federate.method": method}).summary
    assert summary["device"].startswith(device)
    assert [0 < ledger["epsilon_spent"] <= 8 for ledger in summary["privacy"]] == [True] * 4


@on_a_gpu_and("cpu", pytest.mark.integration)
def test_a_model_trained_in_bfloat16_scans_in_float32(small_run, small_bert, device):
    keys = {"use_gpu": None, "device": device, "peft.method": "lora", "peft.layers": 1, "federate.total_round_num": 2}
    result = small_run(small_bert | FEW_ROWS | keys | {"train.precision": "auto" if device == "cuda" else "bfloat16"})
    there, here = (fedvul.load(result.model_dir, device=one) for one in (device, "cpu"))
    assert (there.host.device.type, there.host.precision) == (device, "float32")
    np.testing.assert_allclose(there.score(FUNCTIONS), here.score(FUNCTIONS), atol=1e-5)


@on_a_gpu_and("cpu", pytest.mark.slow)
@pytest.mark.parametrize(
    "keys",
    [
        {"peft.method": "none"},
        {},
        {"train.precision": "bfloat16"},
        {"train.gradient_checkpointing": True},
        {"peft.layers": 2},
        pytest.param({"model.quantization": "nf4"}, marks=needs_bitsandbytes),
    ],
    ids=str,
)
@pytest.mark.parametrize("name", ["BERT-base", "ModernBERT-base", "SmolLM2-135M"])
def test_the_memory_estimate_is_near_the_peak(tmp_path, name, keys, device):
    shape, length = toy(SHAPES[name], narrower=2 if device == "cuda" else 8, layers=6), 256 if device == "cuda" else 96
    save_random_checkpoint(shape, tmp_path, torch.device(device))
    keys = {"model.type": "transformer", "model.pretrained": str(tmp_path), "peft.method": "lora", **FLOAT32} | keys
    built = built_from(keys | {"model.max_length": length, "dataloader.batch_size": 4}, device)
    ctx = context(built, random_examples(shape, np.full(8, length)))
    Trainer().fit(replace(ctx))  # so that the libraries have their workspaces
    weights = sum(tensor.nbytes for tensor in built.host.network.parameters())
    estimate = footprint(built.config, built.host.device)
    assert estimate.weights == pytest.approx(weights, rel=0.02)
    peak = weights + peak_bytes(lambda: Trainer().fit(ctx), device)
    assert 0.8 < (estimate.total - estimate.overhead) / peak < 1.5


@needs_gpu
@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_worker_processes_start_beside_a_gpu(small_run, device):
    """They cannot be forked there, whichever device they train on."""
    keys = {"use_gpu": None, "device": device, "federate.total_round_num": 1, **FLOAT32}
    one, two = (small_run(keys | {"federate.process_num": count}).history[0] for count in (1, 2))
    assert two["train_avg_loss"] == pytest.approx(one["train_avg_loss"], rel=1e-3)


@needs_gpu
def test_gpu_memory_is_flat_in_clients_and_rounds(small_run, small_bert):
    def peak(clients, rounds):
        size = {"federate.client_num": clients, "federate.total_round_num": rounds, "demo.functions": 100}
        keys = small_bert | size | {"use_gpu": True, "data.splitter": "iid", "dataloader.batch_size": 4}
        return peak_bytes(lambda: small_run(keys), "cuda")

    peak(5, 1)  # so that the libraries have their workspaces
    assert 0 < max(peak(100, 2), peak(5, 8)) < 1.15 * peak(5, 2)
