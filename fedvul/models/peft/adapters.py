"""These functions put peft's adapter layers into a classifier, and merge them into its weights for a while."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from torch import Tensor, nn

from fedvul.core.errors import InputError, first_line, suggest
from fedvul.models.transformer.classifier import Classifier
from fedvul.models.transformer.dense import Affine, is_affine, is_dense, is_transposed
from fedvul.models.transformer.quantized import is_quantized

TARGETS_HELP = "Endings of the names of the layers to adapt; empty is the usual ones for the architecture."


def inject(network: Classifier, config: Any, key: str, affine: Callable[[Any, Tensor], Affine]) -> None:
    """Adapts the backbone, and trains nothing else but its new modules. `key` is blamed for a bad target.

    The fast path calls `affine` in place of an adapted layer's own forward pass.
    """
    from peft import inject_adapter_in_model

    body = f"{network.model.base_model_prefix}."
    layers = [name for name, module in network.model.named_modules() if name.startswith(body) and is_dense(module)]
    for target in sorted(config.target_modules or ()):
        # peft passes over a name that matches nothing, as long as another one matches.
        if not any(name.endswith(f".{target}") for name in layers):
            endings = {name.rpartition(".")[2] for name in layers}
            raise InputError(f"{key}: the backbone has no dense layer named {target!r}. {suggest(target, endings)}")
    left_alone = {module for new in network.new_modules for module in network.model.get_submodule(new).modules()}
    if isinstance(network, Classifier) and network.frozen:  # A plug-in's own network may take a scheme too.
        left_alone |= set(network.model.modules()) - set(network.adapted_layers.modules())
    config.exclude_modules = [
        name
        for name, module in network.model.named_modules()
        if is_dense(module) and module in left_alone
        if any(f".{name}".endswith(f".{target}") for target in config.target_modules or ())
    ] or None
    try:
        inject_adapter_in_model(config, network.model)
    except ValueError as error:
        raise InputError(f"{key}: cannot adapt model.pretrained ({first_line(error)}). Name the layers.") from error
    for layer in network.model.modules():
        if hasattr(layer, "base_layer") and is_affine(layer.base_layer):
            layer.affine = affine
    network.train_new_modules()


def query_and_value(network: Classifier) -> tuple[str, ...]:
    """Names those projections in an unfamiliar architecture, if their names are usual. If not, peft may know them."""
    endings = {name.rpartition(".")[2] for name, module in network.model.named_modules() if is_dense(module)}
    usual = (("query", "value"), ("q_proj", "v_proj"), ("q_lin", "v_lin"), ("q", "v"), ("Wqkv",))
    return next((pair for pair in usual if endings.issuperset(pair)), ())


def stores_transposed(network: Classifier) -> bool:
    return any(is_transposed(module) for module in network.model.modules())


def untranspose(network: Classifier) -> None:
    """Replaces transposed layers by equal `nn.Linear` ones over the same tensors, for adapters that need those."""
    for name, module in list(network.model.named_modules()):
        if is_transposed(module):
            inputs, outputs = module.weight.shape
            linear = nn.Linear(inputs, outputs, device="meta")
            module.weight.data = module.weight.data.T.contiguous()
            linear.weight, linear.bias = module.weight, module.bias
            network.model.set_submodule(name, linear)


@contextmanager
def merged_adapters(network: nn.Module) -> Iterator[None]:
    """Swaps in merged copies of the adapted layers, since peft's own unmerging would leave rounding errors behind."""
    adapted: dict[str, Any] = {name: layer for name, layer in network.named_modules() if hasattr(layer, "merge")}
    adapted = {name: layer for name, layer in adapted.items() if not is_quantized(layer)}  # Its codes take no update.
    try:
        for name, layer in adapted.items():
            stand_in = deepcopy(layer)
            stand_in.merge()
            network.set_submodule(name, stand_in.get_base_layer())
        yield
    finally:
        for name, layer in adapted.items():
            network.set_submodule(name, layer)
