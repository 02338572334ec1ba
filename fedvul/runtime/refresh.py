"""A refresh is a run of no rounds. It builds no model, and only unites the signatures of the sites' fixes."""

from collections.abc import Sequence
from typing import Any

from fedvul.config.resolved import Config
from fedvul.core.messages import SERVER, Communicator, Message
from fedvul.core.progress import log
from fedvul.data.fixes import SIGNATURE_FILE
from fedvul.data.fixes.signature import Signature
from fedvul.data.fixes.signature_set import as_set
from fedvul.handlers.protocol.fixes import FACT, SharedFixes, sharing_among
from fedvul.handlers.protocol.messages import Join, Signatures
from fedvul.results.run_folder import RunFolder
from fedvul.results.summary import Summary
from fedvul.runtime.export import versions
from fedvul.runtime.jobs import Outbox
from fedvul.runtime.offers import Offers, packed
from fedvul.workers.server import Server, StagePlan


def simulate_refresh(config: Config, folder: RunFolder) -> None:
    """Simulates a refresh. No client has work to do, so none needs a process or an actor of its own."""
    if config.federate.mode == "ray":
        log.info("No client trains in a run of no rounds, so Ray is not started.")
    offers = Offers(config)
    server, method = server_without_model(config, Outbox(), [], offers.clients)
    for client, fixes in packed({client: offers.of_client(client) for client in server.roster}).items():
        server.receive(Message(client, SERVER, 0, 0.0, join_with(fixes)))
    write_signatures(method.union(server).signatures, folder)


def server_without_model(
    config: Config, communicator: Communicator, protocol: Sequence[Any], clients: Sequence[int]
) -> tuple[Server, SharedFixes]:
    method = sharing_among(config.make_methods())
    assert method  # `check` has seen to that.
    server = Server(
        communicator, protocol, [method], seed=config.seed, settings=config.federate, problem=config.make_problem(),
        clients=clients, stages=[StagePlan("", 0, {})], buffers={},
    )  # fmt: skip
    return server, method


def join_with(fixes: Signatures) -> Join:
    return Join(0, {}, {FACT: fixes})


def write_signatures(signatures: Sequence[Signature], folder: RunFolder, site: str | None = None) -> None:
    as_set(signatures).write(folder.model / SIGNATURE_FILE)
    Summary(rounds=0, signatures=len(signatures), site=site, versions=versions()).write(folder.summary)
