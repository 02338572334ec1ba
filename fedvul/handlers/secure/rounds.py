"""Under secure aggregation, the server runs rounds whose updates it cannot read."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field, replace
from secrets import token_hex
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from fedvul.core.codec import encode, payload_bytes
from fedvul.core.errors import InputError, Refused, RunError
from fedvul.core.events import on
from fedvul.core.fields import server_state
from fedvul.core.progress import log
from fedvul.handlers.protocol import events
from fedvul.handlers.protocol.events import Task, TaskPrepared
from fedvul.handlers.protocol.messages import Declined, Train, Update
from fedvul.handlers.protocol.server_side import ServerRounds
from fedvul.handlers.secure.ciphers import agree, new_key
from fedvul.handlers.secure.fixed_point import VectorLayout
from fedvul.handlers.secure.messages import HIDDEN, Boxes, Briefing, Deal, Invite, PublicKeys, Reveal, Revealed
from fedvul.workers.server import Server
from fedvul.workers.worker import Received

if TYPE_CHECKING:
    from fedvul.handlers.secure.base import SecureAggregation

_MOST_ABANDONED = 3
T = TypeVar("T")


@dataclass(frozen=True)
class Query:
    """An exchange yields these requests, and gets back the valid replies by slot."""

    requests: list[Invite] | list[Deal] | list[Reveal]
    reply: type[Any]
    is_valid: Callable[[Any], bool]


#: An exchange is a generator that runs the server's side of some phases, and pauses for the replies in each.
Exchange = Generator[Query, dict[int, Any], T]


class Abandoned(Exception):
    """The round's sum cannot be recovered, or must not be. The message is the reason, as a clause."""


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
class SecureRounds(ServerRounds):
    """Tasks wait until the parties have dealt their boxes, and only the sum of their updates is recovered.

    Each task is then added as if it had sent the mean, so whatever is linear in the updates comes out as in the clear.
    """

    abandoned_in_a_row: int = server_state(int)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._phase: _Phase | None = None
        self._prepared: dict[int, tuple[TaskPrepared, Train]] = {}
        self._gone: set[int] = set()

    @on(PublicKeys)
    @on(Boxes)
    @on(Revealed)
    def note_reply(self, event: Received[Any, Server]) -> None:
        server, reply = event.worker, event.payload
        if (phase := self._phase_awaiting(event)) and isinstance(reply, phase.query.reply):
            self._sums.totals["bytes_up"] += payload_bytes(reply)
            if phase.query.is_valid(reply):
                phase.replies[reply.slot] = reply
                self._stop_awaiting(server, [reply.slot])
            else:
                self._stop_awaiting(server, [reply.slot], "its part in hiding the updates is malformed")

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

    def _open_round(self, server: Server) -> None:
        self._scheme: SecureAggregation = next(method for method in server.methods if method.server_rounds)
        fewest, count = self._scheme.secure.min_clients, server.settings.clients_a_round(len(server.roster))
        if count < fewest:
            raise InputError(
                f"{self._scheme.label} hides an update among at least {fewest} (secure.min_clients), and a round has "
                f"{count}. Raise federate.client_num, or the clients that are sampled."
            )
        self.attempt, self._prepared, self._gone = token_hex(16), {}, set()
        #: The scheme recovers the sum from these. All but the first are by slot.
        self.total: Any = None
        self.roster: dict[int, PublicKeys] = {}
        self.boxes: dict[int, Boxes] = {}
        self.survivors: dict[int, Update] = {}
        super()._open_round(server)
        self._advance(server, self._set_up(server))

    def _send_task(self, server: Server, prepared: TaskPrepared, order: Train) -> None:
        self._prepared[order.slot] = prepared, order

    def _set_up(self, server: Server) -> Exchange[None]:
        scheme, template = self._scheme, self._prepared[0][0].expected
        self.layout = VectorLayout(template, scheme.secure.fraction_bits)
        if any(VectorLayout(own.expected, 0).places != self.layout.places for own, _ in self._prepared.values()):
            raise RunError(f"{scheme.label} adds updates up, so every task must send back the same tensors.")
        self._weights, self._shares = self._weigh(server)
        self.roster = yield Query([Invite(slot, self.attempt) for slot in self._prepared], PublicKeys, _usable)
        self._require_enough(self.roster)
        boxes = yield from scheme.gather_boxes(self.attempt, self.roster)
        self._require_enough(members := sorted(self.roster.keys() - self._gone))
        self.boxes = {slot: own for slot, own in boxes.items() if slot in members or scheme.has_one_dealer}
        for slot in members:
            prepared, order = self._prepared[slot]
            own_boxes = {dealer: own.sealed[slot] for dealer, own in self.boxes.items()}
            briefing = bytearray(encode(Briefing(self.attempt, self.roster, own_boxes, self._shares[slot])))
            parts = order.parts | {HIDDEN: {"briefing": torch.frombuffer(briefing, dtype=torch.uint8)}}
            expected = {HIDDEN: {"vector": scheme.template(self.layout)}}
            super()._send_task(server, replace(prepared, expected=expected), replace(order, parts=parts))

    def _weigh(self, server: Server) -> tuple[dict[int, float], dict[int, dict[str, float]]]:
        """Returns each task's weight, and its share in the mean of each part."""
        weights, by_part = {}, {}
        for slot, (own, _) in self._prepared.items():
            weights[slot] = server.ask(events.Weigh(server, own.task, server.members[own.task.client].samples))
            by_part[slot] = {part: own.weights.get(part, weights[slot]) for part in own.expected}
        totals = {part: sum(own[part] for own in by_part.values()) or 1 for part in by_part[0]}
        return weights, {slot: {part: own[part] / totals[part] for part in own} for slot, own in by_part.items()}

    def _end_task(self, server: Server, task: Task, update: Update | None) -> None:
        try:
            if update:
                self.total = self._scheme.add(self.total, update.parts[HIDDEN]["vector"])
                self.survivors[task.slot] = replace(update, parts={})
        except Refused as fault:
            self._sums.reject(server, task.client, fault)
        if not self._open:
            self._advance(server, self._sum_up(server))

    def _sum_up(self, server: Server) -> Exchange[None]:
        self._require_quorum(server, len(self.survivors))
        self._require_enough(self.survivors)
        total = yield from self._scheme.recover_sum(self)
        if total[-1] != len(self.survivors):
            raise Abandoned("the sum is garbled, so some client has sent a false share or mask")
        shares = {part: sum(self._shares[slot][part] for slot in sorted(self.survivors)) for part in self._shares[0]}
        mean = self.layout.mean(total, shares)
        for slot, update in sorted(self.survivors.items()):
            contribution = events.Contribution(self._prepared[slot][0].task, mean, self._weights[slot], is_mean=True)
            self._sums.include(server, contribution, update)
        self.abandoned_in_a_row, self.total = 0, None
        self._record = self._sums.step(server)
        self._validate(server)

    def _require_enough(self, slots: Iterable[int]) -> None:
        slots, fewest = list(slots), self._scheme.secure.min_clients
        if len(slots) < (needed := self._scheme.fewest(len(self.roster))):
            raise Abandoned(f"{len(slots)} of {len(self._prepared)} tasks are left, and {needed} are needed")
        for part in self._shares[0]:
            if 0 < (count := len(self._clients_of(slot for slot in slots if self._shares[slot][part]))) < fewest:
                raise Abandoned(f"the sum of {part} would hold {count} clients', and secure.min_clients is {fewest}")

    def _abandon(self, server: Server, reason: str) -> None:
        self.abandoned_in_a_row += 1
        if self.abandoned_in_a_row >= min(_MOST_ABANDONED, server.settings.total_round_num):
            causes = "".join(f"; {rejection}" for rejection in self._sums.rejections[-5:])
            raise RunError(
                f"{self._scheme.label} has abandoned each of the last {self.abandoned_in_a_row} rounds: "
                f"{reason}{causes}."
            )
        log.warning("Abandoning round %d: %s. The model stays as it was.", server.round, reason)
        self._record = self._sums.skip_step(server) | {"abandoned": reason}
        self._validate(server)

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
            server.send(self._client_of(request.slot), request)
        self._set_deadline(server, _PhaseDeadline(self._phase))

    def _phase_awaiting(self, event: Received[Any, Server]) -> _Phase | None:
        self._membership.mark(event.worker, event.sender, present=True)
        phase, slot = self._phase, event.payload.slot
        in_turn = phase and event.round == event.worker.round and slot in phase.awaited
        return phase if in_turn and self._client_of(slot) == event.sender else None

    def _stop_awaiting(self, server: Server, slots: list[int], fault: str = "") -> None:
        """Stops waiting for these slots in this phase. With a `fault`, they are out of the round."""
        phase = self._phase
        assert phase is not None
        phase.awaited.difference_update(slots)
        if fault:
            self._gone.update(slots)
            if self.survivors:  # its update is in the sum, and stays there
                log.warning("Revealing the sum without %s: %s.", server.name_of(self._client_of(slots[0])), fault)
            else:
                self._sums.reject(server, self._client_of(slots[0]), fault)
        if not phase.awaited:
            self._advance(server, phase.exchange, phase.replies)

    def _awaited_clients(self) -> set[int]:
        return super()._awaited_clients() | self._clients_of(self._phase.awaited if self._phase else ())

    def _give_up(self, server: Server, client: int, reason: str) -> None:
        slots = [slot for slot in self._prepared if self._client_of(slot) == client]
        self._gone.update(slots)
        if self._phase and self._phase.awaited.intersection(slots):
            self._membership.mark(server, client, present=False)
            self._stop_awaiting(server, slots, reason)
        else:
            super()._give_up(server, client, reason)

    def _client_of(self, slot: int) -> int:
        return self._prepared[slot][0].task.client

    def _clients_of(self, slots: Iterable[int]) -> set[int]:
        return set(map(self._client_of, slots))


def _usable(keys: PublicKeys) -> bool:
    try:
        return all(agree(new_key(), key, "trial") for key in (keys.for_boxes, keys.for_masks))
    except Refused:
        return False
