"""A server's status is put together from what its rounds, its sites and its admission know."""

import time
from collections.abc import Callable
from typing import Any

from fedvul.core.events import on
from fedvul.handlers.protocol.events import RoundFinished, RoundStarted
from fedvul.handlers.protocol.server_side import ServerRounds
from fedvul.results.status.reading import quality_in, rounds_trained, seconds_left
from fedvul.results.status.stored import SiteState, SiteStatus, Status
from fedvul.results.status.wording import span
from fedvul.results.wording import listed
from fedvul.runtime.deployment.grpc.admission import Admission
from fedvul.runtime.deployment.grpc.communicator import GrpcCommunicator
from fedvul.runtime.deployment.grpc.session import SiteSession
from fedvul.runtime.deployment.kits.validity import expiry_warning
from fedvul.runtime.deployment.stalls import with_transfer
from fedvul.runtime.deployment.thin_validation import UNSUMMED, hidden_counts_warnings
from fedvul.workers.server import Server

_MOST_NAMES = 10
_MISSING = ("absent", "away", "dropped")
#: A refusal is shown for so long if the site itself is connected, and otherwise until it is.
_SECONDS_SHOWN = 3600.0


class ServerStatus:
    def __init__(
        self, link: GrpcCommunicator, admission: Admission, history: list[dict[str, Any]], rounds: ServerRounds | None
    ) -> None:
        self._link, self._admission, self._rounds, self._done = link, admission, rounds, len(history)
        self._trained = rounds_trained(history)
        self._quality = {key: value for line in history for key, value in quality_in(line).items()}
        self._durations = [line["train_seconds"] for line in history if "train_seconds" in line]
        self._unsummed = [_unsummed_in(line) for line in history if UNSUMMED in line]
        self._began: float | None = None
        self._is_timed = False
        #: This is called after each round.
        self.on_round: Callable[[], None] = lambda: None

    @on(RoundStarted)
    def start_clock(self, event: RoundStarted) -> None:
        self._began = self._began or time.monotonic()

    @on(RoundFinished, order=1)  # once the round is saved
    def count(self, event: RoundFinished) -> None:
        """The history has only the time of training, so its durations serve until a whole round has been timed."""
        now, earlier = time.monotonic(), self._durations[-99:] if self._is_timed else []
        self._durations, self._began, self._is_timed = [*earlier, now - (self._began or now)], now, True
        self._trained.update(set(event.record.get("clients", ())))
        self._quality, self._done = self._quality | quality_in(event.record), event.server.round
        if UNSUMMED in event.record:
            self._unsummed.append(_unsummed_in(event.record))
        self.on_round()

    def describe(self, status: Status) -> None:
        if not (server := self._link.server):
            return
        status.round, status.quality = server.round, self._quality
        status.best_round = (self._rounds and self._rounds.best.round) or None
        status.state = "running" if self._began else "waiting"
        if self._began and (left := seconds_left(self._durations, (status.total_rounds or 0) - self._done)):
            status.seconds_left = left - min(time.monotonic() - self._began, seconds_left(self._durations, 1) or 0)
        sessions, ends = self._link.sessions.copy(), self._admission.certificate_ends.copy()
        patience = 0.0
        for number in sorted(server.names.copy().keys() & sessions.keys()):
            site = self._site(server, number, sessions[number])
            site.certificate_ends = ends.get(site.name)
            status.sites.append(site)
            self._add_remarks(status, server, number, site)
            if site.state in ("absent", "away"):
                patience = max(patience, self._link.patience_left(number))
        missing = {site.name for site in status.sites if site.state in _MISSING}
        for name, (when, text) in self._admission.refusals.copy().items():
            if (ago := time.monotonic() - when) < _SECONDS_SHOWN or name in missing:
                status.warnings.append(f"{text} That was {span(ago)} ago.")
        status.notes += hidden_counts_warnings(self._unsummed.copy(), server.name_of)
        status.waiting_for = _waiting_for(status, server, patience)
        for site in status.sites:
            if site.work and site.state in _MISSING:  # It has a task, and nobody knows whether it is at work on it.
                site.work, status.seconds_left = None, None

    def _site(self, server: Server, number: int, session: SiteSession) -> SiteStatus:
        presence, activity = self._link.presence, session.activity
        site = SiteStatus(name=server.name_of(number), rounds_trained=self._trained[number])
        if activity.heard_at:
            site.last_contact = time.time() - (time.monotonic() - activity.heard_at)
        if (workload := presence.workloads.get(number)) and number not in presence.dropped:
            site.work = with_transfer(workload.as_work(), activity.transfer if session.stream else None, "server")
        site.state = self._state(number, session, bool(site.work))
        site.release = entry.release if (entry := presence.roll.find(site.name)) else ""
        return site

    def _state(self, number: int, session: SiteSession, has_work: bool) -> SiteState:
        presence = self._link.presence
        if number in presence.revoked:
            return "revoked"
        if number in presence.done:
            return "done"
        if not session.activity.heard_at:
            return "absent"
        if number in presence.dropped:
            return "dropped"
        if not session.stream:
            return "away"
        return "stalled" if number in presence.stalled else "working" if has_work else "idle"

    def _add_remarks(self, status: Status, server: Server, number: int, site: SiteStatus) -> None:
        presence = self._link.presence
        if entry := presence.roll.find(site.name):
            status.notes += [*entry.remarks, *(entry.setbacks() if site.state != "dropped" else ())]
        left = self._link.patience_left(number)
        wait = f" It is waited for {span(left)} more (distribute.patience)." if left else ""
        match site.state:
            case "absent":
                what = "been let in" if site.name in self._admission.refusals else "connected"
                status.warnings.append(f"{site.name} has not {what} since the server started.{wait}")
            case "away":
                status.warnings.append(f"{site.name} is not connected.{wait}")
            case "dropped":
                status.warnings.append(
                    f"The run goes on without {site.name}: {presence.dropped.get(number)}. It is taken back as soon "
                    "as it answers; if it is down or hangs, repeat its command."
                )
            case "stalled":
                status.warnings.append(presence.stall_warning(server, number))
        if site.state != "revoked" and (warning := expiry_warning(site.name, site.certificate_ends)):
            status.warnings.append(warning)


def _unsummed_in(record: dict[str, Any]) -> dict[str, Any]:
    return {key: record[key] for key in ("round", UNSUMMED)}


def _waiting_for(status: Status, server: Server, patience: float) -> str:
    tasks = {site.name: site.work.task for site in status.sites if site.work and site.state != "revoked"}
    tasks |= {site.name: "not connected" for site in status.sites if site.work and site.state == "away"}
    awaited = [f"{name} ({task})" for name, task in tasks.items()]
    if status.state == "waiting":
        missing = [site.name for site in status.sites if site.state in _MISSING]
        quorum = f"a quorum, {server.settings.quorum_of(len(server.roster))} of {len(server.roster)}"
        if missing:
            when = f"After {span(patience)} more, it starts with" if patience else "It starts once it has"
            return f"{_some(missing)} to connect. {when} {quorum}"
    return _some(awaited) or "the server's own work to end"


def _some(names: list[str]) -> str:
    return listed([*names[:_MOST_NAMES], *[f"{len(names) - _MOST_NAMES:,} more"] * (len(names) > _MOST_NAMES)])
