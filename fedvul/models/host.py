"""A process holds one resident model. Each client's model is a set of tensors that is copied in and out of it."""

import ctypes
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from fedvul.core.fields import option
from fedvul.core.tensors import Tensors
from fedvul.models.base import Network, Output
from fedvul.models.batch import Batch, Examples
from fedvul.models.devices import precision_on
from fedvul.models.transformer.dense import is_dense
from fedvul.models.transformer.quantized import QuantizedLinear


@dataclass(frozen=True)
class HostSettings:
    """These `train.*` keys decide how a network runs."""

    precision: Literal["auto", "float32", "bfloat16"] = option(
        "auto", "`auto` is bfloat16 on a GPU that has it. Trainable tensors stay float32."
    )
    gradient_checkpointing: bool = option(False, "Recompute each layer in the backward pass, to save memory.")


class WorkMeter:
    """The meter counts the examples that all processes have put through a model, for the progress display alone."""

    def __init__(self, cell: Any = None) -> None:
        self.cell = cell if cell is not None else ctypes.c_longlong()

    def add(self, examples: int) -> None:
        self.cell.value += examples


class ModelHost:
    """The host holds a process's one network. Clients take turns to load their tensors into it and run it."""

    def __init__(self, network: Network, device: torch.device, precision: str = "float32", stages: int = 1) -> None:
        if device.type == "cuda" and device.index is not None:
            torch.cuda.set_device(device)  # or pinned memory and the optimiser would start CUDA on GPU 0 as well
        precision = precision_on(device, precision)
        self.network, self.device, self.precision = network.to(device), device, precision
        if device.type == "cuda":  # With a mask, cuDNN's attention can give NaN gradients at some lengths.
            torch.backends.cuda.enable_cudnn_sdp(False)
        self.meter = WorkMeter()  #: counts the examples, for the progress display
        saved = network.state_dict().keys()
        #: The buffers are running statistics, which are exchanged but never optimised.
        self.buffers = {
            name: tensor for name, tensor in network.named_buffers() if name in saved and tensor.is_floating_point()
        }
        self._parameters, public = dict(network.named_parameters()), network.public_names()
        self.trainable: dict[str, nn.Parameter] = {}  #: the parameters that the current stage trains
        self.stage = -1  #: the index of the current stage
        for stage in reversed(range(stages)):
            self.enter_stage(stage)
            public -= self.trainable.keys()
        #: These parameters stay as they are in the public checkpoint, in every stage.
        self.backbone = {name: tensor for name, tensor in self._parameters.items() if name in public}
        #: An export must carry all the other tensors, which are trained in some stage, or random and fixed.
        self.own = {name: tensor for name, tensor in self._parameters.items() if name not in public} | self.buffers
        if precision == "bfloat16":
            self._halve_backbone()

    @property
    def trainable_count(self) -> int:
        """Returns how many numbers the current stage trains."""
        return sum(tensor.numel() for tensor in self.trainable.values())

    @property
    def parameter_count(self) -> int:
        """Returns how many numbers all the parameters hold, or stand for if they are quantised."""
        sizes = {id(tensor): tensor.numel() for tensor in self.network.parameters()}
        for layer in self.network.modules():
            if isinstance(layer, QuantizedLinear):
                sizes |= {id(layer.codes): layer.in_features * layer.out_features, id(layer.scales): 0}
        return sum(sizes.values())

    def enter_stage(self, stage: int) -> None:
        """Puts the network into a stage, and updates `trainable`."""
        if stage != self.stage:
            self.network.enter_stage(stage)
            self.stage = stage
            self.trainable = {name: tensor for name, tensor in self._parameters.items() if tensor.requires_grad}

    def load(self, tensors: Tensors) -> None:
        """Copies these tensors into the network, and leaves its others as they are."""
        with torch.no_grad():
            for name, tensor in tensors.items():
                self.own[name].copy_(tensor)

    def forward(self, batch: Batch) -> Output:
        """Returns a row of float32 output for each function, which is that of its most suspicious window."""
        if self.precision == "bfloat16":
            with torch.autocast(self.device.type, torch.bfloat16):
                logits, pooled = self.network(batch)
        else:
            logits, pooled = self.network(batch)
        if len(batch.sequences) > len(batch):
            chosen = batch.most_suspicious(logits)
            logits, pooled = logits[chosen], pooled[chosen]
        self.meter.add(len(batch))
        return Output(logits.float(), pooled.float())

    @torch.no_grad()
    def infer(self, data: Examples) -> Output:
        """Scores at least one example in evaluation mode. Returns the output in the data's order, on the CPU."""
        was_training = self.network.training
        self.network.eval()
        order = np.argsort(data.lengths, kind="stable")
        outputs = [self.forward(data.batch(indices, self.device)) for indices in self._by_budget(order, data.lengths)]
        self.network.train(was_training)
        restore = torch.from_numpy(np.argsort(order))
        return Output(*(torch.cat(parts).cpu()[restore] for parts in zip(*outputs, strict=True)))

    def _by_budget(self, order: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
        """Returns batches of about equal size in tokens. On a CPU, they keep a transformer within the cache."""
        usual = 2048 if self.device.type == "cpu" and not self.network.is_light else 32768
        budget = self.network.scoring_budget or usual
        batch_of = lengths[order].cumsum() // budget
        return np.split(order, np.flatnonzero(np.diff(batch_of)) + 1)

    def _halve_backbone(self) -> None:
        """Stores frozen dense layers in bfloat16, as autocast would use them. Norms and embeddings keep float32."""
        frozen = {id(tensor) for tensor in self.backbone.values()}
        for module in self.network.modules():
            if is_dense(module):
                for tensor in module.parameters(recurse=False):
                    if id(tensor) in frozen and tensor.is_floating_point():
                        tensor.data = tensor.data.bfloat16()


def snapshot(tensors: dict[str, Any]) -> Tensors:
    """Returns a copy on the CPU that later training cannot reach."""
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}


def emulates_bfloat16(device: torch.device) -> bool:
    return device.type == "cpu" and not any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16")))
