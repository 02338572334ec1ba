"""A user's scheme may change the backbone in any way."""

import numpy as np
import pytest
import torch
from torch import nn

import fedvul
from fedvul.models.peft.base import SCHEMES
from tests.models.test_transformer import SHORT, plain_logits
from tests.models.training import batch_of


def hook_a_block(layer):
    layer.mlp.register_forward_hook(lambda module, inputs, output: 3 * output)


def wrap_a_block(layer):
    layer.mlp = nn.Sequential(layer.mlp, nn.Softmax(-1))


def patch_a_forward(layer):
    layer.mlp.up_proj.forward = lambda rows, plain=layer.mlp.up_proj.forward: 3 * plain(rows)


def hook_a_layer(layer):
    layer.mlp.up_proj.register_forward_hook(lambda module, inputs, output: 3 * output)


def wrap_a_layer(layer):
    layer.mlp.up_proj = nn.Sequential(layer.mlp.up_proj, nn.Softmax(-1))


@pytest.mark.parametrize(
    ("change", "path"),
    [
        (hook_a_block, "stock (peft.method own changes layers.0.mlp)"),
        (wrap_a_block, "stock (peft.method own changes layers.0.mlp)"),
        (patch_a_forward, "stock (peft.method own changes layers.0.mlp.up_proj)"),
        (hook_a_layer, "fast"),
        (wrap_a_layer, "fast"),
    ],
)
def test_its_change_takes_effect_on_the_fast_path_or_off_it(detector, monkeypatch, change, path):
    class Own(fedvul.Scheme):
        def __init__(self):
            self.depth = 0

        def apply(self, network):
            change(network.model.base_model.layers[self.depth])

    monkeypatch.setattr(SCHEMES, "_entries", dict(SCHEMES.entries()))
    fedvul.register_peft("own")(Own)
    network = (built := detector("llama", "own")).host.network
    expected = [plain_logits(network.model, ids.astype(int)) for ids in batch_of(built, SHORT).sequences]
    np.testing.assert_allclose(built.logits(SHORT), torch.cat(expected), atol=1e-5)
    assert network.forward_path == path
