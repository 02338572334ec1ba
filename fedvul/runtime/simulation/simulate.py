"""All clients simulated: in this process, in several, or on Ray."""

import logging
import multiprocessing
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import torch

from fedvul.config.loading import load_config
from fedvul.config.resolved import Config
from fedvul.config.yaml_text import parse_yaml
from fedvul.core.events import on
from fedvul.core.progress import log
from fedvul.handlers.protocol.events import Evaluate, RoundStarted
from fedvul.models.host import WorkMeter
from fedvul.results.run_folder import RunFolder
from fedvul.runtime import machine
from fedvul.runtime.conclusion import conclude
from fedvul.runtime.display import announce_simulation
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.jobs import InlinePool, MakeClient, Pool, ProcessPool
from fedvul.runtime.simulation.clock import Clock, ClockSettings
from fedvul.runtime.simulation.communicator import LocalCommunicator
from fedvul.runtime.simulation.ray_pool import RayPool
from fedvul.runtime.simulation.ray_session import ray_session
from fedvul.runtime.simulation.shipment import ship
from fedvul.runtime.training import Training
from fedvul.workers.server import Server


class Paused(Exception):
    """The checkpoint holds every round up to the pause."""


class Pause:
    def __init__(self, after: int) -> None:
        self._after = after

    @on(RoundStarted, order=-100)
    def stop(self, event: RoundStarted) -> None:
        if event.server.round > self._after:
            raise Paused

    @on(Evaluate)
    def validate_before_it(self, event: Evaluate) -> list[int]:
        return event.server.clients if event.due or event.server.round == self._after else []


def simulate(config: Config, folder: RunFolder) -> dict[str, Any]:
    experiment = Experiment(config, machine.choose_device(config["use_gpu"], config["device"]))
    plan = experiment.parallelism()
    server, training = _train(experiment, plan, folder)
    with machine.torch_settings(min(machine.usable_cores(), plan.threads * plan.processes)):
        return conclude(experiment, server, training.rounds.best, training.checkpoint, folder)


def train_only(config: Config, folder: RunFolder, until: int) -> None:
    """Trains and validates up to a round, from the folder's checkpoint if it has one. Nothing is exported or tested."""
    experiment = Experiment(config, machine.choose_device(config["use_gpu"], config["device"]))
    with suppress(Paused):
        _train(experiment, experiment.parallelism(), folder, Pause(until))


def _train(
    experiment: Experiment, plan: machine.Parallelism, folder: RunFolder, pause: Pause | None = None
) -> tuple[Server, Training]:
    on_ray, clock = experiment.config["federate.mode"] == "ray", _clock(experiment)
    planned = {"federate.threads_per_client": plan.threads} | (
        {} if on_ray else {"federate.process_num": plan.processes}
    )
    training = Training(experiment, folder, experiment.data_fingerprints(), planned)
    # The server uses a client's number of threads, since the order of a sum depends on it.
    with machine.torch_settings(plan.threads), (_ray_pool if on_ray else _local_pool)(experiment, plan) as pool:
        if not pause:
            announce_simulation(experiment, machine.Parallelism(pool.size, plan.threads))
        sizes = {client: len(data.train) for client, data in experiment.clients.items()}
        communicator = LocalCommunicator(pool, training.checkpoint, sizes, folder.path, clock)
        meter = None if on_ray else experiment.host.meter
        with training.server(communicator, list(sizes), [*filter(None, (clock, pause))], meter) as server:
            communicator.run(server)
    return server, training


def _clock(experiment: Experiment) -> Clock | None:
    config, federate = experiment.config, experiment.settings
    settings = {client: config.for_client(client).section("clock") for client in experiment.clients}
    timed = config["asyn.use"] or federate.round_deadline or federate.sampler != "uniform"
    return Clock(settings, config["seed"]) if timed or set(settings.values()) != {ClockSettings()} else None


@contextmanager
def _ray_pool(experiment: Experiment, plan: machine.Parallelism) -> Iterator[Pool]:
    settings = experiment.config.section("ray")
    with ray_session(settings.address) as ray:
        size = (experiment.settings.process_num, experiment.tasks_a_round, plan.threads)
        with closing(RayPool(ray, ship(ray, experiment), settings, *size)) as pool:
            yield pool


def _local_pool(experiment: Experiment, plan: machine.Parallelism) -> closing[Pool]:
    torch.optim.SGD([torch.zeros(())])  # the first optimiser imports much of torch: once, and before any clock starts
    if plan.processes == 1:
        return closing(InlinePool(experiment.make_client))
    meter = experiment.host.meter = WorkMeter(multiprocessing.RawValue("q"))
    if machine.can_fork(experiment.host.device):
        return closing(ProcessPool(lambda _: experiment.make_client, plan, "fork"))
    rebuild = partial(_rebuild_clients, experiment.config.as_node().dump(), experiment.host.device.index, meter)
    return closing(ProcessPool(rebuild, plan, "spawn"))


def _rebuild_clients(config_yaml: str, first_gpu: int | None, meter: WorkMeter, worker: int) -> MakeClient:
    """In a worker that could not be forked. Workers take the GPUs in turn."""
    log.setLevel(logging.ERROR)
    gpu = None if first_gpu is None else (first_gpu + worker) % torch.cuda.device_count()
    device = torch.device("cpu") if gpu is None else torch.device("cuda", gpu)
    experiment = Experiment(load_config(parse_yaml(config_yaml, "config")), device)
    experiment.host.meter = meter
    return experiment.make_client
