"""One site of a deployment. Its own config alone says what it reads and runs."""

import zlib
from typing import Any

import numpy as np

from fedvul.config.keys import catalogue
from fedvul.config.resolved import Config
from fedvul.core.errors import FedvulError, InputError, RunError, first_line
from fedvul.core.events import on
from fedvul.core.messages import Communicator, Message
from fedvul.core.progress import log
from fedvul.core.storage import read_versioned_json, replacing
from fedvul.data.partitions import Share, partition
from fedvul.data.samples import SPLITS
from fedvul.handlers.personal.base import own_model
from fedvul.handlers.protocol.events import Joining, UpdateReady
from fedvul.handlers.protocol.messages import Outcome, Scored
from fedvul.models.batch import Examples
from fedvul.models.tasks.assessment import Assessment, CountedAssessment
from fedvul.models.tasks.problem import Counts
from fedvul.results import run_folder
from fedvul.results.metrics.figures import confusion_matrix
from fedvul.results.run_folder import RunFolder
from fedvul.runtime import machine
from fedvul.runtime.conclusion import export_and_test, write_results
from fedvul.runtime.deployment.grpc.diagnosis import own_certificate_fault
from fedvul.runtime.deployment.grpc.dialer import Dialer
from fedvul.runtime.deployment.grpc.endpoint import Endpoint
from fedvul.runtime.deployment.grpc.journal import Journal, SentLog
from fedvul.runtime.display import announce_data, announce_model
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.export import chosen_round
from fedvul.runtime.identity import identity_of, message_limit, refuse_changes, save_config, terms_of
from fedvul.runtime.jobs import Done, handle
from fedvul.workers.client import Client
from fedvul.workers.worker import Received

#: Once a site has the model, it need not wait for a server that may have ended.
_SECONDS_TO_LINGER = 20.0


class SiteData(Experiment):
    """One client, with all the rows or with the share that `distribute.data_idx` names."""

    def _deal(self, config: Config) -> Config:
        if (index := config["distribute.data_idx"]) > 0:
            shares = partition(self.samples, config.section("data"), config["federate.client_num"], config["seed"])
            if index > len(shares):
                raise InputError(f"distribute.data_idx is {index}, but the data has {len(shares)} shares. Lower it.")
            self.samples = self.samples.where(np.isin(np.arange(len(self.samples)), shares[index - 1].rows))
        self.shares = {1: Share("site", *map(self.samples.rows_of, SPLITS))}
        if not len(self.shares[1].train):
            raise InputError("The training split is empty. Give more data, or a larger training share in data.splits.")
        return config


def take_part(config: Config, folder: RunFolder) -> dict[str, Any]:
    endpoint = Endpoint.of(config.section("distribute"))
    if endpoint.kit and (fault := own_certificate_fault(endpoint.kit)):
        raise InputError(fault)
    if config["distribute.data_idx"] < 1:  # or the classes would come from this site's data, and leave in its hello
        config.chosen("data.task").agreed_classes()
    data = SiteData(config, machine.choose_device(config["use_gpu"], config["device"]))
    journal, identity = Journal(folder.checkpoint), identity_of(data, data.data_fingerprints())
    own_choices = {name for name, key in catalogue().items() if key.per_client and not key.chosen_by}
    refuse_changes(journal.identity, {name: value for name, value in identity.items() if name not in own_choices})
    journal.identity = identity
    save_config(data.config, folder)
    announce_data(data)
    announce_model(data)
    site = _Site(data, endpoint, journal, folder)
    machine.keep_freed_memory()
    with machine.torch_settings(data.threads_alone):
        ended = site.dialer.run()
    if not (site.concluded or (ended and folder.summary.exists())):
        cause = "ended the run without this site" if ended else "stayed out of reach for distribute.retry_for"
        raise RunError(f"The server at {endpoint} {cause}. Start it again, and then this command.")
    return read_versioned_json(folder.summary, run_folder.FORMAT_VERSION)


class _Site:
    def __init__(self, data: SiteData, endpoint: Endpoint, journal: Journal, folder: RunFolder) -> None:
        self._data, self._folder, self._name = data, folder, endpoint.own_name
        self.concluded = False
        name = self._name
        if not endpoint.kit and endpoint.settings.data_idx < 1:  # only its folder tells it from another
            name += f"-{zlib.crc32(bytes(folder.path.resolve())):08x}"
        sent = SentLog(folder.path, endpoint.settings.keep_sent)
        self.dialer = Dialer(endpoint, name, terms_of(data), message_limit(data), journal, sent, self._handle)

    def _handle(self, message: Message, record: bytes, secrets: bytes) -> Done:
        try:
            return handle(self._make_client, message, record, secrets)
        except (FedvulError, MemoryError):
            raise
        except Exception as error:  # nothing of it is sent, since it could quote the site's code
            log.debug("The failure in full:", exc_info=True)
            raise RunError(
                f"Cannot carry out the {type(message.payload).__name__} message of round {message.round} "
                f"({type(error).__name__}: {first_line(error)}). Nothing was sent."
            ) from error

    def _make_client(self, address: int, communicator: Communicator) -> Client:
        return self._data.client_with(self._data.data_of(self._data.shares[1], address), address, communicator, self)

    @on(Joining)
    def declare_synthetic(self, event: Joining) -> None:
        if self._data.samples.synthetic:
            event.facts["synthetic"] = True

    @on(UpdateReady)
    def report(self, event: UpdateReady) -> None:
        client = event.client
        log.info("round %d: trained on %s %s.", client.round, f"{len(client.data.train):,}", self._data.unit)

    @on(Outcome)
    def conclude(self, event: Received[Outcome, Client]) -> None:
        data, client, outcome = self._data, event.worker, event.payload
        best = own_model(client, outcome.best) if data.personal else outcome.best
        everyone = {"format": "", "train": outcome.train_samples, "synthetic": outcome.synthetic}
        with replacing(self._folder.model) as side:
            assessment = export_and_test(data, client, best, side, everyone)
        results = chosen_round(best, outcome.model_sha256) | {"site": self._name, "rounds": event.round}
        results |= {"test": assessment.figures(), "baselines": assessment.baselines(), **assessment.breakdowns()}
        results |= {"unseen": None, "clients": []}
        write_results(data, results, assessment.table(), self._folder)
        event.reply(Scored(self._test_counts(client, assessment)))
        self.concluded, self.dialer.retry_for = True, _SECONDS_TO_LINGER

    def _test_counts(self, client: Client, assessment: Assessment | CountedAssessment) -> Counts:
        data = self._data
        test = Examples(data.features, data.labels, data.shares[1].test)
        if not (len(test) and data.config["distribute.share_test_counts"]) or data.has_own_task(client.address):
            return {}
        counts = client.problem.tally(client.host.infer(test), test)
        if data.personal and isinstance(assessment, Assessment):  # the server does not know this site's threshold
            counts["confusion"] = confusion_matrix(test.labels, assessment.predictions, len(client.problem.classes))
        return counts
