"""Under secure aggregation, the server runs rounds whose updates it cannot read."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch

from fedvul.core.codec import encode
from fedvul.core.errors import InputError, Refused, RunError
from fedvul.core.fields import server_state
from fedvul.core.progress import log
from fedvul.handlers.protocol import events
from fedvul.handlers.protocol.events import Task, TaskPrepared
from fedvul.handlers.protocol.messages import Train, Update
from fedvul.handlers.secure.fixed_point import VectorLayout
from fedvul.handlers.secure.messages import HIDDEN
from fedvul.handlers.secure.phases import Abandoned, Exchange, scheme_of
from fedvul.handlers.secure.summed_counts import SummedCountRounds
from fedvul.workers.server import Server

_MOST_ABANDONED = 3


@dataclass
class SecureRounds(SummedCountRounds):
    """Tasks wait until the parties have dealt their boxes, and only the sum of their updates is recovered.

    Each task is then added as if it had sent the mean, so whatever is linear in the updates comes out as in the clear.
    """

    abandoned_in_a_row: int = server_state(int)

    def _open_round(self, server: Server) -> None:
        scheme, count = scheme_of(server), server.settings.clients_a_round(len(server.roster))
        if count < (fewest := scheme.secure.min_clients):
            raise InputError(
                f"{scheme.label} hides an update among at least {fewest} (secure.min_clients), and a round has "
                f"{count}. Raise federate.client_num, or the clients that are sampled."
            )
        self._prepared: dict[int, tuple[TaskPrepared, Train]] = {}
        super()._open_round(server)
        layout = VectorLayout(self._prepared[0][0].expected, scheme.secure.fraction_bits)
        self._begin_sum(server, {slot: own.task.client for slot, (own, _) in self._prepared.items()}, layout)
        self._advance(server, self._set_up(server))

    def _send_task(self, server: Server, prepared: TaskPrepared, order: Train) -> None:
        self._prepared[order.slot] = prepared, order

    def _set_up(self, server: Server) -> Exchange[None]:
        if any(VectorLayout(own.expected, 0).places != self.layout.places for own, _ in self._prepared.values()):
            raise RunError(f"{self._scheme.label} adds updates up, so every task must send back the same tensors.")
        self._weights, self._shares = self._weigh(server)
        for slot in (yield from self._agree_on_keys()):
            prepared, order = self._prepared[slot]
            briefing = bytearray(encode(self._briefing(slot, self._shares[slot])))
            parts = order.parts | {HIDDEN: {"briefing": torch.frombuffer(briefing, dtype=torch.uint8)}}
            expected = {HIDDEN: {"vector": self._scheme.template(self.layout)}}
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
        total = yield from self._recover()
        shares = {part: sum(self._shares[slot][part] for slot in sorted(self.survivors)) for part in self._shares[0]}
        mean = self.layout.mean(total, shares)
        for slot, update in sorted(self.survivors.items()):
            contribution = events.Contribution(self._prepared[slot][0].task, mean, self._weights[slot], is_mean=True)
            self._sums.include(server, contribution, update)
        self.abandoned_in_a_row = 0
        self._record = self._sums.step(server)
        self._validate(server)

    def _require_enough(self, slots: Iterable[int]) -> None:
        slots, fewest = list(slots), self._scheme.secure.min_clients
        super()._require_enough(slots)
        for part in () if self._summing_counts else self._shares[0]:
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

    def _note_loss(self, server: Server, client: int, fault: str) -> None:
        if self._summing_counts or self.survivors:  # its update is in the sum, and stays there
            super()._note_loss(server, client, fault)
        else:
            self._sums.reject(server, client, fault, has_come=False)
