"""A config becomes a model and workers. No data is needed for that, so a server has one of these too."""

from collections.abc import Sequence
from typing import Any

import torch

from fedvul.config.resolved import Config
from fedvul.core.errors import InputError
from fedvul.core.messages import Communicator
from fedvul.core.tensors import Tensors
from fedvul.data.partitions import make_splitter
from fedvul.detector import Detector
from fedvul.handlers.fedavg import DefaultAnswers
from fedvul.handlers.method import METHODS, Method, Needs, check_composition
from fedvul.handlers.protocol.client_side import ClientRounds
from fedvul.models.base import Stage
from fedvul.trainer.host import snapshot
from fedvul.workers.client import Client, ClientData
from fedvul.workers.server import FederationSettings, Server, StagePlan


def check(config: Config) -> None:
    """Refuses what makes no sense, before any data is read or any model fetched."""
    methods, scheme = build_methods(config), config.chosen("peft.method")
    model, representation = config.chosen("model.type"), config.chosen("data.representation")
    model.check(scheme)
    if model.reads != representation.form:
        raise InputError(
            f"model.type {model.name} reads a {model.reads}, and data.representation {representation.name} is a "
            f"{representation.form}. Change one of them."
        )
    if config["federate.total_round_num"] < len(model.stages):
        raise InputError(f"model.type {model.name} has {len(model.stages)} stages. Raise federate.total_round_num.")
    for name in config["federate.method"]:
        if METHODS.get(name).is_companion:
            raise InputError(f"federate.method {name} is not listed by hand: other keys bring it along.")
    config.chosen("data.task")
    make_splitter(config.section("data"))
    check_composition(methods)
    _check_mode(config, methods)
    for own in (config, *map(config.for_client, config.clients)):
        scheme.check_client(own.chosen("peft.method"))
        if own["train.optimizer.momentum"] and own["train.optimizer.type"] != "SGD":
            raise InputError("train.optimizer.momentum needs train.optimizer.type SGD; Adam takes betas.")
    if config.clients and any(method.pools_data for method in methods):
        raise InputError("federate.method global has no separate clients. Drop --client_cfg.")


def build_methods(config: Config) -> list[Method]:
    """New instances, for one worker."""
    names = (*config["federate.method"], *config.chosen("model.type").companions())
    if not any(METHODS.get(name).is_baseline for name in names):  # a baseline aggregates nothing
        names += config.chosen("peft.method").companions()
        names += (f"{sampler}_sampler",) if (sampler := config["federate.sampler"]) != "uniform" else ()
        names += ("compression",) if config.section("compress").use else ()
    return [config.plugin(METHODS, name) for name in names]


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


class Federation:
    def __init__(self, config: Config, classes: Sequence[str], device: torch.device) -> None:
        self.settings: FederationSettings = config.section("federate")
        self.methods = build_methods(config)
        self.detector = Detector(config, classes, device)
        self.config, self.host, self.problem = self.detector.config, self.detector.host, self.detector.problem
        self.stages: list[StagePlan] = []
        self._private: list[Tensors] = []
        self._plan_stages(config.chosen("model.type").stages)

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
            buffers=self._initial(self.host.buffers, private=False),
        )

    def client_with(self, data: ClientData, address: int, communicator: Communicator, *handlers: Any) -> Client:
        config = self.config.for_client(address)
        return Client(
            address,
            communicator,
            [ClientRounds(), *handlers],
            build_methods(config),
            seed=config["seed"],
            settings=config.section("train"),
            problem=self.problem,
            host=self.host,
            data=data,
            initial_private=self._private,
        )

    def _plan_stages(self, stages: Sequence[Stage]) -> None:
        rounds, share, last = self.settings.total_round_num, 0.0, 0
        for index, stage in enumerate(stages):
            share += stage.share / sum(other.share for other in stages)
            last = min(max(last + 1, round(share * rounds)), rounds - (len(stages) - 1 - index))  # a round or more each
            self.host.enter_stage(index)
            self.stages.append(StagePlan(stage.name, last, self._initial(self.host.trainable, private=False)))
            self._private.append(self._initial(self.host.trainable | self.host.buffers, private=True))
        self.host.enter_stage(0)

    def _initial(self, tensors: dict[str, Any], private: bool) -> Tensors:
        kept = {name for name in tensors if any(method.keeps_private(name) for method in self.methods)}
        return snapshot({name: tensor for name, tensor in tensors.items() if (name in kept) == private})
