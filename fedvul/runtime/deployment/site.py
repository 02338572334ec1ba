"""A site is one client of a deployment. Its own config alone says what it reads and runs."""

import zlib
from collections.abc import Callable
from dataclasses import replace

from fedvul.config.resolved import Config
from fedvul.core.errors import FedvulError, RunError, first_line
from fedvul.core.events import on
from fedvul.core.messages import Communicator, Message
from fedvul.core.progress import log
from fedvul.core.storage import remove, replacing
from fedvul.handlers.personal.base import own_model
from fedvul.handlers.privacy.counts import SharedCounts
from fedvul.handlers.protocol.events import Joining, UpdateReady
from fedvul.handlers.protocol.messages import (
    UNION_BYTES,
    Outcome,
    OutcomeAskingForBands,
    OutcomeWithFixes,
    Scored,
    Train,
)
from fedvul.models.tasks.assessment import DetectorAssessment
from fedvul.models.tasks.problem import Counts
from fedvul.results.metrics.length_bands import BANDS, count_bands
from fedvul.results.run_folder import RunFolder
from fedvul.results.summary import Summary
from fedvul.runtime import machine
from fedvul.runtime.conclusion import export_and_test, write_results
from fedvul.runtime.deployment.comparison import PendingComparison, compare_models
from fedvul.runtime.deployment.contributions import joined_in, left_out_warning
from fedvul.runtime.deployment.facts import SiteFacts
from fedvul.runtime.deployment.grpc.dialer import Dialer
from fedvul.runtime.deployment.grpc.endpoint import Endpoint
from fedvul.runtime.deployment.grpc.journal import Journal, SentLog, StateLost
from fedvul.runtime.deployment.monitor import Monitor, monitored
from fedvul.runtime.deployment.site_state import give_up_state, open_journal, site_facts
from fedvul.runtime.deployment.site_status import SiteWatch
from fedvul.runtime.deployment.starting import StartReceiver
from fedvul.runtime.deployment.terms import commit_in, message_limit, terms_of
from fedvul.runtime.deployment.thin_validation import own_counts_warnings, validation_warnings, warn_in
from fedvul.runtime.display import announce_data, announce_model
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.export import add_signatures, chosen_round, outcome_facts
from fedvul.runtime.footprint import announce_footprint
from fedvul.runtime.identity import save_config
from fedvul.runtime.jobs import Done, handle
from fedvul.workers.client import Client
from fedvul.workers.worker import Received

#: Once a site has the model, it need not wait for a server that may have ended.
SECONDS_TO_LINGER = 20.0
#: A site that was stopped in its comparison looks for the server only briefly, in case that has more for it.
_SECONDS_TO_LOOK = 2.0


def site_endpoint(config: Config) -> Endpoint:
    endpoint = Endpoint.of(config.distribute)
    if endpoint.kit:
        endpoint.kit.refuse_if_invalid()
    return endpoint


def dialer_for(
    endpoint: Endpoint,
    folder: RunFolder,
    terms: dict[str, str],
    limit: int,
    journal: Journal,
    answer: Callable[[Message, bytes, bytes], Done],
) -> Dialer:
    name = endpoint.own_name
    if not endpoint.kit and endpoint.settings.data_idx < 1:  # only its folder tells it from another
        name += f"-{zlib.crc32(bytes(folder.path.resolve())):08x}"
    dialer = Dialer(endpoint, name, terms, limit, journal, SentLog(folder.path, endpoint.settings.keep_sent), answer)
    dialer.facts = site_facts(folder, endpoint.settings.rejoin).as_json()
    return dialer


def unfinished(endpoint: Endpoint, dialer: Dialer, ended: bool) -> RunError:
    if dialer.is_kept_waiting and not ended:
        return RunError(f"The server at {endpoint} kept this site waiting for distribute.retry_for: {dialer.trouble}.")
    cause = "ended the run without this site" if ended else "stayed out of reach for distribute.retry_for"
    return RunError(f"The server at {endpoint} {cause}. Start it again, and then this command.")


@monitored
def take_part(config: Config, folder: RunFolder, monitor: Monitor) -> None:
    endpoint = site_endpoint(config)
    monitor.identify(endpoint.own_name, endpoint.kit)
    if config.distribute.data_idx < 1:  # or the classes would come from this site's data, and leave in its hello
        config.make_problem().agreed_classes()
    announce_footprint(config)
    experiment = Experiment(config)
    federation = experiment.federation
    journal = open_journal(experiment, folder)
    save_config(federation.config, folder)
    announce_data(experiment)
    announce_model(federation)
    machine.keep_freed_memory()

    def play(journal: Journal) -> tuple[_Site, bool]:
        site = _Site(experiment, endpoint, journal, folder)
        monitor.describe = site.watch.describe
        with machine.torch_settings(federation.threads_alone), site.watch.reporting():
            return site, site.dialer.run()

    try:
        site, ended = play(journal)
    except StateLost as loss:
        if not config.distribute.rejoin or journal.has_answered:  # --rejoin is not said for losses that come later.
            raise
        give_up_state(folder, loss)
        site, ended = play(open_journal(experiment, folder))
    if not (site.concluded or (ended and folder.summary.exists())):
        raise unfinished(endpoint, site.dialer, ended)
    site.watch.afterwards = "its own comparison with training alone"
    if config.distribute.compare and folder.pending_comparison.exists():
        compare_models(experiment, folder)
    remove(folder.pending_comparison)


class _Site:
    def __init__(self, experiment: Experiment, endpoint: Endpoint, journal: Journal, folder: RunFolder) -> None:
        self._experiment, self._folder, self._name = experiment, folder, endpoint.own_name
        self._start = StartReceiver(experiment.federation, folder)
        self._counts = SharedCounts(endpoint.settings.val_counts, endpoint.settings.min_group)
        self.concluded = folder.pending_comparison.exists()
        federation = experiment.federation
        terms, limit = terms_of(federation), message_limit(federation)
        self.dialer = dialer_for(endpoint, folder, terms, limit, journal, self._handle)
        self.dialer.facts |= SiteFacts(commit=commit_in(federation.config)).as_json()
        self.watch = SiteWatch(self.dialer, endpoint, folder)
        if federation.learner.detects and not experiment.labels[experiment.shares[1].train].any():
            self.watch.remarks.append("This site has no vulnerable training rows.")
        if self.concluded:
            self.dialer.retry_for = _SECONDS_TO_LOOK

    def _handle(self, message: Message, record: bytes, secrets: bytes) -> Done:
        if isinstance(message.payload, Train):  # The run has been given more rounds.
            self.concluded, self.dialer.retry_for = False, self._experiment.config.distribute.retry_for
            remove(self._folder.pending_comparison)
        try:
            with self.watch.working_on(message, self._experiment.federation.host.meter):
                done = handle(self._make_client, message, record, secrets)
            self.watch.count_replies(done.replies)
            return done
        except (FedvulError, MemoryError):
            raise
        except Exception as error:  # nothing of it is sent, since it could quote the site's code
            log.debug("The failure in full:", exc_info=True)
            raise RunError(
                f"Cannot carry out the {type(message.payload).__name__} message of round {message.round} "
                f"({type(error).__name__}: {first_line(error)}). Nothing was sent."
            ) from error

    def _make_client(self, address: int, communicator: Communicator) -> Client:
        data = self._experiment.data_of(self._experiment.shares[1], address)
        federation = self._experiment.federation
        counts = SharedCounts("withhold", 1) if federation.has_own_task(address) else self._counts
        return federation.make_client(data, address, communicator, self, self._start, self.watch, counts)

    @on(Joining)
    def declare_synthetic(self, event: Joining) -> None:
        if self._experiment.samples.synthetic:
            event.facts["synthetic"] = True

    @on(Joining)
    def offer_bands(self, event: Joining) -> None:
        if self._shares_bands():
            event.facts[BANDS] = True

    def _shares_bands(self) -> bool:
        """Lengths are facts of the code itself, so a site that hides its updates keeps them unless it says not to."""
        federation, settings = self._experiment.federation, self._experiment.config.distribute
        if not (settings.share_test_counts and federation.learner.detects):
            return False
        if settings.share_length_counts is None:
            return settings.min_group == 1 and not any(method.is_defence for method in federation.methods)
        return settings.share_length_counts

    @on(UpdateReady)
    def report(self, event: UpdateReady) -> None:
        client, unit = event.client, self._experiment.federation.unit
        log.info("round %d: trained on %s %s.", client.round, f"{len(client.data.train):,}", unit)

    @on(Outcome)
    @on(OutcomeWithFixes)
    @on(OutcomeAskingForBands)
    def conclude(self, event: Received[Outcome, Client]) -> None:
        experiment, client, outcome = self._experiment, event.worker, event.payload
        federation = experiment.federation
        best = own_model(client, outcome.best) if federation.personal else outcome.best
        with replacing(self._folder.model) as side:
            assessment = export_and_test(experiment, client, best, side, trained_on=outcome_facts(outcome))
            packed = outcome.fixes if isinstance(outcome, OutcomeWithFixes | OutcomeAskingForBands) else None
            union = packed.unpacked("the server", UNION_BYTES) if packed else None
            fixes = add_signatures(side, union)
        own = Summary(site=self._name, rounds=event.round, unseen=None, clients=[])
        summary = Summary.of(chosen_round(best, outcome.model_sha256), assessment.overall(), own, fixes)
        if not federation.personal and joined_in(self._folder) >= best.round:
            warn_in(summary, [left_out_warning(["this site"], best.round)])
        elif len(client.data.val) and not federation.has_own_task(client.address):
            warn_in(summary, own_counts_warnings(federation, best, self._folder))
        warn_in(summary, validation_warnings(federation, best))
        write_results(experiment, self._folder, summary, assessment.table())
        if experiment.config.distribute.compare and federation.learner.detects and len(assessment.labels):
            PendingComparison(client=client.address).write(self._folder.pending_comparison)
        counts: Counts = {}
        shares = experiment.config.distribute.share_test_counts and not federation.has_own_task(client.address)
        if shares and len(assessment.labels):
            asked = isinstance(outcome, OutcomeAskingForBands) and self._shares_bands()
            if asked and isinstance(assessment, DetectorAssessment):
                counts[BANDS] = count_bands(assessment.rows, assessment.scores)
            # A task may tally the pooled vectors, which a detector's assessment does not keep.
            assessment = replace(assessment, output=client.host.infer(assessment.data))
            counts |= assessment.counts_at_own_threshold() if federation.personal else assessment.counts()
        event.reply(Scored(self._counts.coarse(client.problem, counts)))
        self.concluded, self.dialer.retry_for = True, SECONDS_TO_LINGER
