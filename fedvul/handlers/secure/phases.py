"""A hidden sum takes several phases, in each of which the server asks the parties and waits for their replies."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from secrets import token_hex
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fedvul.core.codec import payload_bytes
from fedvul.core.errors import Refused
from fedvul.core.events import on
from fedvul.handlers.protocol.messages import Declined
from fedvul.handlers.protocol.server_side import ServerRounds
from fedvul.handlers.secure.ciphers import agree, new_key
from fedvul.handlers.secure.fixed_point import VectorLayout
from fedvul.handlers.secure.messages import (
    Boxes,
    Briefing,
    Deal,
    HiddenCounts,
    Invite,
    PublicKeys,
    Reveal,
    Revealed,
    ValidateHidden,
)
from fedvul.workers.server import Server
from fedvul.workers.worker import Received, Worker

if TYPE_CHECKING:
    from fedvul.handlers.secure.base import SecureAggregation

T = TypeVar("T")


@dataclass(frozen=True)
class Query:
    """An exchange yields these requests, and gets back the valid replies by slot."""

    requests: list[Invite] | list[Deal] | list[Reveal] | list[ValidateHidden]
    reply: type[Any]
    is_valid: Callable[[Any], bool]


#: An exchange is a generator that runs the server's side of some phases, and pauses for the replies in each.
Exchange = Generator[Query, dict[int, Any], T]


class Abandoned(Exception):
    """A sum cannot be recovered, or must not be. The message is the reason, as a clause."""


@dataclass(eq=False)
class _Phase:
    exchange: Exchange[None]
    query: Query
    awaited: set[int]
    replies: dict[int, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class _PhaseDeadline:
    phase: _Phase


@dataclass
class PhasedRounds(ServerRounds):
    """One sum is under way at a time. Its parties are known by their slots."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._phase: _Phase | None = None
        self._parties: dict[int, int] = {}  # the client of each slot
        self._gone: set[int] = set()

    @on(PublicKeys)
    @on(Boxes)
    @on(HiddenCounts)
    @on(Revealed)
    def note_reply(self, event: Received[Any, Server]) -> None:
        server, reply = event.worker, event.payload
        if (phase := self._phase_awaiting(event)) and isinstance(reply, phase.query.reply):
            self._sums.totals["bytes_up"] += payload_bytes(reply)
            if phase.query.is_valid(reply):
                phase.replies[reply.slot] = reply
                self._stop_awaiting(server, [reply.slot])
            else:
                self._stop_awaiting(server, [reply.slot], "its part in a hidden sum is malformed")

    @on(Declined)
    def note_declined(self, event: Received[Declined, Server]) -> None:
        if self._phase_awaiting(event):
            self._stop_awaiting(event.worker, [event.payload.slot], event.payload.as_clause())
        else:
            super().note_declined(event)

    @on(_PhaseDeadline)
    def stop_waiting_for_replies(self, event: Received[_PhaseDeadline, Server]) -> None:
        if (phase := event.payload.phase) is self._phase:
            for client in sorted(self._clients_of(phase.awaited)):
                self._give_up(event.worker, client, "it missed federate.round_deadline in an exchange of keys")

    def _begin_sum(self, server: Server, parties: dict[int, int], layout: VectorLayout) -> None:
        self._scheme, self._parties, self._gone = scheme_of(server), parties, set()
        #: The scheme recovers the sum from these. The last three are by slot.
        self.attempt, self.layout = token_hex(16), layout
        self.total: Any = None
        self.roster: dict[int, PublicKeys] = {}
        self.boxes: dict[int, Boxes] = {}
        self.survivors: dict[int, Any] = {}

    def _agree_on_keys(self) -> Exchange[list[int]]:
        """Runs the first two phases, and returns the parties that are left."""
        scheme = self._scheme
        self.roster = yield Query([Invite(slot, self.attempt) for slot in self._parties], PublicKeys, _usable)
        self._require_enough(self.roster)
        boxes = yield from scheme.gather_boxes(self.attempt, self.roster)
        self._require_enough(members := sorted(self.roster.keys() - self._gone))
        self.boxes = {slot: own for slot, own in boxes.items() if slot in members or scheme.has_one_dealer}
        return members

    def _briefing(self, slot: int, shares: dict[str, float]) -> Briefing:
        own_boxes = {dealer: own.sealed[slot] for dealer, own in self.boxes.items()}
        return Briefing(self.attempt, self.roster, own_boxes, shares)

    def _recover(self) -> Exchange[np.ndarray]:
        self._require_enough(self.survivors)
        total = yield from self._scheme.recover_sum(self)
        if total[-1] != len(self.survivors):
            raise Abandoned("the sum is garbled, so some client has sent a false share or mask")
        self.total = None
        return total

    def _require_enough(self, slots: Iterable[int]) -> None:
        if (left := len(list(slots))) < (needed := self._scheme.fewest(len(self.roster))):
            raise Abandoned(f"{left} of {len(self._parties)} tasks are left, and {needed} are needed")

    def _abandon(self, server: Server, reason: str) -> None:
        raise NotImplementedError

    def _note_loss(self, server: Server, client: int, fault: str) -> None:
        """Reports a party that is out of the sum, or out of revealing it."""
        raise NotImplementedError

    def _advance(self, server: Server, exchange: Exchange[None], replies: dict[int, Any] | None = None) -> None:
        """Runs the exchange up to its next `Query`, and sends that to the parties that are still there."""
        self._phase = None
        try:
            query = next(exchange) if replies is None else exchange.send(dict(sorted(replies.items())))
        except StopIteration:
            return
        except Abandoned as reason:
            self._abandon(server, str(reason))
            return
        if not (requests := [request for request in query.requests if request.slot not in self._gone]):
            self._advance(server, exchange, {})
            return
        self._phase = _Phase(exchange, query, {request.slot for request in requests})
        for request in requests:
            self._sums.totals["bytes_down"] += payload_bytes(request)
            server.send(self._parties[request.slot], request)
        self._set_deadline(server, _PhaseDeadline(self._phase))

    def _phase_awaiting(self, event: Received[Any, Server]) -> _Phase | None:
        self._membership.mark(event.worker, event.sender, present=True)
        phase, slot = self._phase, event.payload.slot
        in_turn = phase and event.round == event.worker.round and slot in phase.awaited
        return phase if in_turn and self._parties[slot] == event.sender else None

    def _stop_awaiting(self, server: Server, slots: list[int], fault: str = "") -> None:
        """Stops waiting for these slots in this phase. With a `fault`, they are out of the sum."""
        phase = self._phase
        assert phase is not None
        phase.awaited.difference_update(slots)
        if fault:
            self._gone.update(slots)
            self._note_loss(server, self._parties[slots[0]], fault)
        if not phase.awaited:
            self._advance(server, phase.exchange, phase.replies)

    def _awaited_clients(self) -> set[int]:
        return super()._awaited_clients() | self._clients_of(self._phase.awaited if self._phase else ())

    def _give_up(self, server: Server, client: int, reason: str) -> None:
        slots = [slot for slot, own in self._parties.items() if own == client]
        self._gone.update(slots)
        if self._phase and self._phase.awaited.intersection(slots):
            self._membership.mark(server, client, present=False)
            self._stop_awaiting(server, slots, reason)
        else:
            super()._give_up(server, client, reason)

    def _clients_of(self, slots: Iterable[int]) -> set[int]:
        return {self._parties[slot] for slot in slots}


def scheme_of(worker: Worker) -> "SecureAggregation":
    return next(method for method in worker.methods if method.server_rounds)


def _usable(keys: PublicKeys) -> bool:
    try:
        return all(agree(new_key(), key, "trial") for key in (keys.for_boxes, keys.for_masks))
    except Refused:
        return False
