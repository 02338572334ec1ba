"""A transformer can score with its dense layers in int8, which a processor multiplies several times as fast."""

from typing import Any

import torch
from torch import Tensor, nn

from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.models.peft.adapters import merged_adapters
from fedvul.models.transformer.classifier import Classifier
from fedvul.models.transformer.dense import is_transposed


class Int8Linear(nn.Module):
    """Each output has its own scale, and so has each token, so an outlier costs the others no accuracy."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.weight, scales = _rounded(layer.weight.detach().T if is_transposed(layer) else layer.weight.detach())
        self.scales, self.bias = scales.T, layer.bias

    def forward(self, inputs: Tensor) -> Tensor:
        rows, scales = _rounded(inputs.reshape(-1, inputs.shape[-1]))
        output = torch._int_mm(rows, self.weight.T).float().mul_(scales).mul_(self.scales)
        return (output if self.bias is None else output.add_(self.bias)).view(*inputs.shape[:-1], len(self.weight))


def _rounded(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the rows in int8, and the scale of each."""
    scales = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-30) / 127
    return (rows / scales).round_().to(torch.int8, memory_format=torch.contiguous_format), scales


def quantise(network: nn.Module) -> None:
    """Replaces each dense layer of the backbone, with its adapter merged in. The head and the rest stay float32."""
    if any(tensor.device.type != "cpu" for tensor in network.parameters()):
        raise InputError("--precision int8 is for a CPU. Use --device cpu, or --precision bfloat16.")
    with merged_adapters(network):
        backbones = [module.model.base_model for module in network.modules() if isinstance(module, Classifier)]
        dense = {
            one for backbone in backbones for one in backbone.modules() if type(one) is nn.Linear or is_transposed(one)
        }
        layers = {name: Int8Linear(module) for name, module in network.named_modules() if module in dense}
    if not layers:
        raise InputError("--precision int8 is for a transformer's float32 layers, and this model has none. Drop it.")
    if not any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "amx_int8"))):
        log.warning("This processor lacks AVX-512 VNNI, so int8 may be slower than float32.")
    for name, layer in layers.items():
        network.set_submodule(name, layer)
