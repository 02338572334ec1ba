"""The fast path's dense layers against torch's and peft's own."""

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from fedvul.models import kernels
from fedvul.models.transformer import products
from fedvul.models.transformer.attention import Spans, attend, attend_from_one_token
from fedvul.models.transformer.dense import Affine, affine, dense
from fedvul.runtime.flops import count_flops
from tests.models.training import MIXED_LENGTHS, examples, logits_and_gradients, randomize


@pytest.fixture(params=["torch", "openblas", "kernel"])
def library(request, monkeypatch):
    """Multiplies with each library at any size, whichever this machine would choose."""
    if request.param == "kernel" and not kernels.library():
        pytest.skip("needs a C compiler")
    if request.param != "kernel":
        monkeypatch.setattr(kernels, "library", lambda: None)
    monkeypatch.setattr(products, "avoids_mkl", lambda: request.param != "torch")
    monkeypatch.setattr(products, "_SMALL", 1)
    return request.param


def output_and_gradients(function, inputs):
    torch.manual_seed(0)
    output = function()
    return output, torch.autograd.grad(output.sin().sum(), inputs)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("count", [1, 37])
def test_a_product_and_its_gradients_are_torchs(library, count, transposed):
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(count, 40), (20, 20), (20,)]]
    rows, weight, bias = inputs[0][:, ::2], inputs[1].T if transposed else inputs[1], inputs[2]
    ours = output_and_gradients(lambda: products.linear(rows, weight, bias), inputs)
    expected = output_and_gradients(lambda: torch.nn.functional.linear(rows, weight, bias), inputs)
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)


def test_a_products_second_derivatives_are_torchs(library):
    def curvature(linear):
        slopes = torch.cat(torch.autograd.grad(linear(*inputs).sin().sum(), inputs, create_graph=True))
        return torch.autograd.grad(slopes.square().sum(), inputs)

    torch.manual_seed(0)
    inputs = [torch.randn(count, 4, requires_grad=True) for count in (5, 3)]
    torch.testing.assert_close(curvature(products.linear), curvature(torch.nn.functional.linear), atol=1e-4, rtol=1e-4)


def test_the_chosen_library_does_the_work_except_under_autocast(library):
    def is_torchs():
        product = products.linear(torch.ones(2, 3), torch.ones(4, 3, requires_grad=True))
        return type(product.grad_fn).__name__ == "MmBackward0"

    assert is_torchs() == (library == "torch")
    with torch.autocast("cpu", torch.bfloat16):
        assert is_torchs()


def test_factors_that_do_not_fit_are_refused(library):
    with pytest.raises((RuntimeError, ValueError), match=r"cannot be multiplied|mismatch"):
        products.linear(torch.ones(2, 3), torch.ones(4, 5))


@pytest.mark.parametrize(
    ("scheme", "options"),
    [("lora", {"lora.dropout": 0.5}), ("loha", {"loha.r": 3, "loha.alpha": 5}), ("loha", {}), ("ia3", {})],
)
@pytest.mark.parametrize("model", ["bert", "gpt2"])
def test_each_adapters_affine_form_is_pefts_layer_in_training(detector, library, model, scheme, options):
    built = detector(model, scheme, options)
    randomize(built)
    adapted = [layer for layer in built.host.network.train().modules() if hasattr(layer, "base_layer")]
    assert adapted
    for layer in adapted:
        rows = torch.randn(5, layer.in_features, requires_grad=True)
        inputs = [rows, *(tensor for tensor in layer.parameters() if tensor.requires_grad)]
        ours = output_and_gradients(lambda: dense(layer, rows), inputs)  # noqa: B023
        torch.testing.assert_close(ours, output_and_gradients(lambda: layer(rows), inputs), atol=2e-5, rtol=1e-4)  # noqa: B023


def test_loha_never_writes_its_update_out(detector):
    layer = detector("bert", "loha", {"loha.r": 2}).host.network.family.layers[0].attention.self.key
    with FlopCounterMode(display=False) as counter:
        dense(layer, torch.ones(100, 32))
    assert counter.get_total_flops() == 2 * 100 * (32 * 32 + 2 * 4 * 32)


def test_a_small_loha_update_of_high_rank_survives_bfloat16(detector):
    layer = detector("bert", "loha", {"train.precision": "bfloat16"}).host.network.family.layers[0].attention.self.key
    layer.base_layer.weight.copy_(torch.tensor([1.0, -1.0]).repeat(32, 16))  # which cancel
    layer.base_layer.bias.zero_()
    for tensor in layer.parameters():
        if tensor.requires_grad:
            tensor.data.fill_(1 / 16)
    with torch.autocast("cpu", torch.bfloat16):
        for output in dense(layer, torch.ones(1, 32)), layer(torch.ones(1, 32)):
            assert output.unique().tolist() == [32 * (8 / 16**2) ** 2]


def test_both_libraries_give_one_model_and_one_count_of_flops(detector, monkeypatch):
    built, found = detector("gpt2"), []
    monkeypatch.setattr(products, "_SMALL", 1)
    for choice in (lambda: False, lambda: True):
        monkeypatch.setattr(products, "avoids_mkl", choice)
        flops = count_flops(built.host, examples(built, MIXED_LENGTHS))
        found.append((flops, logits_and_gradients(built, MIXED_LENGTHS)))
        built.host.network.zero_grad()
    assert found[0][0] == found[1][0]
    torch.testing.assert_close(found[0][1], found[1][1], atol=2e-5, rtol=1e-4)


def test_a_plug_ins_hook_on_a_layer_still_fires(detector):
    layer = detector("bert").host.network.family.layers[0].output.dense
    layer.register_forward_hook(lambda _, __, output: torch.zeros_like(output))
    assert not dense(layer, torch.ones(3, 48)).any()


@pytest.mark.parametrize("register", ["register_full_backward_hook", "register_full_backward_pre_hook"])
def test_a_plug_ins_backward_hook_on_a_layer_still_fires(detector, register):
    layer, rows = detector("bert").host.network.family.layers[0].output.dense, torch.ones(3, 48, requires_grad=True)
    getattr(layer, register)(lambda _, gradients, *__: (torch.zeros_like(gradients[0]),))
    dense(layer, rows).sum().backward()
    assert not rows.grad.any()


@pytest.mark.parametrize("scheme", ["none", "lora", "loha", "ia3"])
def test_attention_from_one_token_is_attention_over_the_computed_keys_and_values(detector, library, scheme):
    built = detector("bert", scheme, {"loha.r": 2} if scheme == "loha" else {})
    randomize(built)
    own, lengths = built.host.network.eval().family.layers[-1].attention.self, np.array([4, 1, 7])
    query, states = torch.randn(3, 4, 8, requires_grad=True), torch.randn(12, 32, requires_grad=True)
    inputs = [query, states, *(p for layer in (own.key, own.value) for p in layer.parameters() if p.requires_grad)]

    def expected():
        key, value = (layer(states).view(12, 4, 8) for layer in (own.key, own.value))
        return attend(query, key, value, Spans(np.ones(3, int), lengths), None, 0.0)

    def ours():
        return attend_from_one_token(query, affine(own.key, states), affine(own.value, states), lengths, 0.0)

    found = (output_and_gradients(function, inputs) for function in (ours, expected))
    torch.testing.assert_close(*found, atol=2e-5, rtol=1e-4)


def test_attention_from_one_token_drops_each_heads_weights_and_the_bias_with_them():
    torch.manual_seed(0)
    tokens = Affine(torch.eye(500), torch.eye(500).repeat(2, 1), None)
    level = torch.zeros(1, 2, 500)
    weights = attend_from_one_token(level, tokens, tokens, np.array([500]), 0.2)[0]
    assert (weights == 0).double().mean() == pytest.approx(0.2, abs=0.04)
    assert weights.max().item() == pytest.approx(1 / 500 / 0.8, rel=1e-4)
    assert not torch.equal(*weights)
    torch.manual_seed(0)
    shifted = attend_from_one_token(level, tokens, tokens._replace(bias=torch.ones(1000)), np.array([500]), 0.2)[0]
    torch.testing.assert_close(shifted, weights + weights.sum(1, keepdim=True))
