"""A network and the problem that it learns, for any kind of data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fedvul.config.keys import catalogue
from fedvul.config.resolved import Config
from fedvul.core import tensors
from fedvul.core.streams import stream_seed
from fedvul.data.features import Features, featurize
from fedvul.data.items import ItemFeatures
from fedvul.models.host import ModelHost
from fedvul.models.lines.head import add_head
from fedvul.models.mixture import build_network
from fedvul.models.tasks.problem import Problem

_DEFINING_KEYS = ("data.task", "data.representation", "model.type", "peft.method")


class Learner:
    def __init__(self, config: Config, classes: Sequence[str], device: torch.device) -> None:
        self.model, scheme = config.chosen("model.type"), config.chosen("peft.method")
        self.model.check(scheme)
        self.classes = tuple(classes)
        #: For a binary task, the score from which a function counts as vulnerable.
        self.threshold: float | None = None
        self.problem: Problem = problem_of(config, classes)
        self.representation = config.chosen("data.representation")
        self.encoder: Any = self.model.encoder(scheme) if self.model.reads in ("text", "graph") else None
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(stream_seed(config["seed"], "initial model"))
            network = build_network(self.model, scheme, len(classes))
        if config["train.gradient_checkpointing"]:
            network.enable_checkpointing()
        line_head = add_head(network, config.section("lines"), config["train.optimizer.lr"])
        self.host = ModelHost(network, device, config["train.precision"], len(self.model.stages))
        self.config = config.with_values(self.model.resolved() | line_head)

    def item_features(self, inputs: Any, positions: np.ndarray) -> Features | ItemFeatures:
        chosen = [inputs[position] for position in positions]
        if self.encoder:
            return featurize(chosen, self.representation, self.encoder)
        return ItemFeatures(self.model.prepare(chosen, self.host.network))

    def fingerprints(self) -> dict[str, str]:
        """Identify what an export relies on and does not contain."""
        # A sample of each tensor, rounded as a GPU would hold it: quick, and the same on every device.
        flat = {name: tensor.detach().flatten() for name, tensor in self.host.backbone.items()}
        sample = {name: values[:: max(1, len(values) // 257)].bfloat16().contiguous() for name, values in flat.items()}
        return {"tokenizer": self.encoder.fingerprint() if self.encoder else "", "backbone": tensors.sha256([sample])}

    def defining_config(self) -> dict[str, Any]:
        """The keys that rebuild this model."""
        return defining_values(self.config)


def problem_of(config: Config, classes: Sequence[str]) -> Any:
    problem = config.chosen("data.task")
    problem.classes = tuple(classes)
    return problem


def defining_values(config: Config) -> dict[str, Any]:
    keys, chosen = catalogue(), {(key, config[key]) for key in _DEFINING_KEYS}
    return {
        name: value
        for name, value in config.values.items()
        if name in (*_DEFINING_KEYS, "train.precision")
        or name.startswith("model.")
        or (name.startswith("lines.") and config["lines.head"])
        or keys[name].chosen_by in chosen
    }
