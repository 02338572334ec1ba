"""Rebuilding a continuous input by matching its gradient.

DLG (Zhu, Liu and Han, 2019) searches for the input and the label by squared distance, iDLG (Zhao, Mopuri and Bilen,
2020) reads the label first, and Geiping et al. (2020) match the direction alone.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from fedvul.core import tensors
from fedvul.core.tensors import Tensors
from fedvul.study.leakage.findings import Finding, NotApplicable, guessing
from fedvul.study.leakage.recovery import LabelGuesser
from fedvul.study.leakage.subject import Sighting, Subject

_STEPS, _LINE_UP = 100, 20
_WAYS = ("DLG", "iDLG", "cosine matching")


class ContinuousInputs:
    """A network that can be differentiated by its input, and the shape and range that anyone would know of it."""

    def __init__(self, subject: Subject) -> None:
        network: Any = subject.host.network
        if not hasattr(network, "of_inputs"):
            raise NotApplicable("the model cannot be differentiated by its inputs")
        self.logits: Callable[[torch.Tensor], torch.Tensor] = lambda inputs: network.of_inputs(inputs).logits
        self.known = np.stack(subject.examples(subject.all_held_out).inputs)
        self.shape, self.low, self.high = self.known.shape[1:], float(self.known.min()), float(self.known.max())


def gradient_matching(subject: Subject) -> Iterator[Finding]:
    """Each site holds one example. An attack is right if its result picks that one out of a line-up of its class."""
    inputs, guesser, rng = ContinuousInputs(subject), LabelGuesser(subject), subject.stream("line-up")
    labels = subject.examples(subject.all_training).labels

    def attack(seen: Sighting) -> list[float]:
        others = subject.all_training[labels == subject.examples(seen.rows).labels[0]]
        rows = np.concatenate([rng.permutation(others[others != seen.rows[0]])[: _LINE_UP - 1], seen.rows])
        line_up, label = np.stack(subject.examples(rows).inputs).reshape(len(rows), -1), guesser.guess(seen)
        rebuilt = (_rebuild(subject, inputs, seen, way, label).reshape(-1) for way in _WAYS)
        return [*(np.square(line_up - one).sum(1).argmin() == len(rows) - 1 for one in rebuilt), 1 / len(rows)]

    results = subject.try_sites("gradient matching", guesser.deal_one, attack, subject.trials // 4)
    *shares, chance = np.mean(results, axis=0)
    for way, share in zip(_WAYS, shares, strict=True):
        yield guessing(f"a lone input, rebuilt by {way}", "server", share, len(results), chance)


def _rebuild(subject: Subject, inputs: ContinuousInputs, seen: Sighting, way: str, label: int) -> np.ndarray:
    host, wanted = subject.host, _gradient_behind(subject, seen)
    subject.load(subject.first, seen.base)
    for module in host.network.modules():  # as the client ran it, less the dropout that nobody else can know
        module.training = not isinstance(module, nn.Dropout)
    weights = [host.trainable[name] for name in wanted]
    target = torch.cat([tensor.flatten() for tensor in wanted.values()]).to(host.device)
    start = subject.stream("first guess").uniform(inputs.low, inputs.high, (1, *inputs.shape))
    guess = torch.tensor(start, dtype=torch.float32, device=host.device, requires_grad=True)
    classes = torch.zeros(1, inputs.logits(guess).shape[1], device=host.device, requires_grad=True)
    optimizer = torch.optim.Adam([guess], lr=0.1 * (inputs.high - inputs.low))
    optimizer.add_param_group({"params": [classes], "lr": 0.3})
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    for _ in range(_STEPS):
        truth = classes.softmax(1) if way == "DLG" else torch.tensor([label], device=host.device)
        loss = nn.functional.cross_entropy(inputs.logits(guess), truth)
        gradient = torch.cat([one.flatten() for one in torch.autograd.grad(loss, weights, create_graph=True)])
        distance = (gradient - target).square().sum() if "DLG" in way else -(gradient @ target) / gradient.norm()
        guess.grad, classes.grad = torch.autograd.grad(distance, (guess, classes), materialize_grads=True)
        optimizer.step()
        schedule.step()
        guess.data.nan_to_num_().clamp_(inputs.low, inputs.high)
    return guess.detach().cpu().numpy()


def _gradient_behind(subject: Subject, seen: Sighting) -> Tensors:
    """Exact for one step of SGD. Adam's first step keeps only the signs, and further steps blur it."""
    settings = subject.experiment.config.for_client(seen.client).train
    rate = settings.optimizer.lr * settings.local_update_steps
    slope = {name: -tensor / rate for name, tensor in seen.delta.items()}
    return tensors.add(slope, seen.base, -settings.optimizer.weight_decay)
