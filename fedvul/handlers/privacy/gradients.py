"""DP-SGD sums a batch's gradients with each example's clipped on its own. Here are three ways to do it.

A function that is seen in several windows is scored by one of them, so one row of a padded batch holds all of its
gradient. A row of the packed forward pass is a token, which is why that pass never runs under opacus.
"""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import nn

from fedvul.core import tensors
from fedvul.core.errors import RunError
from fedvul.core.tensors import Tensors
from fedvul.handlers.privacy.accountant import opacus
from fedvul.models.light.ngram import NgramNetwork
from fedvul.models.transformer.classifier import Classifier
from fedvul.trainer.context import TrainContext


class Unsuited(RunError):
    """A way of clipping raises this when it cannot get each example's gradient from this network."""


def _clip_factor(norms: torch.Tensor, bound: float) -> torch.Tensor:
    return bound / norms.clamp(min=bound)


class OneByOne:
    """A loop over single examples is right for any network and any loss."""

    description = "one example at a time"
    takes_batches = False

    def __init__(self, ctx: TrainContext) -> None:
        self.ctx = ctx

    def installed(self) -> AbstractContextManager[None]:
        return nullcontext()

    def clipped_sum(self, bound: float) -> Tensors:
        """Returns the sum of the examples' clipped gradients of `ctx.loss`, which is a mean."""
        gradients = self._gradients(self.ctx.loss)
        scale = _clip_factor(nn.utils.get_total_norm(gradients.values()), bound)
        return {name: gradient * scale for name, gradient in gradients.items()}

    def _gradients(self, output: torch.Tensor, weights: torch.Tensor | None = None) -> Tensors:
        trainable = self.ctx.trainable
        found = torch.autograd.grad(output, list(trainable.values()), weights, materialize_grads=True)
        return dict(zip(trainable, found, strict=True))


class NgramNorms(OneByOne):
    """An example's features have unit length, as the bias's input has, so its logits' gradient gives its norm."""

    description = "in batches, by the closed form of their norms"
    takes_batches = True

    def clipped_sum(self, bound: float) -> Tensors:
        logits = self.ctx.output.logits
        (slopes,) = torch.autograd.grad(self.ctx.loss * len(logits), logits, retain_graph=True)
        norms = 2**0.5 * slopes[:, 1:].norm(dim=1, keepdim=True)
        return self._gradients(logits, slopes * _clip_factor(norms, bound))


class ThroughOpacus(OneByOne):
    description = "in batches, through opacus on the stock forward pass"
    takes_batches = True

    @contextmanager
    def installed(self) -> Iterator[None]:
        network = self.ctx.host.network
        assert isinstance(network, Classifier)
        fast, network.fast = network.fast, False
        wrapper = opacus().GradSampleModule(network, loss_reduction="mean", strict=False)
        try:
            yield
        finally:
            wrapper.to_standard_module()
            network.fast = fast

    def clipped_sum(self, bound: float) -> Tensors:
        ctx, sequences = self.ctx, len(self.ctx.batch.lengths)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing")  # the first layer's input is frozen
            # Opacus undoes a mean over sequences, and the loss is one over functions.
            (ctx.loss * len(ctx.batch) / sequences).backward()
        rows = {}
        for name, tensor in ctx.trainable.items():
            own, tensor.grad, tensor.grad_sample = tensor.grad_sample, None, None  # type: ignore[attr-defined]
            if not isinstance(own, torch.Tensor) or len(own) != sequences:
                raise Unsuited(f"Opacus gives no gradient of {name} for each example, so nothing was sent.")
            rows[name] = own.float()
        scales = _clip_factor(torch.stack([own.flatten(1).norm(dim=1) for own in rows.values()]).norm(dim=0), bound)
        return {name: torch.tensordot(scales, own, dims=1) for name, own in rows.items()}


def fastest_way(ctx: TrainContext, own_loss: bool) -> OneByOne:
    """Returns the fastest way that is right. `own_loss` says that no plug-in could mix examples in a batch or loss."""
    network = ctx.host.network
    if own_loss and type(network) is NgramNetwork and ctx.trainable.keys() == {"weight", "bias"}:
        way: OneByOne = NgramNorms(ctx)
    elif own_loss and isinstance(network, Classifier) and not ctx.settings.gradient_checkpointing:
        if any(type(module) is not nn.Linear for module in _trained_modules(network)):
            return OneByOne(ctx)  # a table of embeddings for each example would not fit in memory
        if network.frozen and network.fast:
            return OneByOne(ctx)  # the stock pass would compute every frozen layer again
        way = ThroughOpacus(ctx)
    else:
        return OneByOne(ctx)
    return way if _agrees_with_loop(way) else OneByOne(ctx)


def _trained_modules(network: nn.Module) -> list[nn.Module]:
    return [part for part in network.modules() if any(own.requires_grad for own in part.parameters(recurse=False))]


def _agrees_with_loop(way: OneByOne) -> bool:
    """Compares it with the loop on the real model and device, without dropout, at a bound that clips every example."""
    ctx, network = way.ctx, way.ctx.host.network

    def clipped_sum(by: OneByOne, indices: np.ndarray) -> Tensors:
        ctx.batch = ctx.data.batch(indices, ctx.host.device)
        ctx.output = ctx.host.forward(ctx.batch)
        ctx.loss = ctx.problem.loss(ctx.output, ctx.batch, ctx.census).mean()
        return by.clipped_sum(1e-4)

    few = np.arange(min(3, len(ctx.data)))
    network.eval()
    for module in _trained_modules(network):
        module.training = True  # or opacus would pass over it
    try:
        wanted = tensors.mean((clipped_sum(OneByOne(ctx), one), 1.0) for one in few[:, None])
        with way.installed():
            error = tensors.add(wanted, clipped_sum(way, few), -1 / len(few))
    except Unsuited:
        return False
    finally:
        network.zero_grad()
        network.train()
    tolerance = 0.1 if ctx.host.precision == "bfloat16" else 1e-3
    return tensors.dot(error, error) <= tolerance**2 * tensors.dot(wanted, wanted)
