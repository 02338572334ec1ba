"""All that a Ray actor needs goes through the object store, since its node may share no file with this one."""

import hashlib
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import fedvul
from fedvul.config.loading import load_config
from fedvul.core.cache import cache_entry
from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.core.storage import write_bytes
from fedvul.core.yaml_text import parse_yaml
from fedvul.models.transformer.checkpoint import local_files
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.federation import Federation
from fedvul.runtime.jobs import MakeClient


@dataclass(frozen=True)
class _Files:
    """These files all come from one folder."""

    origin: Path
    contents: dict[str, Any]  # references into the object store
    sha256: str

    @classmethod
    def put(cls, ray: Any, paths: Iterable[Path]) -> "_Files":
        contents, digest = {}, hashlib.sha256()
        for path in sorted(paths):
            digest.update(path.name.encode() + hashlib.sha256(content := path.read_bytes()).digest())
            contents[path.name] = ray.put(content)
        return cls(path.parent, contents, digest.hexdigest())

    def fetch(self, ray: Any) -> Path:
        folder = cache_entry("shipped", self.sha256)
        for name, reference in self.contents.items():
            content, path = ray.get(reference), folder / name
            if not (path.exists() and path.read_bytes() == content):
                write_bytes(path, content)
        return folder


@dataclass(frozen=True)
class _Shipment:
    release: str
    node: str
    config_yaml: str
    classes: tuple[str, ...]
    clients: Any  # a reference; the actors of a node share the features' memory
    plugins: list[str | _Files]
    backbone: _Files | None
    start: Any  # a reference to the starting model, or to None

    def __call__(self, worker: int) -> MakeClient:
        import ray

        if fedvul.__version__ != self.release:
            raise InputError(f"A Ray node has fedvul {fedvul.__version__}, not {self.release}. Install the same.")
        log.setLevel(logging.ERROR)
        at_home = ray.get_runtime_context().get_node_id() == self.node

        def place(files: _Files) -> Path:
            return files.origin if at_home else files.fetch(ray)

        plugins = [one if isinstance(one, str) else str(place(one) / min(one.contents)) for one in self.plugins]
        own = {"plugins": plugins} | ({"model.pretrained": str(place(self.backbone))} if self.backbone else {})
        config = load_config(parse_yaml(self.config_yaml, "config"), own)
        device = torch.device("cuda:0" if config.ray.gpus_per_actor else "cpu")
        federation = Federation(config, self.classes, device, ray.get(self.start))
        clients = ray.get(self.clients)
        return lambda address, communicator: federation.make_client(clients[address], address, communicator)


def ship(ray: Any, experiment: Experiment) -> Callable[[int], MakeClient]:
    config, model = experiment.config, experiment.config.model
    return _Shipment(
        fedvul.__version__,
        ray.get_runtime_context().get_node_id(),
        config.as_node().dump(),
        experiment.federation.learner.classes,
        ray.put(experiment.clients),
        [_Files.put(ray, [Path(name)]) if name.endswith(".py") else name for name in config.run.plugins],
        _Files.put(ray, local_files(model.pretrained, model.revision)) if model.pretrained else None,
        ray.put(experiment.federation.start),
    )
