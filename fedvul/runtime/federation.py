"""A config becomes a model and workers. No data is needed for that, so a server has one of these too."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import torch

from fedvul.config.resolved import Config
from fedvul.core.errors import InputError
from fedvul.core.messages import SERVER, Communicator
from fedvul.core.tensors import Tensors
from fedvul.data.items import DataSet
from fedvul.data.partitions import make_splitter
from fedvul.handlers.algorithms.fedavg import DefaultAnswers
from fedvul.handlers.method import METHODS, Method, Needs, check_composition, methods_in
from fedvul.handlers.personal.base import personal_methods
from fedvul.handlers.protocol.client_side import ClientRounds
from fedvul.models.base import Stage
from fedvul.models.host import ModelHost, snapshot
from fedvul.models.learner import Learner, problem_of
from fedvul.models.tasks.detection import Detection
from fedvul.runtime.machine import usable_cores
from fedvul.scan.detector import Detector
from fedvul.trainer.settings import TrainSettings
from fedvul.workers.client import Client, ClientData
from fedvul.workers.server import FederationSettings, Server, StagePlan


def check(config: Config) -> None:
    """Refuses what makes no sense, before any data is read or any model fetched."""
    methods, scheme = build_methods(config), config.chosen("peft.method")
    model = config.chosen("model.type")
    model.check(scheme)
    _check_fit(config)
    if config["federate.total_round_num"] < len(model.stages):
        raise InputError(f"model.type {model.name} has {len(model.stages)} stages. Raise federate.total_round_num.")
    for name in config["federate.method"]:
        if (method := METHODS.get(name)).is_companion:
            way = f"set {method.asked_for_by()}" if method.switches else "other keys bring it along"
            raise InputError(f"federate.method {name} is not listed by hand: {way}.")
    make_splitter(config.section("data"))
    check_composition(methods)
    _check_mode(config, methods)
    for own in (config, *map(config.for_client, config.clients)):
        scheme.check_client(own.chosen("peft.method"))
        if own["train.optimizer.momentum"] and own["train.optimizer.type"] != "SGD":
            raise InputError("train.optimizer.momentum needs train.optimizer.type SGD; Adam takes betas.")
        _check_client(config, own, methods)
    if config.clients and any(method.pools_data for method in methods):
        raise InputError("federate.method global has no separate clients. Drop --client_cfg.")


def build_methods(config: Config) -> list[Method]:
    """New instances, for one worker."""
    return [config.plugin(METHODS, name) for name in _method_names(config)]


def _method_names(config: Config) -> tuple[str, ...]:
    names = (*methods_in(config.values), *config.chosen("model.type").companions())
    if not any(METHODS.get(name).is_baseline for name in names):  # a baseline aggregates nothing
        names += config.chosen("peft.method").companions()
    return names


def data_set_of(config: Config) -> DataSet | None:
    """None for source code."""
    reader = None if config["data.type"] == "auto" else config.chosen("data.type")
    return reader if isinstance(reader, DataSet) else None


def _check_fit(config: Config) -> None:
    """Whether the data, the model and the task are of one kind."""
    model, task, data_set = config.chosen("model.type"), config.chosen("data.task"), data_set_of(config)
    given = config.chosen("data.representation")
    key, given = ("data.type", data_set) if data_set else ("data.representation", given)
    if model.reads != given.form:
        raise InputError(
            f"model.type {model.name} reads a {model.reads}, and {key} {given.name} is a {given.form}. "
            "Change one of them."
        )
    if isinstance(task, Detection) == bool(data_set):
        raise InputError(f"data.task {task.name} does not suit data.type {config['data.type']}. Change one of them.")
    if data_set and config["model.long_functions"] == "windows":
        raise InputError("model.long_functions windows is for source code, where the worst window counts. Unset it.")
    for key in ("model.input_shape", "model.out_channels"):
        if config[key] and not data_set:
            raise InputError(f"{key} is not for source code, where data.task decides the classes. Unset it.")


def _check_client(config: Config, own: Config, methods: Sequence[Method]) -> None:
    build_methods(own)
    _check_fit(own)
    if not (personal_methods(methods) or any(method.isolates_clients for method in methods)):
        for key in ("data.task", "eval.threshold", "eval.max_fpr"):
            if own[key] != config[key]:
                raise InputError(
                    f"Clients can differ in {key} only if each has its own model. Set personalization.local_param, or "
                    "choose a personal federate.method."
                )


def _check_mode(config: Config, methods: Sequence[Method]) -> None:
    deployed = config["federate.mode"] == "distributed"
    for method in methods:
        if config.section("asyn").use and Needs.SYNCHRONOUS_ROUNDS in method.needs:
            raise InputError(f"{method.label} needs {Needs.SYNCHRONOUS_ROUNDS.value}, which asyn.use rules out.")
        if deployed and method.is_baseline:
            raise InputError(f"{method.label} is a baseline, with nothing to exchange. Use federate.mode standalone.")
    for key in ("distribute.use", "distribute.role", "distribute.kit"):
        if config[key] and not deployed:
            raise InputError(f"{key} needs federate.mode distributed, not {config['federate.mode']}.")
    if config["distribute.kit"] and not config["distribute.role"]:
        raise InputError("distribute.kit needs distribute.role. Use it with `fedvul server` or `fedvul client`.")
    if config["clock.use"] and deployed:
        raise InputError("clock.use is for simulations, and federate.mode distributed runs in real time. Drop one.")


@dataclass(frozen=True)
class _Profile:
    """What a client's keys come to. It is worked out once, since the client is built anew for every message."""

    config: Config
    methods: tuple[str, ...]
    settings: TrainSettings
    problem: Any
    learner: Learner
    initial_private: list[Tensors]


class Federation:
    def __init__(self, config: Config, classes: Sequence[str], device: torch.device) -> None:
        self.settings: FederationSettings = config.section("federate")
        self.methods = build_methods(config)
        self._kind = Learner if data_set_of(config) else Detector
        self.learner = self._kind(config, classes, device)
        self.config, self.host, self.problem = self.learner.config, self.learner.host, self.learner.problem
        self.stages = self._plan_stages(self.learner.model.stages)
        #: One for each architecture in use, with the private tensors that it starts each stage from.
        self._learners = {self._architecture(self.config): (self.learner, self._initial_private(self.learner))}
        self._profiles: dict[int, _Profile] = {}

    @property
    def detector(self) -> Detector:
        if not isinstance(self.learner, Detector):
            raise InputError(f"This needs source code, and data.type {self.config['data.type']} has none.")
        return self.learner

    @property
    def unit(self) -> str:
        """What the log calls the examples."""
        return data_set.unit if (data_set := data_set_of(self.config)) else "functions"

    @property
    def threads_alone(self) -> int:
        """For a party that has a machine to itself."""
        return self.settings.threads_per_client or (1 if self.host.network.is_light else usable_cores())

    @property
    def personal(self) -> bool:
        """Whether clients learn from each other, and yet each ends with a model of its own."""
        return bool(personal_methods(self.methods))

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """A copy that shares the models, and so is for keys that leave them alone."""
        other = copy(self)
        other.config, other._profiles = self.config.with_values(values), {}
        other.methods = build_methods(other.config)
        return other

    def private_names(self, host: ModelHost) -> set[str]:
        return {name for method in self.methods for name in method.private_names(host)}

    def problem_for(self, address: int) -> Any:
        """With this client's own task, criterion and metrics."""
        return self._profile(address).problem

    def has_own_task(self, address: int) -> bool:
        """Whether this client's class sizes and results cannot be added to the others'."""
        own = self.problem_for(address)
        return (own.name, own.classes) != (self.problem.name, self.problem.classes)

    def learner_of(self, address: int) -> Learner:
        """The federation's own, unless this client's keys call for another architecture."""
        return self._profile(address).learner

    def make_server(self, communicator: Communicator, protocol: Sequence[Any], clients: Sequence[int]) -> Server:
        """Call it before any client trains: the host still holds the initial model then."""
        return Server(
            communicator,
            [DefaultAnswers(), *protocol],
            self.methods,
            seed=self.config["seed"],
            settings=self.settings,
            problem=self.problem,
            clients=clients,
            stages=self.stages,
            buffers=self._shared(self.host, self.host.buffers),
        )

    def client_with(self, data: ClientData, address: int, communicator: Communicator, *handlers: Any) -> Client:
        own = self._profile(address)
        return Client(
            address,
            communicator,
            [ClientRounds(self.has_own_task(address)), *handlers],
            [own.config.plugin(METHODS, name) for name in own.methods],
            seed=own.config["seed"],
            settings=own.settings,
            problem=own.problem,
            host=own.learner.host,
            data=data,
            initial_private=own.initial_private,
        )

    def _profile(self, address: int) -> _Profile:
        """The clients that have no keys of their own share the server's."""
        address = address if address in self.config.clients else SERVER
        if address not in self._profiles:
            config = self.config.for_client(address)
            learner, private = self._learner_for(config)
            problem = self.problem if address == SERVER else problem_of(config, learner.classes)
            self._profiles[address] = _Profile(
                config, _method_names(config), config.section("train"), problem, learner, private
            )
        return self._profiles[address]

    def _learner_for(self, config: Config) -> tuple[Learner, list[Tensors]]:
        if (architecture := self._architecture(config)) not in self._learners:
            differs = config["model.out_channels"] or config["data.task"] != self.problem.name
            own = config.chosen("data.task").agreed_classes() if differs else self.learner.classes
            learner = self._kind(config, own, self.host.device)
            learner.host.meter = self.host.meter
            shared = self._shared(learner.host, learner.host.trainable)
            if odd := _shapes(shared) ^ _shapes(self.stages[0].initial):
                raise InputError(
                    f"The clients' models differ in {min(odd)[0]}, which is shared. Name it in "
                    "personalization.local_param."
                )
            self._learners[architecture] = learner, self._initial_private(learner)
        return self._learners[architecture]

    def _architecture(self, config: Config) -> str:
        """A PEFT scheme's per-client options are left out: they act within the one module."""
        return repr((config["data.task"], config.chosen("model.type"), config.section("model")))

    def _plan_stages(self, stages: Sequence[Stage]) -> list[StagePlan]:
        rounds, share, last, plans = self.settings.total_round_num, 0.0, 0, []
        for index, stage in enumerate(stages):
            share += stage.share / sum(other.share for other in stages)
            last = min(max(last + 1, round(share * rounds)), rounds - (len(stages) - 1 - index))  # a round or more each
            self.host.enter_stage(index)
            plans.append(StagePlan(stage.name, last, self._shared(self.host, self.host.trainable)))
        self.host.enter_stage(0)
        return plans

    def _initial_private(self, learner: Learner) -> list[Tensors]:
        host = learner.host
        private: list[Tensors] = []
        for index in reversed(range(len(self.stages))):
            host.enter_stage(index)
            private.insert(0, snapshot({name: host.own[name] for name in sorted(self.private_names(host))}))
        return private

    def _shared(self, host: ModelHost, tensors: dict[str, Any]) -> Tensors:
        private = self.private_names(host)
        return snapshot({name: tensor for name, tensor in tensors.items() if name not in private})


def _shapes(tensors: Tensors) -> set[tuple[str, torch.Size]]:
    return {(name, tensor.shape) for name, tensor in tensors.items()}
