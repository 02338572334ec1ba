"""In a deployment's refresh, each site sends its signatures and gets the union of all the sites' in return."""

import tempfile
from pathlib import Path

from fedvul.config.resolved import Config
from fedvul.core.errors import Refused
from fedvul.core.events import on
from fedvul.core.messages import SERVER, Lost, Message, Silence, Start
from fedvul.core.progress import log
from fedvul.handlers.protocol.delivery import ModelDelivery
from fedvul.handlers.protocol.messages import UNION_BYTES, Join, Scored, Signatures
from fedvul.results.run_folder import RunFolder
from fedvul.runtime.checkpoint import Checkpoint
from fedvul.runtime.deployment.grpc.communicator import GrpcCommunicator
from fedvul.runtime.deployment.grpc.journal import Journal
from fedvul.runtime.deployment.monitor import Monitor, monitored
from fedvul.runtime.deployment.rehearsal import rehearsed_sites, start_sites
from fedvul.runtime.deployment.server import listener_for, server_endpoint
from fedvul.runtime.deployment.server_status import ServerStatus
from fedvul.runtime.deployment.signature_files import SignatureFiles
from fedvul.runtime.deployment.site import SECONDS_TO_LINGER, dialer_for, site_endpoint, unfinished
from fedvul.runtime.deployment.site_status import SiteWatch
from fedvul.runtime.deployment.terms import REFRESH_TERMS, limit_for
from fedvul.runtime.jobs import Done
from fedvul.runtime.offers import Offers, packed
from fedvul.runtime.refresh import join_with, server_without_model, write_signatures
from fedvul.workers.server import Member, Server
from fedvul.workers.worker import Received


class _Attendance:
    """The server waits until each site has joined or has been waited for long enough, and there is a quorum."""

    def __init__(self) -> None:
        self._accounted: set[int] = set()

    @on(Join, order=-1)
    def admit(self, event: Received[Join, Server]) -> None:
        event.worker.members[event.sender] = Member(0, {}, {})
        self._accounted.add(event.sender)

    @on(Lost)
    def go_on_without(self, event: Received[Lost, Server]) -> None:
        self._accounted.add(event.payload.client)

    @on(Silence)
    def stop_waiting(self, event: Received[Silence, Server]) -> None:
        self._accounted.update(event.payload.clients)

    def is_complete(self, server: Server, known: SignatureFiles) -> bool:
        """A site that is away counts toward the quorum if an earlier refresh has left its signatures here."""
        heard = sum(site in known for site in server.roster)
        return self._accounted.issuperset(server.roster) and heard >= server.settings.quorum_of(len(server.roster))


@monitored
def serve(config: Config, folder: RunFolder, monitor: Monitor) -> None:
    monitor.identify("server", (endpoint := server_endpoint(config)).kit)
    with listener_for(config, endpoint, REFRESH_TERMS, limit_for(config), folder) as (listener, admission):
        link = GrpcCommunicator(listener, admission, Checkpoint(folder.checkpoint), config.distribute)
        monitor.describe = ServerStatus(link, admission, [], None).describe
        _exchange(config, link, admission.roster(), folder)


def rehearse(config: Config, folder: RunFolder) -> None:
    offers = Offers(config)
    sharing = [client for client in offers.clients if offers.of_client(client)]
    with (
        rehearsed_sites(config, folder, offers.clients, sharing) as (endpoint, sites),
        listener_for(config, endpoint, REFRESH_TERMS, limit_for(config), folder) as (listener, admission),
    ):
        link = GrpcCommunicator(listener, admission, Checkpoint(folder.checkpoint), config.distribute)
        start_sites(sites.values(), listener.port, link)
        _exchange(config, link, admission.roster(), folder)


def _exchange(config: Config, link: GrpcCommunicator, roster: dict[int, str], folder: RunFolder) -> None:
    attendance, delivery, files = _Attendance(), ModelDelivery({}), SignatureFiles(folder.fixes)
    server, method = server_without_model(config, link, [attendance, delivery], list(roster))
    server.names, method.received = roster, files
    link.run(server, until=lambda: attendance.is_complete(server, files))
    for site in sorted(set(server.roster) - server.members.keys()):
        left = "its earlier signatures" if site in files else "no signatures of it"
        log.warning("%s is away, so the union has %s.", server.name_of(site), left)
    delivery.begin(server, lambda site: method.union(server).message)
    link.run(server, until=lambda: not delivery.awaited)
    write_signatures(method.union(server).signatures, folder)


@monitored
def take_part(config: Config, folder: RunFolder, monitor: Monitor) -> None:
    """Keeps no journal from one start to the next, so that the same command sends the fixes as they now stand."""
    endpoint = site_endpoint(config)
    monitor.identify(endpoint.own_name, endpoint.kit)
    if not (own := packed({1: Offers(config).of_site()}).get(1)):
        log.warning("This site's fixes.share is none, so it sends no signature, and withdraws any that it sent before.")
        own = Signatures.of([])
    received = []

    def answer(message: Message, record: bytes, secrets: bytes) -> Done:
        match message.payload:
            case Start():
                reply: Join | Scored = join_with(own)
            case Signatures() as union if message.sender == SERVER:
                write_signatures(union.unpacked("the server", UNION_BYTES), folder, endpoint.own_name)
                received.append(True)
                reply, dialer.retry_for = Scored({}), SECONDS_TO_LINGER
            case other:
                raise Refused(f"a {type(other).__name__} has no place in a refresh")
        return Done([Message(message.receiver, SERVER, 0, 0.0, reply)], None)

    with tempfile.TemporaryDirectory() as temporary:
        dialer = dialer_for(endpoint, folder, REFRESH_TERMS, limit_for(config), Journal(Path(temporary)), answer)
        watch = SiteWatch(dialer, endpoint, folder)
        monitor.describe = watch.describe
        ended = dialer.run()
    if not received:
        raise unfinished(endpoint, dialer, ended)
    watch.afterwards = "its end"
