"""The memory that training a transformer takes is estimated from its config, before any weights are read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import psutil
import torch
from rich.filesize import decimal
from torch import nn

from fedvul.config.resolved import Config
from fedvul.core.progress import log
from fedvul.models.devices import chosen_devices, precision_on
from fedvul.models.host import emulates_bfloat16
from fedvul.models.peft.base import FullTuning
from fedvul.models.transformer.classifier import Classifier
from fedvul.models.transformer.compact import dense_layers, freezes_backbone
from fedvul.models.transformer.models import Transformer
from fedvul.models.transformer.quantized import BYTES_A_WEIGHT

#: The libraries and the data take the rest of a device's memory.
_USABLE = 0.9
#: Kernels' workspaces take so many bytes, and gaps between freed activations add this share to them. The CPU's figures
#: are fitted to `benchmarks.peak_memory`, and a GPU's are assumed.
_OVERHEAD = {"cpu": (150e6, 0.4), "cuda": (700e6, 0.15)}
_FEW_LAYERS = 4


@dataclass(frozen=True)
class Footprint:
    """These are the bytes of one process, in a step on a batch whose sequences are all of the full length."""

    weights: int
    optimiser: int  # with the gradients
    activations: int
    overhead: int

    @property
    def total(self) -> int:
        return self.weights + self.optimiser + self.activations + self.overhead


def footprint(config: Config, device: torch.device) -> Footprint:
    model, scheme = config.make_model(), config.make_scheme()
    assert isinstance(model, Transformer)
    network, copies = model.skeleton(scheme), config.model.model_num_per_trainer
    size = 2 if precision_on(device, config.train.precision) == "bfloat16" else 4
    trained = sum(tensor.numel() for tensor in network.parameters() if tensor.requires_grad)
    frozen = sum(tensor.numel() for tensor in network.parameters()) - trained
    dense = [layer.weight.numel() for layer in _backbone_layers(network) if not layer.weight.requires_grad]
    weights = BYTES_A_WEIGHT.get(config.model.quantization, size) * sum(dense) + 4 * (frozen - sum(dense))
    chosen = config.train.optimizer
    moments = bool(chosen.momentum) if chosen.type == "SGD" else 2
    length = model.resolved()["model.max_length"]
    windows = config.model.max_windows if config.model.long_functions == "windows" else 1
    tokens = config.train.dataloader.batch_size * windows * length
    activations = tokens * _bytes_a_token(network, config, device, size, length)
    if size == 2:  # Autocast keeps a copy of each trained weight.
        activations += 2 * trained
    if config.model.quantization != "none":  # One layer at a time is expanded.
        activations += 8 * max(dense)
    (workspace, gaps), activations, own = _OVERHEAD[device.type], copies * activations, copies * 4 * trained
    return Footprint(*map(int, (weights + own, own * (1 + moments), activations, workspace + gaps * activations)))


def _backbone_layers(network: Classifier) -> list[Any]:
    return [layer for name, layer in dense_layers(network.model.base_model).items() if ".default" not in name]


def _bytes_a_token(network: Classifier, config: Config, device: torch.device, size: int, length: int) -> float:
    """Counts what the backward pass needs of each layer that it goes through, and one layer's passing values."""
    shape, body = network.model.config.get_text_config(), network.model.base_model
    width, heads, depth = (
        getattr(shape, key, 1) for key in ("hidden_size", "num_attention_heads", "num_hidden_layers")
    )
    layers, adapted = _backbone_layers(network), config.peft.layers or depth
    if not (network.prompt or network.prefixes or any(tensor.requires_grad for tensor in body.parameters())):
        adapted = 0
    # An activation function or a product keeps about one and a quarter values for each that a dense layer gives.
    a_layer = 1.25 * size * sum(_sides(layer)[1] for layer in layers) / depth + 8 * width
    # A layer that is trained or adapted keeps its input too.
    learning = [getattr(part, "base_layer", part) for part in body.modules() if _learns(part, layers)]
    a_layer += (size + 1) * sum(_sides(layer)[0] for layer in learning) / max(adapted, 1)
    rates = network.family.attention_dropouts if network.family else ()
    if device.type == "cpu" and (not rates or any(getattr(shape, rate) for rate in rates)):  # No fused kernel has it.
        a_layer += (5 if network.fast else 12) * heads * length
    if config.train.gradient_checkpointing and adapted:
        return 1.6 * a_layer + 4 * width * adapted
    shortened = network.fast and network.family and network.family.pooling != "mean"  # The last layer has few rows.
    return max(adapted + (0 if shortened else 0.6), 1) * a_layer


def _learns(part: Any, layers: list[nn.Module]) -> bool:
    return hasattr(part, "base_layer") or (part in layers and part.weight.requires_grad)


def _sides(layer: Any) -> tuple[int, int]:
    """Returns the numbers of a dense layer's inputs and outputs."""
    rows, columns = layer.weight.shape
    return (columns, rows) if isinstance(layer, nn.Linear) else (rows, columns)


def announce_footprint(config: Config) -> None:
    """Logs the estimate. If it is more than the device has, warns, and says which changes would make it fit."""
    if not isinstance(model := config.make_model(), Transformer):
        return
    model.check(config.make_scheme())
    device = chosen_devices(config.run.use_gpu, config.run.device)[0]
    needed, room = footprint(config, device), memory_of(device)
    log.info(
        "Memory: about %s a process, of %s on %s (weights %s, optimiser %s, activations %s, overhead %s).",
        decimal(needed.total), decimal(room), device, *map(decimal, vars(needed).values()),
    )  # fmt: skip
    if needed.total > _USABLE * room:
        log.warning(
            "Training needs about %s, which may not fit the %s on %s. %s",
            decimal(needed.total), decimal(room), device, advice(config, device, _USABLE * room),
        )  # fmt: skip


def memory_of(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


def advice(config: Config, device: torch.device, room: float) -> str:
    """Adds one change after another until the model fits, and gives the estimate after each."""
    steps: dict[tuple[str, ...], str] = {}  # A later value for a key replaces an earlier one.
    needed = footprint(config, device).total
    for values in _changes(config, device):
        if (smaller := footprint(config.with_values(values), device).total) < 0.95 * needed:
            config, needed = config.with_values(values), smaller
            overrides = " ".join(f"{key} {value}" for key, value in values.items()).replace("True", "true")
            steps[tuple(values)] = f"`{overrides}` ({decimal(needed)})"
        if needed <= room:
            return f"Add {', then '.join(steps.values())}."
    return f"Choose a smaller model or a larger device, since no other change takes it below {decimal(needed)}."


def _changes(config: Config, device: torch.device) -> Iterator[dict[str, Any]]:
    """Yields what could save memory. The changes that least alter what is learned come first."""
    model, scheme, train = config.make_model(), config.make_scheme(), config.train
    assert isinstance(model, Transformer)
    network = model.skeleton(scheme)
    if network.model.supports_gradient_checkpointing:
        yield {"train.gradient_checkpointing": True}
    has_bfloat16 = not emulates_bfloat16(device) if device.type == "cpu" else precision_on(device, "auto") == "bfloat16"
    halved = [{"train.precision": "bfloat16"}] if has_bfloat16 else []
    yield from halved
    yield {
        "dataloader.batch_size": 1,
        "grad.grad_accum_count": train.grad.grad_accum_count * train.dataloader.batch_size,
    }
    if isinstance(scheme, FullTuning) and network.family:
        yield {"peft.method": "lora"}
        yield from halved  # Only frozen weights are halved, so it may be worth it now.
    if freezes_backbone(scheme) or (isinstance(scheme, FullTuning) and network.family):
        yield from ({"model.quantization": kind} for kind in BYTES_A_WEIGHT)
    if network.fast and len(network.adapted_layers) > _FEW_LAYERS and scheme.name not in ("head", "ptuning_v1"):
        yield {"peft.layers": _FEW_LAYERS}
    if (length := model.resolved()["model.max_length"] // 2) > 2 * scheme.extra_positions + 8:
        yield {"model.max_length": length}
