"""A dense layer, with whatever adapter is around it, applied to packed tokens."""

from typing import Any

from torch import Tensor, nn

from fedvul.models.transformer.products import linear


def dense(layer: Any, rows: Tensor) -> Tensor:
    """Equals `layer(rows)`. A scheme may give its adapters a `shortcut(layer, rows)` that needs less work."""
    if not (layer._forward_hooks or layer._forward_pre_hooks):  # a plug-in's hooks fire only in the layer's own call
        if type(layer) is nn.Linear:
            return linear(rows, layer.weight, layer.bias)
        if is_transposed(layer):
            return linear(rows, layer.weight.T, layer.bias)
        if shortcut := getattr(layer, "shortcut", None):
            return shortcut(layer, rows)
    return layer(rows)


def is_transposed(module: nn.Module) -> bool:
    """GPT-2 keeps its dense weights as [in, out], in a class of its own."""
    return type(module).__name__ == "Conv1D"


def is_dense(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or is_transposed(module)
