"""What a run says of itself before it trains."""

import numpy as np
from rich.filesize import decimal

from fedvul.core.progress import log
from fedvul.core.tensors import size_in_bytes
from fedvul.data.samples import SPLITS
from fedvul.handlers.method import methods_in
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.federation import Federation, data_set_of
from fedvul.runtime.machine import Parallelism, emulates_bfloat16

_MOST_NAMES = 8


def announce_data(experiment: Experiment) -> None:
    samples = experiment.samples
    sizes = ", ".join(f"{len(samples.rows_of(split)):,} {split}" for split in SPLITS)
    about = f"{samples.format}{' (synthetic)' * samples.synthetic}, {len(samples):,} {experiment.unit} ({sizes})"
    if data_set_of(experiment.config):
        log.info("Data: %s.", about)
        return
    log.info(
        "Data: %s, %.1f%% vulnerable, %d classes; %.1f%% are cut to the model's length.",
        about, 100 * np.mean(experiment.labels > 0), len(experiment.detector.classes),
        100 * experiment.features.cut.mean(),
    )  # fmt: skip
    for warning in experiment.audit_warnings or ():
        log.warning("%s", warning)
    if not any(len(data.val) for data in experiment.clients.values()):
        log.warning("There is no validation data, so the last round is exported, with a threshold of 0.5.")


def announce_model(federation: Federation) -> None:
    host, config = federation.host, federation.config
    log.info(
        "Model: %s, %s of %s parameters trained (%.2f%%), %s on %s%s.",
        config["model.pretrained"] or config["model.type"], f"{host.trainable_count:,}", f"{host.parameter_count:,}",
        100 * host.trainable_count / host.parameter_count, host.precision, host.device,
        f", forward pass: {host.network.forward_path}" if host.network.forward_path else "",
    )  # fmt: skip
    if host.precision == "bfloat16" and emulates_bfloat16(host.device):
        log.warning("This processor has no bfloat16 instructions, so train.precision float32 can be many times faster.")
    if federation.personal and (private := sorted(federation.private_names(host))):
        more = f", and {len(private) - _MOST_NAMES} more" * (len(private) > _MOST_NAMES)
        log.info("Private to each client: %s%s.", ", ".join(private[:_MOST_NAMES]), more)


def announce_simulation(experiment: Experiment, plan: Parallelism) -> None:
    config = experiment.config
    announce_data(experiment)
    announce_model(experiment)
    each_way = size_in_bytes(experiment.stages[0].initial) * experiment.tasks_a_round
    log.info(
        "Federation: %s, %d of %d clients a round, %s of model each way a round; processes: %d, threads in each: %d.",
        " + ".join(methods_in(config.values)), experiment.tasks_a_round, len(experiment.clients), decimal(each_way),
        plan.processes, plan.threads,
    )  # fmt: skip
