"""The compiled kernels are compared with plain formulas in float64, and their masks with NumPy's generator."""

import logging
import os
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.activations import ACT2FN

from fedvul.models import kernels
from fedvul.models.dropout import dropout
from fedvul.models.transformer import dropped_attention, products
from fedvul.models.transformer.activation import activate
from fedvul.models.transformer.attention import attend
from fedvul.models.transformer.compiled_attention import attend_compiled
from fedvul.models.transformer.reach import CAUSAL, EVERYWHERE, Reach
from fedvul.models.transformer.spans import Spans
from fedvul.runtime.machine import torch_settings
from tests.conftest import integration_but
from tests.models.training import MIXED_LENGTHS, batch_of, randomize

pytestmark = pytest.mark.skipif(not shutil.which(os.environ.get("CC", "cc")), reason="needs a C compiler")

NATIVE = torch.backends.cpu.get_cpu_capability()
#: A processor also runs the builds for narrower vectors. The last has the width of ARM's.
BUILDS = {"AVX512": ["AVX512", "AVX2", "DEFAULT"], "AVX2": ["AVX2", "DEFAULT"]}.get(NATIVE, [NATIVE])


@pytest.fixture(scope="module", params=integration_but([NATIVE], BUILDS))
def library(request, tmp_path_factory):
    if request.param == NATIVE:
        return kernels.library()
    return kernels.load(tmp_path_factory.mktemp("built"), request.param)


@pytest.fixture
def build(library, monkeypatch):
    """Uses one build of the kernels at every size, and on every thread that there is."""
    assert library
    monkeypatch.setattr(kernels, "library", lambda: library)
    monkeypatch.setattr(kernels, "_WORK_A_THREAD", 1)
    monkeypatch.setattr(products, "avoids_mkl", lambda: True)
    monkeypatch.setattr(products, "_SMALL", 1)


def results(function, inputs, dtype=torch.float32):
    """Returns a function's output and its gradients."""
    inputs = [None if one is None else one.detach().to(dtype).requires_grad_() for one in inputs]
    torch.manual_seed(0)
    output = function(*inputs)
    slopes = torch.randn(output.shape).to(dtype)
    return output, *torch.autograd.grad(output, [one for one in inputs if one is not None], slopes)


def assert_exact(ours, formula, inputs, tolerance):
    """Checks the output and the gradients, and that no bit of them depends on the number of threads."""
    found = results(ours, inputs)
    for one, expected in zip(found, results(formula, inputs, torch.float64), strict=True):
        assert (one - expected).abs().max() <= tolerance * expected.abs().max().clamp(min=1)
    with torch_settings(threads=3):
        torch.testing.assert_close(results(ours, inputs), found, atol=0, rtol=0)


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 3, 17), (16, 385, 33), (49, 800, 8), (23, 40, 777), (400, 9, 64)])
def test_products_of_any_size_and_layout(build, shape):
    rows, depth, columns = shape
    torch.manual_seed(1)
    lefts = torch.randn(rows, 2 * depth)[:, ::2], torch.randn(depth, rows).T
    weights = torch.randn(columns, depth), torch.randn(depth, columns).T
    biases = None, torch.randn(columns), torch.randn(rows, 1), torch.randn(columns, rows).T
    for inputs in product(lefts, weights, biases):
        assert_exact(products.linear, lambda x, w, b: x @ w.T + (0 if b is None else b), inputs, 3e-6)


def plain_attention(spans, reach):
    def formula(query, key, value, bias):
        contexts, group = [], query.shape[1] // key.shape[1]
        for queries, keys in spans:
            scores = torch.einsum("qhw,khw->hqk", query[queries], key[keys].repeat_interleave(group, 1))
            _, rows, columns = scores.shape
            scores = scores + reach.bias(rows, columns, "cpu") + (0 if bias is None else bias[:, :rows, :columns])
            contexts.append(torch.einsum("hqk,khw->qhw", scores.softmax(-1), value[keys].repeat_interleave(group, 1)))
        return torch.cat(contexts)

    return formula


def attention_inputs(spans, heads, key_heads, width, biased):
    torch.manual_seed(1)
    key, value = torch.randn(spans.keys.sum(), 2, key_heads, width).unbind(1)
    bias = torch.randn(heads, spans.queries.max() + 2, spans.keys.max() + 1) if biased else None
    return torch.randn(spans.queries.sum(), heads, width) * 3 / width**0.5, key, value, bias


LENGTHS = np.array([1, 131, 48, 17])
SPANS = {"own": Spans(LENGTHS, LENGTHS), "prefixed": Spans(LENGTHS, LENGTHS + 37), "pooled": Spans(LENGTHS**0, LENGTHS)}


@pytest.mark.parametrize("spans", SPANS.values(), ids=SPANS)
@pytest.mark.parametrize("reach", [EVERYWHERE, CAUSAL, Reach(9, 9), Reach(40, 0), Reach(0, 0)], ids=str)
def test_attention_is_the_softmax_of_the_scores_within_reach(build, spans, reach):
    for sizes in (2, 2, 32, False), (6, 2, 5, True), (1, 1, 83, False):
        assert_exact(
            lambda q, k, v, bias: attend_compiled(q, k, v, spans, bias, 0.0, reach),
            plain_attention(spans, reach),
            attention_inputs(spans, *sizes),
            5e-5,
        )


@pytest.mark.parametrize("spans", SPANS.values(), ids=SPANS)
@pytest.mark.parametrize("reach", [EVERYWHERE, Reach(40, 0)], ids=str)
def test_attention_drops_the_same_weights_without_a_compiler(build, monkeypatch, spans, reach):
    def uncompiled(query, key, value, bias):
        key, value = key.repeat_interleave(2, 1), value.repeat_interleave(2, 1)
        hidden = torch.zeros_like(bias)
        hidden[:, : spans.queries.max(), : spans.keys.max()] = reach.bias(spans.queries.max(), spans.keys.max(), "cpu")
        return dropped_attention.attend_with_dropout(query, key, value, spans, bias + hidden, 0.3)

    monkeypatch.setattr(dropped_attention, "_BLOCK", 1000)
    if spans is SPANS["pooled"]:  # A pooled token sees its whole sequence.
        reach = EVERYWHERE
    inputs = attention_inputs(spans, 6, 3, 20, True)
    assert_exact(lambda q, k, v, bias: attend_compiled(q, k, v, spans, bias, 0.3, reach), uncompiled, inputs, 2e-5)


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS keeps torch's attention")
def test_the_kernel_attends_unless_torch_is_faster_or_fused_attention_is_off():
    def is_compiled(rate):
        rows = torch.ones(2, 1, 4, requires_grad=True)
        context = attend(rows, rows, rows, Spans(np.array([2]), np.array([2])), None, rate)
        return context.grad_fn.name() == "_AttentionBackward"

    assert (is_compiled(0.0), is_compiled(0.1)) == (True, True)
    with torch.autocast("cpu", torch.bfloat16):
        assert (is_compiled(0.0), is_compiled(0.1)) == (False, True)
    with sdpa_kernel(SDPBackend.MATH):
        assert not is_compiled(0.0)


def test_attention_keeps_extreme_scores_finite_and_a_nan_in_its_own_sequence(build):
    spans = SPANS["own"]
    query, key, value, _ = attention_inputs(spans, 2, 2, 8, False)
    query, key = (100 * query).round(), (100 * key).round()  # The scores are then exact in float32.
    key[1] = torch.nan
    expected = plain_attention(spans, EVERYWHERE)(query, key, value, None)
    torch.testing.assert_close(
        attend_compiled(query, key, value, spans, None, 0.0, EVERYWHERE), expected, equal_nan=True
    )
    assert expected.isnan().any(2).any(1).sum() == 131


def test_attention_refuses_tensors_that_are_smaller_than_its_spans(build):
    query, key, value, bias = attention_inputs(spans := SPANS["own"], 2, 2, 8, True)
    for misfit in (
        (query[1:], key, value, spans, None),
        (query, key, value[1:], spans, None),
        (query, key, value, spans, bias[:, :9]),
    ):
        with pytest.raises(ValueError, match="do not fit"):
            attend_compiled(*misfit, 0.0, EVERYWHERE)


@pytest.mark.parametrize("count", [0, 1, 1023, 5000])
@pytest.mark.parametrize("rate", [0.1, 0.75])
def test_dropout_keeps_where_numpys_random_words_reach_the_rate(build, count, rate):
    for seed in range(5):
        torch.manual_seed(seed)
        words = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(count).view(np.uint16)[:count]
        values = torch.arange(1.0, 2 * count + 1)[::2]
        torch.manual_seed(seed)
        expected = torch.from_numpy(words >= round(rate * 65536)) * values / (1 - rate)
        torch.testing.assert_close(dropout(values, rate, training=True), expected, atol=0, rtol=1e-5)


def test_gelu_is_x_times_the_normal_distribution_function(build):
    values = torch.linspace(-20, 20, 40_003)
    for some in values, values[values.abs() < 1]:
        assert_exact(lambda x: activate(ACT2FN["gelu"], x), lambda x: x * torch.special.ndtr(x), [some], 5e-7)
    assert activate(ACT2FN["gelu"], values.requires_grad_()).grad_fn.name() == "_GeluBackward"
    assert activate(ACT2FN["gelu"], torch.tensor([torch.nan])).isnan()
    assert torch.equal(activate(ACT2FN["relu"], values), values.relu())


def test_a_feed_forward_layer_has_second_derivatives(build):
    def curvature(rows, weight):
        output = dropout(activate(ACT2FN["gelu"], products.linear(rows, weight)), 0.3, training=True)
        return torch.cat(torch.autograd.grad(output.sin().sum(), (rows, weight), create_graph=True))

    torch.manual_seed(1)
    assert_exact(curvature, curvature, [torch.randn(5, 4), torch.randn(20, 4)], 1e-5)


def test_a_gradient_of_zeros_that_has_no_memory_is_taken(build):
    rows = torch.ones(20, 20, requires_grad=True)
    for output in products.linear(rows, rows), activate(ACT2FN["gelu"], rows), dropout(rows, 0.5, training=True):
        assert not torch.autograd.grad(output.sgn().sum(), rows)[0].any()


@pytest.mark.parametrize(("model", "scheme"), [("bert", "lora"), ("t5", "none"), ("llama", "ptuning_v2")])
def test_a_training_step_is_the_same_without_the_kernels(detector, monkeypatch, model, scheme):
    def gradients():
        built.host.network.train().zero_grad()
        torch.manual_seed(0)
        built.host.forward(batch_of(built, MIXED_LENGTHS)).logits.square().sum().backward()
        return {name: tensor.grad for name, tensor in built.host.trainable.items()}

    randomize(built := detector(model, scheme, {"model.attention_dropout": 0.2}))
    compiled = gradients()
    monkeypatch.setattr(kernels, "library", lambda: None)
    torch.testing.assert_close(compiled, gradients(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("compiler", "reason"), [("no-such-compiler", "no-such-compiler"), ("false", "false failed")])
def test_the_log_says_why_there_are_no_kernels(monkeypatch, caplog, compiler, reason):
    monkeypatch.setenv("CC", compiler)
    with caplog.at_level(logging.WARNING, "fedvul"):
        assert kernels.library.__wrapped__() is None
    assert "without the compiled kernels" in caplog.text
    assert reason in caplog.text


@pytest.mark.integration
def test_processes_can_build_at_once_and_a_later_one_needs_no_compiler(tmp_path, monkeypatch):
    script = "import sys, pathlib, fedvul.models.kernels as k; k.load(pathlib.Path(sys.argv[1]), 'DEFAULT').attend"
    builders = [subprocess.Popen([sys.executable, "-c", script, tmp_path]) for _ in range(2)]
    assert [builder.wait() for builder in builders] == [0, 0]
    assert len(list(tmp_path.iterdir())) == 1
    monkeypatch.setenv("PATH", "")
    assert kernels.load(tmp_path, "DEFAULT").attend


@pytest.mark.integration
def test_a_damaged_library_is_built_again_and_an_unwritable_folder_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    name = Path(kernels.load(tmp_path / "file" / "folder", "DEFAULT")._name).name
    (tmp_path / name).write_text("damaged")
    assert kernels.load(tmp_path, "DEFAULT").attend
    assert (tmp_path / name).stat().st_size > 1000
