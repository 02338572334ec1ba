"""A site trains alone as a federation of one, so that it has the same recipe, and resumes like any run."""

from collections.abc import Iterable
from contextlib import suppress
from copy import copy
from dataclasses import replace

from fedvul.config.keys import catalogue
from fedvul.config.resolved import Config
from fedvul.core.errors import InputError
from fedvul.core.events import handles
from fedvul.core.progress import log, quiet
from fedvul.core.storage import remove
from fedvul.handlers.method import Method
from fedvul.handlers.personal.base import Personal
from fedvul.handlers.protocol.events import StepGlobal
from fedvul.results.lineage import Ancestor
from fedvul.results.run_folder import RunFolder
from fedvul.runtime import machine
from fedvul.runtime.checkpoint import Checkpoint
from fedvul.runtime.conclusion import conclude
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.federation import Federation
from fedvul.runtime.identity import identity_of, refuse_changes
from fedvul.runtime.simulation.simulate import train
from fedvul.runtime.starting_model import StartingModel

#: These keys say how a site works with others, and go back to their defaults.
_OF_A_FEDERATION = (
    *("distribute.", "asyn.", "clock.", "report.tensorboard", "federate.mode", "federate.restore_from"),
    *("federate.sample", "federate.round_deadline"),
)


def train_alone(
    site: Experiment, address: int, rounds: int, folder: RunFolder, starts: Iterable[StartingModel] = ()
) -> list[Ancestor]:
    """Trains and exports the model, or goes on from the folder's checkpoint. It returns the model's lineage."""
    experiment, config = copy(site), _alone(site.config, address, rounds, folder)
    experiment.federation = federation = _started(site.federation, address, config, starts)
    federation.tested_projects = site.federation.tested_projects
    experiment.labels, experiment.fixes = federation.problem.labels_of(site.samples), {}
    experiment.clients = {1: experiment.data_of(site.shares[1], 1)}
    try:
        refuse_changes(Checkpoint(folder.checkpoint).identity, identity_of(federation, experiment.data_fingerprints()))
    except InputError:  # A site may change its optimiser between restarts.
        remove(folder.path)
    folder.path.mkdir(exist_ok=True)
    log.info("Training alone, to see whether joining paid. Nothing of this is sent; distribute.compare false skips it.")
    plan = machine.Parallelism(1, federation.threads_alone)
    server, training = train(experiment, plan, folder, announce=False)
    with machine.torch_settings(plan.threads), quiet():  # Its warnings would be taken for the federated model's.
        conclude(experiment, server, training.rounds.best, training.checkpoint, folder)
    log.info("Training alone is done. The figures below are those of the federated model.")
    return federation.lineage


def _started(joined: Federation, address: int, config: Config, starts: Iterable[StartingModel]) -> Federation:
    """Starts from the first model that fits and that the site could have without joining, or else from scratch."""
    classes, device = joined.learner_of(address).classes, joined.host.device
    for start in starts:
        if not start.from_deployment:
            with suppress(InputError):
                return Federation(config, classes, device, start)
    return Federation(config, classes, device)


def _alone(config: Config, address: int, rounds: int, folder: RunFolder) -> Config:
    # A lower rank only saves a site's upload, and would not fit the starting model.
    own = {key: value for key, value in config.clients.get(address, {}).items() if key != "lora.r"}
    config = replace(config.with_values(own), clients={})
    dropped = [method for method in config.make_methods() if not _works_alone(method)]
    switches = {key for method in dropped for key in method.switches}
    reset = (name for name in config.values if name in switches or name.startswith(_OF_A_FEDERATION))
    listed = tuple(name for name in config.federate.method if name not in {method.name for method in dropped})
    if config.federate.early_stop.patience:  # The federation may have stopped before this site's own best round.
        rounds = max(rounds, config.federate.total_round_num)
    return config.with_values(
        {name: catalogue()[name].default for name in reset}
        | {"federate.method": listed or ("fedavg",), "federate.client_num": 1, "federate.total_round_num": rounds}
        | {"outdir": str(folder.path)}
    )


def _works_alone(method: Method) -> bool:
    """Keeps what shapes local training, and any server optimiser, since the learning rates were chosen with it."""
    if method.is_defence or isinstance(method, Personal):
        return False
    return method.suits_baselines or handles(method, StepGlobal)
