"""A starting model is an export whose weights a run begins with. The run keeps a copy, so the original may move."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch

from fedvul.config.resolved import Config
from fedvul.config.restored import COPIES, KEY, models_in, source_of
from fedvul.core import tensors
from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.core.storage import replacing
from fedvul.core.streams import stream_seed
from fedvul.core.tensors import Tensors
from fedvul.models.config import ModelConfig
from fedvul.models.host import snapshot
from fedvul.models.learner import Learner
from fedvul.models.lines.settings import HEAD_TENSOR
from fedvul.models.mixture import build_network, nudge
from fedvul.results.lineage import Ancestor
from fedvul.results.model_folder import ModelDescription, ModelFolder

#: These keys may differ from the starting model's. They leave the meaning of its weights alone, or `fitted` adapts the
#: weights to them. The backbone is checked by its content.
_FREE_KEYS = re.compile(
    r".*dropout|cwe\..*|train\.precision|model\.(pretrained|revision|fast_path)|lines\.(head|gain)|lora\.aggregation"
    r"|reveal\.(neighbours|margin|.*_weight)"
)


@dataclass(frozen=True)
class StartingModel:
    about: ModelDescription
    weights: bytes  #: the content of `weights.safetensors`
    #: After a personal method, each client's private tensors start from the model of the same number.
    own: Mapping[int, "StartingModel"] = field(default_factory=dict)

    @classmethod
    def of(cls, config: Config) -> Self | None:
        """Returns the model that the config names. A site has None, since its server sends it the model."""
        if not config.federate.restore_from or config.distribute.role == "client":
            return None
        return cls.read(source_of(config.federate.restore_from, config.run.outdir))

    @classmethod
    def read(cls, path: Path) -> Self:
        """Where every client has its own model, the shared tensors start from the mean of theirs."""
        shared, folders = models_in(path)
        own = {client: cls._of_folder(folder) for client, folder in folders.items()}
        if shared:
            one = cls._of_folder(shared)
            return cls(one.about, one.weights, own)
        first, *others = (model.tensors() for model in own.values())
        alike = (
            {name: other[name] if _fits(other, name, one) else one for name, one in first.items()} for other in others
        )
        weights = safetensors.torch.save(tensors.mean((model, 1.0) for model in (first, *alike)))
        about = own[min(own)].about.model_copy(update={"weights_sha256": hashlib.sha256(weights).hexdigest()})
        return cls(about, weights, own)

    @classmethod
    def _of_folder(cls, folder: ModelFolder) -> Self:
        about = folder.description()
        about.signatures = 0  # They stay behind, since a member may have withdrawn a fix since.
        return cls(about, folder.weights(about.weights_sha256))

    @property
    def lineage(self) -> list[Ancestor]:
        """Returns the lineage of a model that starts from this one."""
        return [*self.about.lineage, Ancestor(**self.about.model_dump(include=set(Ancestor.model_fields)))]

    @property
    def from_deployment(self) -> bool:
        """Says whether a deployment trained this model, or any that it descends from."""
        return any(ancestor.from_deployment for ancestor in self.lineage)

    def tensors(self) -> Tensors:
        return safetensors.torch.load(self.weights)

    def write(self, path: Path) -> None:
        with replacing(path) as side:
            for name, model in {"": self, **{f"client_{client}": own for client, own in self.own.items()}}.items():
                (folder := ModelFolder(side / name)).path.mkdir()
                folder.write_weights(model.weights)
                folder.write_description(model.about)

    def refuse_other_keys(self, config: ModelConfig) -> None:
        saved = ModelConfig.restore({key: value for key, value in self.about.config.items() if key != "plugins"})
        then, now = saved.defining_values(), config.defining_values()
        if then[COPIES] == 1:
            del then[COPIES]
        if not now["model.max_length"]:  # It is left to the model, and the tokenizer's fingerprint has it.
            del then["model.max_length"]
        differing = [key for key in then if now.get(key, then[key]) != then[key] and not _FREE_KEYS.fullmatch(key)]
        if "model.type" in differing:  # The other keys then differ only through its defaults.
            differing = ["model.type"]
        if differing:
            shown = "; ".join(f"{key} is {_shown(now[key])} here and {_shown(then[key])} there" for key in differing)
            raise InputError(
                f"The model of {KEY} does not fit this config: {shown}. Unset those keys, and the model's own apply."
            )

    def fitted(self, learner: Learner) -> Tensors:
        """Returns the tensors for a learner that has not trained. Whatever this model lacks keeps its own start."""
        config, fresh, saved = learner.model_config, snapshot(learner.host.own), self.tensors()
        for part, fingerprint in learner.fingerprints().items():
            if self.about.fingerprints.get(part) != fingerprint:
                raise InputError(
                    f"The model of {KEY} was trained with another {part} than that of "
                    f"{config.model.pretrained or config.model.type}. Give it the same model.pretrained and "
                    "model.max_length."
                )
        if (head := saved.pop(HEAD_TENSOR, None)) is not None and config.lines.head:
            saved[HEAD_TENSOR] = head * (self.about.config["lines.gain"] / config.lines.gain)
        elif config.lines.head:
            saved[HEAD_TENSOR] = fresh[HEAD_TENSOR]
        if self.about.config.get(COPIES, 1) < config[COPIES]:
            saved = _as_mixture(saved, fresh, learner)
        if learner.detects and tuple(self.about.classes) != learner.classes:
            saved |= self._by_class(saved, fresh, learner)
        if odd := [name for name in fresh | saved if not (name in fresh and _fits(saved, name, fresh[name]))]:
            raise InputError(f"The model of {KEY} does not fit this config: they differ in the tensor {odd[0]}.")
        return saved

    def fitting(self, others: Tensors) -> Tensors:
        """Returns this model's tensors that have the name and the shape of one of the others."""
        saved = self.tensors()
        return {name: saved[name] for name, other in others.items() if _fits(saved, name, other)}

    def _by_class(self, saved: Tensors, fresh: Tensors, learner: Learner) -> Tensors:
        """Moves each class's weights to its new place. One more class shows which axes count the classes."""
        then, now = self.about.classes, learner.classes
        with torch.random.fork_rng(devices=[]):
            wider = build_network(learner.model, learner.model_config.make_scheme(), len(now) + 1).state_dict()
        moved = {}
        for name in fresh.keys() & saved.keys() & wider.keys():
            for axis in (axis for axis, size in enumerate(fresh[name].shape) if size != wider[name].shape[axis]):
                skipped = len(now) - fresh[name].shape[axis]  # A linear model has no weights for the safe class.
                moved[name] = fresh[name].clone()
                for kept in set(now[skipped:]).intersection(then):
                    source = saved[name].select(axis, then.index(kept) - skipped)
                    moved[name].select(axis, now.index(kept) - skipped).copy_(source)
        if new := [name for name in now if name not in then]:
            log.info("The starting model lacks these classes, which start untrained: %s.", ", ".join(new))
        return moved


def _as_mixture(saved: Tensors, fresh: Tensors, learner: Learner) -> Tensors:
    """Starts every component from the one model. Noise tells the later ones apart, or they would stay equal."""
    mixture = {}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(stream_seed(learner.model_config.seed, "starting model"))
        for name in fresh:
            mixture[name] = saved.get(re.sub(r"^components\.\d+\.", "", name), fresh[name]).clone()
            if name in learner.host.trainable and re.match(r"components\.[1-9]", name):
                nudge(mixture[name])
    return mixture


def _fits(saved: Tensors, name: str, other: torch.Tensor) -> bool:
    return name in saved and saved[name].shape == other.shape


def _shown(value: Any) -> str:
    return str(list(value) if isinstance(value, tuple) else value) or "unset"
