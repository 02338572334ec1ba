import numpy as np
import pytest
import torch

from fedvul.models.dropout import dropout
from fedvul.models.transformer import dropped_attention
from fedvul.models.transformer.attention import Spans, attend


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_rate_scale_and_gradient(rate):
    torch.manual_seed(0)
    ones = torch.ones(1001, 999, requires_grad=True)
    dropped = dropout(ones, rate, training=True)
    zero = (dropped == 0).double()
    assert zero.mean() == pytest.approx(rate, abs=0.002)
    assert (zero[:, 1:] * zero[:, :-1]).mean() == pytest.approx(rate**2, abs=0.002)  # neighbours share a random word
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-4)
    dropped.sum().backward()
    assert torch.equal(ones.grad, dropped)


def test_masks_follow_the_seed_and_stop_in_evaluation():
    ones = torch.ones(1000)
    torch.manual_seed(1)
    first, second = dropout(ones, 0.5, True), dropout(ones, 0.5, True)
    torch.manual_seed(1)
    assert torch.equal(dropout(ones, 0.5, True), first)
    assert not torch.equal(first, second)
    assert torch.equal(dropout(ones, 0.5, False), ones)


def test_attention_drops_weights_at_the_rate_and_rescales():
    torch.manual_seed(0)
    size, spans = 300, Spans(np.array([300]), np.array([300]))
    level = torch.zeros(size, 2, size)
    weights = attend(level, level, torch.eye(size)[:, None].expand(-1, 2, -1), spans, None, 0.1)
    assert (weights == 0).double().mean() == pytest.approx(0.1, abs=0.003)
    assert weights.max().item() == pytest.approx(1 / size / 0.9, rel=1e-4)
    assert not torch.equal(weights[:, 0], weights[:, 1])


@pytest.mark.parametrize("block", [1, 1 << 17])
def test_the_hand_written_backward_matches_finite_differences(monkeypatch, block):
    monkeypatch.setattr(dropped_attention, "_BLOCK", block)
    torch.manual_seed(0)
    spans = Spans(np.array([3, 1, 2]), np.array([4, 2, 3]))
    inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in [(6, 2, 3), (9, 2, 3), (9, 2, 3), (2, 3, 4)]
    ]

    def with_fixed_masks(query, key, value, bias):
        torch.manual_seed(5)
        return attend(query, key, value, spans, bias, 0.3)

    assert torch.autograd.gradcheck(with_fixed_masks, inputs)
    almost_none = attend(*inputs[:3], spans, inputs[3], 1e-9)
    torch.testing.assert_close(almost_none, attend(*inputs[:3], spans, inputs[3], 0.0))
