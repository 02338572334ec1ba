"""The work that every contender does: FedAvg on a small perceptron, with every client in every round."""

from functools import cache

import numpy as np
import torch
from torch import nn

FEATURES, HIDDEN, CLASSES = 60, 64, 10
#: A client's examples. Only fedvul looks at the last two.
TRAIN, VAL, TEST = 40, 5, 5
BATCH_SIZE, LEARNING_RATE = 10, 0.1


@cache
def examples(clients: int) -> tuple[np.ndarray, np.ndarray]:
    """Inputs and labels by client, from a random linear teacher."""
    rng = np.random.default_rng(0)
    teacher = rng.standard_normal((FEATURES, CLASSES), np.float32)
    inputs = rng.standard_normal((clients, TRAIN + VAL + TEST, FEATURES), np.float32)
    return inputs, (inputs @ teacher).argmax(-1)


@cache
def resident_model() -> tuple[nn.Module, list[nn.Parameter], torch.optim.Optimizer]:
    """Plain SGD has no state, so one optimiser serves every client."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(FEATURES, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, CLASSES))
    return model, list(model.parameters()), torch.optim.SGD(model.parameters(), LEARNING_RATE, fused=True)


def train(client: int, clients: int) -> float:
    """One epoch of the resident model on a client's examples. Returns the mean loss."""
    model, weights, optimizer = resident_model()
    inputs, labels = (torch.from_numpy(part[client]) for part in examples(clients))
    total = 0.0
    for batch in torch.randperm(TRAIN).split(BATCH_SIZE):
        loss = nn.functional.cross_entropy(model(inputs[batch]), labels[batch])
        loss.backward()
        optimizer.step()
        for weight in weights:  # as fedvul does, since zero_grad's bookkeeping counts at this size
            weight.grad = None
        total += loss.item() * len(batch)
    return total / TRAIN
