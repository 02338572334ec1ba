from dataclasses import dataclass
from pathlib import Path

import numpy as np

import fedvul
from fedvul.contrib import DEFAULTS


@fedvul.register_reader("toy")
@dataclass
class Toy(fedvul.DataSet):
    """A synthetic linear regression, in which later clients' inputs are spread more widely."""

    features: int = fedvul.option(5, "Inputs of an example.", at_least=1)
    rows: int = fedvul.option(1000, "Examples of each client.", at_least=10)
    noise: float = fedvul.option(0.0, "The deviation of the noise on the target.", at_least=0)

    generates = synthetic = True
    defaults = DEFAULTS | {"data.task": "regression", "model.type": "lr", "data.splitter": "column"}

    def load(self, root: Path, seed: int, clients: int) -> fedvul.Items:
        rng, clients = fedvul.stream(seed, "toy"), clients or 5
        weights, bias = rng.normal(size=self.features), rng.normal()
        holders = np.repeat(np.arange(1, clients + 1), self.rows)
        inputs = rng.normal(size=(len(holders), self.features)) * (0.5 + 0.5 * holders / clients)[:, None]
        targets = inputs @ weights + bias + rng.normal(size=len(holders)) * self.noise
        owners = [f"client-{holder:0{len(str(clients))}}" for holder in holders]
        return fedvul.Items(inputs.astype(np.float32), targets.astype(np.float32), owners)

    def known_layout(self) -> fedvul.Layout:
        return fedvul.Layout((self.features,), 1)
