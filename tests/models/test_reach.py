"""Causal and local attention and rotary positions, against their definitions."""

import numpy as np
import pytest
import torch

from fedvul.models.transformer import attention
from fedvul.models.transformer.reach import Reach
from fedvul.models.transformer.rotary import Rotation
from fedvul.models.transformer.spans import Spans


def by_definition(query, key, value, lengths, behind, ahead):
    contexts, start = [], 0
    key, value = (rows.repeat_interleave(query.shape[1] // key.shape[1], 1) for rows in (key, value))
    for length in lengths:
        for row in range(length):
            seen = slice(start + max(0, row - behind), start + min(length, row + ahead + 1))
            weights = torch.einsum("hw,khw->hk", query[start + row], key[seen]).softmax(-1)
            contexts.append(torch.einsum("hk,khw->hw", weights, value[seen]))
        start += length
    return torch.stack(contexts)


@pytest.mark.parametrize(
    ("lengths", "reach", "in_bands"),
    [
        ([150, 1, 3, 131], Reach(8, 8), True),
        ([128, 128], Reach(5, 0), True),
        ([20, 1, 33], Reach(8, 8), False),
        ([20, 1, 33], Reach(None, 0), False),
    ],
)
@pytest.mark.parametrize("key_heads", [2, 4])
def test_a_token_sees_its_reach_within_its_own_sequence(monkeypatch, lengths, reach, in_bands, key_heads):
    monkeypatch.setattr(attention, "is_compiled", lambda *_: False)  # That kernel has tests of its own.
    torch.manual_seed(0)
    spans = Spans(np.array(lengths), np.array(lengths))
    rows = [torch.randn(sum(lengths), heads, 8, requires_grad=True) for heads in (4, key_heads, key_heads)]
    assert bool(attention._narrow_band(spans, reach)) == in_bands
    found = attention.attend(*rows, spans, None, 0.0, reach)
    expected = by_definition(*rows, lengths, reach.behind or 999, reach.ahead)
    upstream = torch.randn_like(found)
    torch.testing.assert_close(
        *((context, *torch.autograd.grad(context, rows, upstream)) for context in (found, expected)),
        atol=2e-5,
        rtol=1e-4,
    )


def test_a_window_is_dropped_only_if_it_hides_nothing():
    assert Reach(8, 8).within(9) == Reach()
    assert Reach(8, 8).within(10) == Reach(8, 8)
    assert Reach(8, 0).within(9) == Reach(None, 0)


def test_a_rotation_multiplies_by_a_complex_number():
    angles, heads = torch.randn(5, 1, 3).double(), torch.randn(5, 2, 6).double().requires_grad_()
    rotation = Rotation(angles.cos(), angles.sin())
    expected = torch.complex(*heads.chunk(2, -1)) * (1j * angles).exp()
    torch.testing.assert_close(rotation.turn(heads), torch.cat([expected.real, expected.imag], -1))
    assert torch.autograd.gradcheck(rotation.turn, heads)
