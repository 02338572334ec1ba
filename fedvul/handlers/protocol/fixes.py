"""Sites share the signatures of their fixes when they join, and the server unites them."""

from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fedvul.core.events import on
from fedvul.core.fields import option, scratch
from fedvul.core.progress import log
from fedvul.data.fixes.checks import fault_of
from fedvul.data.fixes.packing import anonymous
from fedvul.data.fixes.pairs import FixPair
from fedvul.data.fixes.signature import Signature, signatures_of
from fedvul.data.fixes.union import union_of
from fedvul.data.fixes.withholding import start_of, withheld_among
from fedvul.handlers.method import Method, Needs, register_method
from fedvul.handlers.protocol.events import Joining
from fedvul.handlers.protocol.messages import Join, Signatures
from fedvul.workers.server import Server
from fedvul.workers.worker import Received

#: A site's signatures are among the facts of its `Join`, under this name.
FACT = "fixes"


class Offer(NamedTuple):
    """An offer says which of a site's pairs leave it, each as a signature, and why each of the others stays."""

    shared: dict[FixPair, Signature]
    kept: dict[FixPair, str]


class United(NamedTuple):
    signatures: list[Signature]
    message: Signatures


@register_method("fixes")
@dataclass
class SharedFixes(Method):
    """Unites the signatures of the sites' fixes, which the exported model then carries. Joins by fixes.share."""

    share: Literal["none", "public", "all"] = option(
        "none", "Whose signatures leave a site: no fix's, those of fixes with a public id, or all.", per_client=True
    )
    withhold: tuple[str, ...] = option((), "The ids, commits or functions of fixes that stay.", per_client=True)
    withhold_from: str = option(
        "", "A date, such as 2025-01-31. Fixes from that day on stay, and so do undated ones.", per_client=True
    )
    root: str = option("", "A table of the fix pairs to share; empty is those of data.root.", per_client=True)
    #: Sites join again whenever the server starts, so this needs no checkpoint. A deployment keeps it in files.
    received: MutableMapping[int, list[Signature]] = scratch(dict)
    _unions: dict[tuple[int, ...], United] = scratch(dict)  # by their sites, until one joins

    is_companion = True
    switches = {"fixes.share": lambda share: share != "none"}
    needs = {Needs.SIDE_PARTS, Needs.PLAIN_HASHES}

    def __post_init__(self) -> None:
        if self.withhold_from:
            start_of(self.withhold_from)

    def withheld(self, pairs: Sequence[FixPair]) -> dict[FixPair, str]:
        """Returns the pairs of a table that these settings keep at the site, each with the reason."""
        return withheld_among(pairs, self.withhold, self.withhold_from, only_public=self.share != "all")

    def offer(self, pairs: Sequence[FixPair], withheld: dict[FixPair, str]) -> Offer:
        """Makes signatures from the shared pairs alone, since a signature has hashes of its function's later fixes."""
        offer = Offer({}, {pair: withheld[pair] for pair in pairs if pair in withheld})
        shared = [pair for pair in pairs if pair not in withheld]
        for pair, signature in zip(shared, signatures_of(shared), strict=True):
            if signature and not (fault := fault_of(signature)):
                offer.shared[pair] = anonymous(signature)
            else:
                offer.kept[pair] = f"its signature would be refused: {fault}" if signature else "gives no signature"
        return offer

    @on(Joining)
    def send(self, event: Joining) -> None:
        if event.client.data.fixes:
            event.facts[FACT] = event.client.data.fixes

    @on(Join, order=-1)
    def receive(self, event: Received[Join, Server]) -> None:
        """A site that joins again replaces its signatures, or withdraws them if it now shares none."""
        site, offered = event.worker.name_of(event.sender), event.payload.facts.get(FACT)
        self._unions = {}
        if isinstance(offered, Signatures):
            self.received[event.sender] = offered.unpacked(site)
            return
        self.received.pop(event.sender, None)
        if offered is not None:
            log.warning("Refused all the signatures of %s: they are malformed (%s).", site, type(offered).__name__)

    def union(self, server: Server) -> United:
        """Deletes the signatures of sites that have been revoked, which are those that are not on the roster."""
        for revoked in set(self.received).difference(server.roster):
            del self.received[revoked]
        if (sites := tuple(site for site in server.roster if site in self.received)) not in self._unions:
            signatures = union_of({server.name_of(site): self.received[site] for site in sites})
            self._unions[sites] = United(signatures, Signatures.of(signatures))
        return self._unions[sites]


def sharing_among(methods: Sequence[Method]) -> SharedFixes | None:
    return next((method for method in methods if isinstance(method, SharedFixes)), None)


def signatures_at(server: Server) -> list[Signature] | None:
    """Returns the union of the sites' signatures, or None if the run shares none."""
    return sharing.union(server).signatures if (sharing := sharing_among(server.methods)) else None
