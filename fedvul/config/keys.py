"""Every config key, gathered from the dataclasses that declare them."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache
from typing import Any, get_type_hints

from fedvul.config.search import SEARCH_SECTIONS
from fedvul.config.sections import DistributeSettings, RaySettings, ReportSettings
from fedvul.core.errors import InputError, suggest
from fedvul.core.fields import Bounds, option
from fedvul.core.plugins import Plugin, Registry
from fedvul.data.partitions import SPLITTERS
from fedvul.data.readers import READERS
from fedvul.data.representations import REPRESENTATIONS
from fedvul.data.settings import DataSettings
from fedvul.handlers.method import METHODS, methods_in
from fedvul.handlers.protocol.asynchronous import AsyncSettings
from fedvul.models.base import MODELS, ModelSettings
from fedvul.models.peft.base import SCHEMES, PeftSettings
from fedvul.models.tasks.classification import CriterionSettings, EvalSettings
from fedvul.models.tasks.problem import PROBLEMS
from fedvul.results.metrics.figures import METRICS
from fedvul.runtime.simulation.clock import ClockSettings
from fedvul.trainer.settings import DataloaderSettings, GradSettings, OptimizerSettings, TrainSettings
from fedvul.workers.server import EarlyStopSettings, FederationSettings

_hints = cache(get_type_hints)


@dataclass(frozen=True)
class RunSettings:
    outdir: str = option("", "The run folder; empty is runs/<expname>-<time>. An existing run is never overwritten.")
    expname: str = option("", "The name of a default run folder; empty is the method and the model.")
    seed: int = option(0, "Decides the splits, the partition, the initial model and every later draw.", at_least=0)
    use_gpu: bool | None = option(None, "Unset, a GPU is used when there is one.")
    device: str = option("auto", "auto, cpu, cuda or a GPU's number.")
    plugins: tuple[str, ...] = option((), "Python files or modules to import first.")
    verbose: bool = option(True, "Show progress, and not only warnings.")


SECTIONS: dict[str, type] = {
    "": RunSettings,
    "data": DataSettings,
    "model": ModelSettings,
    "peft": PeftSettings,
    "federate": FederationSettings,
    "train": TrainSettings,
    "train.optimizer": OptimizerSettings,
    "dataloader": DataloaderSettings,
    "grad": GradSettings,
    "criterion": CriterionSettings,
    "eval": EvalSettings,
    "early_stop": EarlyStopSettings,
    "asyn": AsyncSettings,
    "clock": ClockSettings,
    "distribute": DistributeSettings,
    "ray": RaySettings,
    "report": ReportSettings,
    **SEARCH_SECTIONS,
}

#: The keys that choose plug-ins. Their `defaults` apply in this order, the later over the earlier.
CHOICES: dict[str, Registry[Any]] = {
    "data.task": PROBLEMS,
    "data.representation": REPRESENTATIONS,
    "model.type": MODELS,
    "peft.method": SCHEMES,
    "data.type": READERS,
    "federate.method": METHODS,
}

#: What `fedvul list` shows.
KINDS: dict[str, Registry[Any]] = {
    "method": METHODS,
    "model": MODELS,
    "peft": SCHEMES,
    "data": READERS,
    "task": PROBLEMS,
    "representation": REPRESENTATIONS,
    "splitter": SPLITTERS,
    "metric": METRICS,
}


@dataclass(frozen=True)
class Key:
    name: str
    type: Any
    default: Any
    help: str
    bounds: Bounds
    per_client: bool
    #: For a plug-in's option: the key and the value that put it to use.
    chosen_by: tuple[str, str] | None

    @property
    def used_with(self) -> str:
        """What a user writes to put a plug-in's option to use."""
        assert self.chosen_by
        chooser, plugin = self.chosen_by
        return METHODS.get(plugin).asked_for_by() if chooser == "federate.method" else f"{chooser} {plugin}"

    @property
    def why_unused(self) -> str:
        return f"{self.name} has no effect without {self.used_with}."


def key_named(name: str, keys: Mapping[str, Key]) -> Key:
    if name not in keys:
        raise no_such_key(name, keys)
    return keys[name]


def no_such_key(name: str, keys: Mapping[str, Key]) -> InputError:
    # A bare word such as `rounds` or `lr` is spelt like no whole key, but like a word of one.
    stem = name.removesuffix("s")
    shared = (key.name for key in keys.values() if not key.chosen_by)
    alike = [key for key in shared if stem in key.rpartition(".")[2].split("_")][:3]
    hint = f"Did you mean {' or '.join(map(repr, alike))}?" if alike else suggest(name, keys)
    return InputError(f"There is no config key {name!r}. {hint}")


def plugins_in(values: Mapping[str, Any]) -> dict[tuple[str, str], Any]:
    """The classes that a config chooses, in the order of `CHOICES`, each under its key and its name."""
    return {
        (chooser, name): plugin
        for chooser, registry in CHOICES.items()
        for name in (methods_in(values) if registry is METHODS else [values[chooser]])
        if (plugin := registry.entries().get(name))
    }


def sections() -> dict[str, type]:
    """`SECTIONS`, and those that methods declare by asking for them: `rules: RuleSettings = section("aggregator")`."""
    methods: list[type] = list(METHODS.entries().values())
    asked = (pair for method in methods for pair in sections_of(method).items())
    return SECTIONS | {name: kind for name, kind in asked if name not in SECTIONS}


@cache  # a client's methods are built again for every message
def sections_of(method: type) -> dict[str, type]:
    types = _hints(method)
    asked = {item.metadata["section"]: types[item.name] for item in fields(method) if "section" in item.metadata}
    return {name: kind for name, kind in asked.items() if _is_settings(kind)}


def _is_settings(kind: Any) -> bool:
    return isinstance(kind, type) and is_dataclass(kind) and not issubclass(kind, Plugin)


def catalogue() -> dict[str, Key]:
    keys = {key.name: key for prefix, settings in sections().items() for key in keys_of(settings, prefix)}
    for chooser, registry in CHOICES.items():
        for name, plugin in registry.entries().items():
            for key in keys_of(plugin, name, (chooser, name)):
                if keys.setdefault(key.name, key) is not key:
                    raise InputError(f"The {registry.kind} {name} declares {key.name}, which is taken. Rename one.")
    return keys


def keys_of(settings: type, prefix: str, chosen_by: tuple[str, str] | None = None) -> Iterator[Key]:
    types = _hints(settings)
    for item in fields(settings):
        if item.init and "section" not in item.metadata:
            name, about = f"{prefix}.{item.name}".lstrip("."), item.metadata
            default = item.default if item.default_factory is MISSING else item.default_factory()
            if default is MISSING:
                raise InputError(f"{settings.__name__}.{item.name} becomes the config key {name}: give it a default.")
            rules = (about.get("help", ""), about.get("bounds", Bounds()), about.get("per_client", False))
            yield Key(name, types[item.name], default, *rules, chosen_by)
