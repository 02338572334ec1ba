"""The life of a run: start or resume, train, conclude."""

import json
import logging
import multiprocessing
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.filesize import decimal

from fedvul.conclusion import conclude
from fedvul.config.loading import Overrides, Source, load_config
from fedvul.config.resolved import Config
from fedvul.config.yaml_text import parse_yaml
from fedvul.core import tensors
from fedvul.core.errors import FedvulError, InputError, Interrupted, RunError
from fedvul.core.progress import log, show_logs
from fedvul.core.storage import remove, write_bytes
from fedvul.data.audit import quick_warnings
from fedvul.experiment import Experiment, check
from fedvul.handlers.protocol.server_side import ServerRounds
from fedvul.runtime import machine
from fedvul.runtime.checkpoint import Checkpoint
from fedvul.runtime.local import LocalCommunicator
from fedvul.runtime.pool import InlinePool, MakeClient, Pool, ProcessPool
from fedvul.runtime.recorder import Display, Recorder
from fedvul.runtime.run_folder import RunFolder, fresh_path
from fedvul.trainer.host import WorkMeter

#: What may differ when a run is resumed. Data and a backbone that have moved are checked by their content.
RESUMABLE_KEYS = {
    *("federate.total_round_num", "early_stop.patience", "federate.process_num", "federate.threads_per_client"),
    *("use_gpu", "device", "train.gradient_checkpointing", "data.root", "model.pretrained", "plugins"),
    *("outdir", "expname", "verbose"),
}


@dataclass(frozen=True)
class Result:
    outdir: Path
    summary: dict[str, Any]  # as in summary.json
    history: list[dict[str, Any]]  # as in metrics.jsonl

    @property
    def test(self) -> dict[str, float | None]:
        return self.summary["test"]

    @property
    def model_sha256(self) -> str:
        return self.summary["model_sha256"]

    @property
    def best_round(self) -> int:
        return self.summary["best_round"]

    @property
    def model_dir(self) -> Path:
        return RunFolder(self.outdir).model


def run(config_or_path: Source = None, overrides: Overrides = None, *, client_cfg: Source = None) -> Result:
    """Runs one experiment, from a YAML file, a mapping (a yacs node is one), or overrides alone."""
    show_logs()
    config = load_config(config_or_path, overrides, client_cfg)
    check(config)
    folder = RunFolder(_outdir(config, config_or_path))
    folder.refuse_if_used()
    with folder.locked():
        folder.refuse_if_used()
        config = config.with_values({"outdir": str(folder.path.resolve())})
        _save_config(config, folder)  # at once, so that even a run stopped while it reads its data resumes
        with _resumable(folder):
            try:
                experiment = _assemble(config)
            except Exception:
                remove(folder.config)  # nothing has run, so the same outdir can be tried again
                raise
            return _carry_out(experiment, folder)


def resume(outdir: str | PathLike[str], overrides: Overrides = None) -> Result:
    """Continues a killed run, or a finished one that is given more rounds."""
    show_logs()
    folder = RunFolder(Path(outdir).expanduser())
    if not folder.config.is_file():
        raise InputError(f"{folder.path} is not a run folder: it has no config.yaml. Start a run with `fedvul run`.")
    with folder.locked(), _resumable(folder):
        config = load_config(folder.config, overrides).with_values({"outdir": str(folder.path.resolve())})
        check(config)
        checkpoint = Checkpoint(folder.checkpoint)
        _refuse_changes(checkpoint, _settings_of(config))
        if config["federate.total_round_num"] < checkpoint.round:
            raise InputError(f"federate.total_round_num cannot be below the {checkpoint.round} rounds already done.")
        return _carry_out(_assemble(config), folder)


def _assemble(config: Config) -> Experiment:
    show_logs(config["verbose"])
    return Experiment(config, machine.choose_device(config["use_gpu"], config["device"]))


def _carry_out(experiment: Experiment, folder: RunFolder) -> Result:
    checkpoint = Checkpoint(folder.checkpoint)
    identity = _settings_of(experiment.config) | _contents_of(experiment)
    _refuse_changes(checkpoint, identity)
    checkpoint.identity, saved = identity, checkpoint.server_state()
    plan = experiment.parallelism()
    planned = {"federate.process_num": plan.processes, "federate.threads_per_client": plan.threads}
    _save_config(experiment.config.with_values(planned), folder)
    folder.trim_to(checkpoint.round)
    _announce(experiment, plan, folder, checkpoint.round)

    machine.keep_freed_memory()
    rounds = ServerRounds(experiment.config["eval.freq"], folder.path)
    # The server uses a client's number of threads, since the order of a sum depends on it.
    with machine.torch_settings(plan.threads), closing(_start_pool(experiment, plan)) as pool:
        sizes = {client: len(data.train) for client, data in experiment.clients.items()}
        communicator = LocalCommunicator(pool, checkpoint, sizes, folder.path)
        display = Display(experiment.host.meter, checkpoint.round, experiment.settings.total_round_num)
        server = experiment.make_server(communicator, [rounds, Recorder(folder, checkpoint), display])
        server.restore(saved)
        del saved
        with display.shown():
            communicator.run(server)
    if not rounds.finished:
        raise RunError(f"Round {server.round} is waiting for a message that no handler sends. Check the plug-ins.")
    if server.round < experiment.settings.total_round_num:
        log.info("Stopped early after round %d.", server.round)
    with machine.torch_settings(min(machine.usable_cores(), plan.threads * plan.processes)):
        summary = conclude(experiment, server, rounds.best, checkpoint, folder)
    return Result(folder.path, summary, folder.history())


def _start_pool(experiment: Experiment, plan: machine.Parallelism) -> Pool:
    torch.optim.SGD([torch.zeros(())])  # the first optimiser imports much of torch: once, and before any clock starts
    if plan.processes == 1:
        return InlinePool(experiment.make_client)
    meter = experiment.host.meter = WorkMeter(multiprocessing.RawValue("q"))
    if machine.can_fork(experiment.host.device):
        return ProcessPool(lambda _: experiment.make_client, plan, "fork")
    rebuild = partial(_rebuild_clients, experiment.config.as_node().dump(), experiment.host.device.index, meter)
    return ProcessPool(rebuild, plan, "spawn")


def _rebuild_clients(config_yaml: str, first_gpu: int | None, meter: WorkMeter, worker: int) -> MakeClient:
    """In a worker that could not be forked. Workers take the GPUs in turn."""
    log.setLevel(logging.ERROR)
    gpu = None if first_gpu is None else (first_gpu + worker) % torch.cuda.device_count()
    device = torch.device("cpu") if gpu is None else torch.device("cuda", gpu)
    experiment = Experiment(load_config(parse_yaml(config_yaml, "config")), device)
    experiment.host.meter = meter
    return experiment.make_client


def _announce(experiment: Experiment, plan: machine.Parallelism, folder: RunFolder, done: int) -> None:
    samples, host, config = experiment.samples, experiment.host, experiment.config
    sizes = (len(samples.rows_of(split)) for split in ("train", "val", "test"))
    log.info(
        "Data: %s%s, %s functions (%s), %.1f%% vulnerable, %d classes; %.1f%% are cut to the model's length.",
        samples.format, " (synthetic)" * samples.synthetic, f"{len(samples):,}",
        "{:,} train, {:,} val, {:,} test".format(*sizes), 100 * np.mean(experiment.labels > 0),
        len(experiment.detector.classes), 100 * experiment.features.cut.mean(),
    )  # fmt: skip
    for warning in quick_warnings(samples, list(experiment.shares.values()), config["data.representation"]):
        log.warning("%s", warning)
    if not any(len(data.val) for data in experiment.clients.values()):
        log.warning("There is no validation data, so the last round is exported, with a threshold of 0.5.")
    log.info(
        "Model: %s, %s of %s parameters trained (%.2f%%), %s on %s%s.",
        config["model.pretrained"] or config["model.type"], f"{host.trainable_count:,}", f"{host.parameter_count:,}",
        100 * host.trainable_count / host.parameter_count, host.precision, host.device,
        f", forward pass: {host.network.forward_path}" if host.network.forward_path else "",
    )  # fmt: skip
    each_way = 0 if experiment.isolated else 4 * host.trainable_count * experiment.tasks_a_round
    log.info(
        "Federation: %s, %d of %d clients a round, %s of model each way a round; processes: %d, threads in each: %d.",
        " + ".join(config["federate.method"]), experiment.tasks_a_round, len(experiment.clients), decimal(each_way),
        plan.processes, plan.threads,
    )  # fmt: skip
    log.info("Run folder: %s%s", folder.path, f", resuming after round {done}" if done else "")


def _outdir(config: Config, source: Source) -> Path:
    chosen = Path(config["outdir"]).expanduser()
    # A run's own config.yaml names that run's folder. Running it again means a new folder, not a clash.
    rerun = isinstance(source, str | PathLike) and Path(source).resolve() == RunFolder(chosen.resolve()).config
    if config["outdir"] and not rerun:
        return chosen
    return fresh_path(config["expname"] or "-".join([*config["federate.method"], config["model.type"]]))


def _save_config(config: Config, folder: RunFolder) -> None:
    write_bytes(folder.config, config.as_node().dump(allow_unicode=True).encode())


def _settings_of(config: Config) -> dict[str, Any]:
    fixed = {key: value for key, value in config.values.items() if key not in RESUMABLE_KEYS}
    return json.loads(json.dumps(fixed | {"--client_cfg": config.clients}))


def _contents_of(experiment: Experiment) -> dict[str, str]:
    rows = (rows for share in experiment.shares.values() for rows in (share.train, share.val, share.test))
    partition = tensors.sha256({"rows": torch.from_numpy(part.astype(np.int64))} for part in rows)
    parts = experiment.detector.fingerprints() | {"data": experiment.data_sha256, "partition": partition}
    return {f"the {part}": fingerprint for part, fingerprint in parts.items()}


def _refuse_changes(checkpoint: Checkpoint, now: dict[str, Any]) -> None:
    for name, then in checkpoint.identity.items():
        if now.get(name, then) != then:
            values = "" if name.startswith("the ") else f" from {then} to {now[name]}"
            raise InputError(
                f"Cannot resume: {name} has changed{values} since the run began. Restore it, or start a new run."
            )


@contextmanager
def _resumable(folder: RunFolder) -> Iterator[None]:
    """Tells the user what is safe and how to go on."""
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(f"Interrupted. Continue with `fedvul resume {folder.path}`.") from None
    except FedvulError as error:
        if isinstance(error, InputError) or not (done := Checkpoint(folder.checkpoint).round):
            raise
        raise RunError(
            f"{error} Rounds 1 to {done} are saved; `fedvul resume {folder.path}` starts from there."
        ) from error
