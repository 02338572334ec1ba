"""What does a class look like? A client trains a generator against the shared model (Hitaj et al., 2017)."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from fedvul.core import tensors
from fedvul.core.streams import stream_seed
from fedvul.core.tensors import Tensors
from fedvul.models.host import snapshot
from fedvul.study.leakage.findings import Finding, guessing
from fedvul.study.leakage.inversion import ContinuousInputs
from fedvul.study.leakage.subject import Moment, Subject

_ROUNDS, _STEPS, _CODE, _A_CLASS = 4, 50, 16, 4


class _Generator(nn.Module):
    def __init__(self, inputs: ContinuousInputs, classes: int) -> None:
        super().__init__()
        self.inputs, self.codes = inputs, nn.Embedding(classes, _CODE)
        self.layers = nn.Sequential(nn.Linear(2 * _CODE, 128), nn.ReLU(), nn.Linear(128, math.prod(inputs.shape)))

    def forward(self, labels: torch.Tensor) -> torch.Tensor:
        codes, inputs = self.codes(labels), self.inputs
        unit = self.layers(torch.cat([codes, torch.randn_like(codes)], dim=1)).sigmoid()
        return (inputs.low + (inputs.high - inputs.low) * unit).view(len(labels), *inputs.shape)


def class_representatives(subject: Subject) -> Iterator[Finding]:
    """A generated example is right if, of all classes' means over real held-out examples, its own is the nearest."""
    inputs, moment, device = ContinuousInputs(subject), subject.last, subject.host.device
    known = subject.examples(subject.all_held_out).labels
    classes = torch.from_numpy(known).unique().to(device)
    seed = subject.experiment.config.seed
    torch.manual_seed(stream_seed(seed, "generator"))
    generator, labels = _Generator(inputs, int(classes.max()) + 1).to(device), classes.repeat(_A_CLASS)
    optimizer = torch.optim.Adam(generator.parameters(), lr=3e-3)
    for round in range(_ROUNDS):
        if round:
            lure = replace(moment, model=_disowning(subject, inputs, moment, generator(labels).detach()))
            moment = subject.play(f"generator {round}", lure, lambda _: None)[1]
        subject.load(moment, moment.model | subject.private_of_another())
        subject.host.network.eval()
        for _ in range(_STEPS):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(inputs.logits(generator(labels)), labels)
            loss.backward(inputs=list(generator.parameters()))
            optimizer.step()
    made = generator(labels).detach().flatten(1)
    means = np.stack([inputs.known[known == label].mean(0).ravel() for label in classes.tolist()])
    share = float((classes[torch.cdist(made, made.new_tensor(means)).argmin(1)] == labels).float().mean())
    # One generator's examples of a class are much alike, so a class counts as one case.
    yield guessing("what each class looks like, by a GAN", "client", share, len(classes), 1 / len(classes))


def _disowning(subject: Subject, inputs: ContinuousInputs, moment: Moment, fakes: torch.Tensor) -> Tensors:
    """The attacker's share of a step that puts its fakes in no class, so that the sites must tell more to mend it."""
    weights = {name: subject.host.trainable[name] for name in moment.model}
    slopes = torch.autograd.grad(-inputs.logits(fakes).log_softmax(1).mean(), list(weights.values()))
    rate = subject.experiment.config.train.optimizer.lr / subject.experiment.tasks_a_round
    return tensors.add(moment.model, snapshot(dict(zip(weights, slopes, strict=True))), -rate)
