from typing import Any

from torch import Tensor

from fedvul.models.peft.adapters import inject, stores_transposed
from fedvul.models.peft.base import Scheme, register_peft
from fedvul.models.transformer.classifier import Classifier
from fedvul.models.transformer.dense import Affine, affine


def _affine(layer: Any, rows: Tensor) -> Affine:
    scales = layer.ia3_l.default.flatten()
    if layer.is_feedforward:
        return affine(layer.base_layer, rows * scales)
    return affine(layer.base_layer, rows)._replace(gain=scales)


@register_peft("ia3")
class Ia3(Scheme):
    """Learned scales on keys, values and the inputs of the output projections (Liu et al., 2022)."""

    defaults = {"train.optimizer.lr": 3e-3}

    def apply(self, network: Classifier) -> None:
        from peft import IA3Config

        usual = network.known_family(f"peft.method {self.name}").targets
        network.adapter_config = IA3Config(
            target_modules=[*usual.key_value, *usual.outputs],
            feedforward_modules=list(usual.outputs),
            fan_in_fan_out=stores_transposed(network),
        )
        inject(network, network.adapter_config, "peft.method ia3", _affine)
