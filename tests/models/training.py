"""Driving a detector's model by hand."""

import numpy as np
import torch

from fedvul.data.features import featurize
from fedvul.models.batch import Examples
from fedvul.models.host import snapshot
from fedvul.trainer.context import TrainContext
from tests.checkpoints import FUNCTIONS

MIXED_LENGTHS = ["x", FUNCTIONS[0] * 3, "int f(void) { return 0; }", "", "a = b[i] + 1; free(p); g(p);"]


def examples(detector, functions, labels=None):
    labels = np.arange(len(functions)) % 2 if labels is None else np.array(labels)
    return Examples(featurize(functions, detector.representation, detector.encoder), labels, np.arange(len(functions)))


def batch_of(detector, functions):
    return examples(detector, functions).batch(np.arange(len(functions)), detector.host.device)


def context(detector, data, seed=0):
    host, problem = detector.host, detector.problem
    start = snapshot(host.trainable | host.buffers)
    return TrainContext(host, problem, detector.config.section("train"), data, start, problem.census(data), seed)


def randomize(detector, seed=0):
    """Adapters start as the identity, which would hide whether they are applied."""
    generator = torch.Generator().manual_seed(seed)
    start = snapshot(detector.host.trainable)
    detector.host.load({name: old + 0.1 * torch.randn(old.shape, generator=generator) for name, old in start.items()})


def logits_and_gradients(detector, functions):
    host = detector.host
    host.network.eval().zero_grad()
    batch = batch_of(detector, functions)
    logits = host.forward(batch).logits
    torch.nn.functional.cross_entropy(logits, batch.labels).backward()
    return logits.detach().cpu(), {name: tensor.grad.cpu() for name, tensor in host.trainable.items()}
