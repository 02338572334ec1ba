"""The server of a deployment has no data. All that it knows of results are the sites' counts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce

import torch

import fedvul
from fedvul.config.resolved import Config
from fedvul.config.sections import DistributeSettings
from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.core.storage import replacing
from fedvul.handlers.protocol.delivery import ModelDelivery
from fedvul.handlers.protocol.fixes import sharing_among, signatures_at
from fedvul.handlers.protocol.messages import Outcome, OutcomeAskingForBands, OutcomeWithFixes
from fedvul.handlers.protocol.selection import BestRound
from fedvul.models.tasks.problem import add_counts
from fedvul.results.against_length import LENGTH_METRICS
from fedvul.results.metrics.fairness import fairness
from fedvul.results.metrics.length_bands import BANDS, Banded
from fedvul.results.run_folder import RunFolder
from fedvul.results.status.reading import rounds_trained
from fedvul.results.summary import ClientResults, Summary, TestResults
from fedvul.runtime import machine
from fedvul.runtime.checkpoint import Checkpoint
from fedvul.runtime.deployment.contributions import SizeLog, contributors, left_out_warning
from fedvul.runtime.deployment.facts import PROGRESS, ServerFacts
from fedvul.runtime.deployment.gate import Gate
from fedvul.runtime.deployment.grpc.admission import Admission
from fedvul.runtime.deployment.grpc.communicator import GrpcCommunicator
from fedvul.runtime.deployment.grpc.endpoint import Endpoint
from fedvul.runtime.deployment.grpc.listener import Listener
from fedvul.runtime.deployment.handover import Handover
from fedvul.runtime.deployment.memory import IdleMemory, set_network_aside
from fedvul.runtime.deployment.monitor import Monitor, monitored, refreshing_report
from fedvul.runtime.deployment.server_folders import remember_folder, unfinished_elsewhere
from fedvul.runtime.deployment.server_status import ServerStatus
from fedvul.runtime.deployment.signature_files import SignatureFiles
from fedvul.runtime.deployment.starting import StartSender
from fedvul.runtime.deployment.terms import commit_in, message_limit, terms_of
from fedvul.runtime.deployment.thin_validation import hidden_counts_warnings, validation_warnings, warn_in
from fedvul.runtime.display import announce_model
from fedvul.runtime.export import Export, add_signatures, chosen_round, costs_of, outcome_facts, write_summary
from fedvul.runtime.federation import Federation
from fedvul.runtime.training import Training
from fedvul.workers.server import Server

_MOST_SITES = 10_000


def server_endpoint(config: Config) -> Endpoint:
    endpoint = Endpoint.of(config.distribute)
    if endpoint.kit:
        endpoint.kit.refuse_if_invalid()
    refuse_unfit_server(config, endpoint)
    return endpoint


def refuse_unfit_server(config: Config, endpoint: Endpoint) -> None:
    if not (endpoint.kit.roster() if endpoint.kit else config.federate.client_num):
        raise InputError("The server has no sites to wait for. Give a --kit that lists some, or federate.client_num.")
    if not endpoint.kit and config.federate.client_num > _MOST_SITES:
        raise InputError(f"A server takes up to {_MOST_SITES:,} sites. Lower federate.client_num.")
    if config.federate.unseen_clients_rate:
        raise InputError("federate.unseen_clients_rate is for simulations. Leave it at 0.")


@monitored
def serve(config: Config, folder: RunFolder, monitor: Monitor) -> None:
    endpoint = server_endpoint(config)
    monitor.identify("server", endpoint.kit)
    if warning := unfinished_elsewhere(folder, endpoint.kit):
        log.warning("%s", warning)
    federation = Federation(config, config.make_problem().agreed_classes(), torch.device("cpu"))
    set_network_aside(federation, folder.path)
    training = Training(federation, folder, {}, {})
    announce_model(federation)
    with (
        machine.torch_settings(federation.threads_alone),
        listening(federation, training, endpoint, folder, monitor) as deployment,
        refreshing_report(folder, monitor) as refresh_report,
    ):
        if config.report.html:
            deployment.status.on_round = refresh_report
        server, outcome = deployment.run()
    _conclude(federation, server, outcome, deployment, folder)


class Deployment:
    def __init__(
        self, training: Training, listener: Listener, admission: Admission, settings: DistributeSettings
    ) -> None:
        self.port, self.handover, self.roll = listener.port, Handover(training.folder.checkpoint), admission.roll
        self.communicator = GrpcCommunicator(listener, admission, training.checkpoint, settings)
        self.status = ServerStatus(self.communicator, admission, training.folder.history_so_far(), training.rounds)
        self._training, self._admission = training, admission

    def run(self) -> tuple[Server, Outcome]:
        """Plays every round, and then hands the chosen model over to the sites."""
        link, rounds, roster = self.communicator, self._training.rounds, self._admission.roster()
        delivery, own = ModelDelivery(self.handover), (StartSender(self._training.federation), SizeLog(), self.status)
        memory = IdleMemory(rounds, self._training.folder.path)
        with self._training.server(link, list(roster), [link, delivery, memory, *own], None) as server:
            server.names = roster
            rounds.finished = bool(self.handover.trainers()) and rounds.is_over(server)
            link.presence.done.update(self.handover if rounds.finished else ())
            link.run(server, until=lambda: rounds.finished)
        memory.set_models_aside(server)  # A run that resumes after its last round has just read them.
        if not self.handover.trainers():
            members = server.members.items()
            self.handover.begin({site: (own.samples, own.facts.get("synthetic") is True) for site, own in members})
        sizes = _contributors(self._training.federation, rounds.best, self.handover, self._training.folder)
        synthetic = any(synthetic for _, synthetic in self.handover.trainers().values())
        outcome = Outcome(rounds.best, server.model_sha256(server.model), sum(sizes.values()), synthetic)
        delivery.begin(server, _outcome_for(server, outcome))
        link.run(server, until=lambda: not delivery.awaited)
        return server, outcome


def _contributors(federation: Federation, best: BestRound, handover: Handover, folder: RunFolder) -> dict[int, int]:
    """Under a personal method each site chooses its own round, so every round may count."""
    history, sizes = folder.history(), {site: samples for site, (samples, _) in handover.trainers().items()}
    return contributors(history, len(history) if federation.personal else best.round, sizes)


def _outcome_for(server: Server, outcome: Outcome) -> Callable[[int], Outcome]:
    """Returns what to send each site. Those that share fixes get the union of all that have come by then."""
    sharing = sharing_among(server.methods)

    def outcome_for(site: int) -> Outcome:
        fixes = sharing.union(server).message if sharing and site in sharing.received else None
        if server.members[site].facts.get(BANDS) is True:
            return OutcomeAskingForBands(**vars(outcome), fixes=fixes)
        return OutcomeWithFixes(**vars(outcome), fixes=fixes) if fixes else outcome

    return outcome_for


@contextmanager
def listening(
    federation: Federation, training: Training, endpoint: Endpoint, folder: RunFolder, monitor: Monitor
) -> Iterator[Deployment]:
    config, terms, limit = federation.config, terms_of(federation), message_limit(federation)
    if sharing := sharing_among(federation.methods):
        sharing.received = SignatureFiles(folder.fixes)
    with listener_for(config, endpoint, terms, limit, folder) as (listener, admission):
        deployment = Deployment(training, listener, admission, endpoint.settings)
        monitor.describe = deployment.status.describe
        yield deployment


@contextmanager
def listener_for(
    config: Config, endpoint: Endpoint, terms: dict[str, str], limit: int, folder: RunFolder
) -> Iterator[tuple[Listener, Admission]]:
    admission = Admission(endpoint.kit, config.federate.client_num, terms, folder.deployment)
    ends = endpoint.kit.ends() if endpoint.kit else None
    rounds, commit = config.federate.total_round_num, commit_in(config)
    facts = ServerFacts(release=fedvul.__version__, rounds=rounds, certificate_ends=ends, commit=commit)
    admission.features, admission.facts = [PROGRESS], facts.as_json()
    resumed_from = Checkpoint(folder.checkpoint).round
    admission.guards.append(Gate(admission.roll, endpoint.settings.heartbeat, admission.session, resumed_from))
    trained = rounds_trained(folder.history_so_far())
    for number, name in admission.roster().items():  # An earlier release kept no roll.
        if trained[number] and admission.roll.state_of(name) is None:
            admission.roll.keep_state(name, "")
    if config.distribute.role:
        remember_folder(admission.run, folder.path, endpoint.kit)
    listener, finished = Listener(endpoint, admission, limit, folder.path), False
    try:
        kind = "mutual TLS" if endpoint.kit else "plaintext"
        log.info(
            "Listening on %s, port %d, with %s, for %d sites.",
            endpoint.host,
            listener.port,
            kind,
            len(admission.roster()),
        )
        yield listener, admission
        finished = True
    finally:
        listener.close(finished)


def _conclude(
    federation: Federation, server: Server, outcome: Outcome, deployment: Deployment, folder: RunFolder
) -> None:
    problem, best, handover = federation.problem, outcome.best, deployment.handover
    threshold = None if federation.personal else best.threshold  # Under a personal method each site used its own.
    counts, trainers = reduce(add_counts, handover.values(), problem.blank_tally()), handover.trainers()
    test = problem.counted_figures(counts, threshold)
    baselines = {title: {name: row[name] for name in test} for title, row in problem.counted_baselines(counts).items()}
    results = TestResults(test=test, baselines=baselines, per_cwe={}, pairs=None, unseen=None)
    results.clients = sites = [
        ClientResults(
            client=site,
            name=server.name_of(site),
            unseen=False,
            train_samples=trainers.get(site, (0,))[0],
            test_samples=problem.examples_in(own),
            test=problem.counted_figures(own, threshold),
        )
        for site, own in handover.items()
        if own
    ]
    _add_length(results, handover)
    results.fairness = fairness([site.test for site in sites], [site.test_samples for site in sites])
    summary = Summary.of(chosen_round(best, outcome.model_sha256), results, costs_of(folder.history()))
    summary.data, summary.data_sha256 = outcome_facts(outcome), None
    summary.data.test = problem.examples_in(counts)
    summary.attendance = deployment.roll.summary(server.names, folder.history())
    for setback in (text for site in summary.attendance for text in site.setbacks()):
        log.warning("During the run, %s", setback)
    if left_out := sorted(trainers.keys() - _contributors(federation, best, handover, folder).keys()):
        warn_in(summary, [left_out_warning(list(map(server.name_of, left_out)), best.round)])
    warn_in(summary, validation_warnings(federation, best, server))
    warn_in(summary, hidden_counts_warnings(folder.history(), server.name_of))
    if federation.personal:  # Nobody has validated the server's model, so it serves only to start another run from.
        summary.threshold, summary.val, summary.own_models = None, None, "pooled"
        with replacing(folder.shared_model) as side:
            export = Export(federation, server, BestRound(best.round, model=best.model), side)
            export.describe(summary.data, TestResults())
    else:
        with replacing(folder.model) as side:
            Export(federation, server, best, side).describe(summary.data, results)
            summary = Summary.of(summary, add_signatures(side, signatures_at(server)))
    write_summary(federation, folder, summary)


def _add_length(results: TestResults, handover: Handover) -> None:
    """Sets the model beside length, on the test rows of the sites that sent counts by bands."""
    each = {site: Banded.of(own[BANDS], own["scores"]) for site, own in handover.items() if BANDS in own}
    if "always_safe" in results.baselines:
        for figures in (results.test, *(site.test for site in results.clients)):
            figures |= dict.fromkeys(LENGTH_METRICS)
    if not each:
        return
    for site in results.clients:
        if own := each.get(site.client):
            site.test, site.length = site.test | own.figures(), own.length_figures()
    whole = Banded.joined(list(each.values()))
    results.test |= whole.figures()
    results.baselines["length"], results.against_length = whole.length_figures(), whole.verdict()
    if len(each) < len(results.clients):  # The model's own `roc_auc` covers more rows.
        results.baselines["length"]["roc_auc"] = None
