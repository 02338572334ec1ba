"""The server's communicator runs its worker on the calling thread, one message at a time."""

import heapq
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from queue import Empty
from typing import IO, Any

from fedvul.config.sections import DistributeSettings
from fedvul.core.codec import content_of, decode_untrusted, pieces
from fedvul.core.errors import InputError, Refused, RunError
from fedvul.core.events import handles, on
from fedvul.core.messages import SERVER, Lost, Message, Silence, Start
from fedvul.core.progress import QUIET_INTERVAL, log
from fedvul.handlers.protocol.events import RoundFinished
from fedvul.handlers.protocol.messages import Join, NextStage, Outcome, Scored, Train, Validate
from fedvul.runtime.checkpoint import Checkpoint
from fedvul.runtime.deployment.gate import has_new_state
from fedvul.runtime.deployment.grpc.admission import Admission
from fedvul.runtime.deployment.grpc.frames import Order
from fedvul.runtime.deployment.grpc.listener import Answered, Connected, Listener, Misbehaved
from fedvul.runtime.deployment.grpc.session import Pending, SiteSession
from fedvul.runtime.deployment.presence import Presence
from fedvul.runtime.deployment.stalls import task_in_words
from fedvul.workers.server import Server

_TICK = 0.5
_MOST_MESSAGES = 64
_PROTOCOL_PAYLOADS = {Start, Train, Validate, NextStage, Outcome}


class GrpcCommunicator:
    """Time is the wall clock's. A message waits for its site through a dropped link, for `patience` seconds."""

    def __init__(
        self, listener: Listener, admission: Admission, checkpoint: Checkpoint, settings: DistributeSettings
    ) -> None:
        self._listener, self._admission, self._checkpoint = listener, admission, checkpoint
        self._patience = patience = settings.patience
        #: The status is read from these.
        self.sessions, self.presence = listener.sessions, Presence(admission.roll, settings)
        self.server: Server | None = None
        self._session = (admission.run, admission.session, checkpoint.round)
        self._sequence, self._listed = count(1), admission.roster()
        self._joining_ends: float | None = time.monotonic() + patience
        self._timeouts: list[tuple[float, int, Message]] = []
        self._origin: float | None = None
        self._looked, self._spoke = 0.0, time.monotonic()
        #: Called every moment while the server waits; they can raise to end the run.
        self.watchers: list[Callable[[], None]] = []

    def send(self, message: Message) -> None:
        if message.receiver == SERVER:
            heapq.heappush(self._timeouts, (message.time, next(self._sequence), message))
        elif (session := self._listener.sessions.get(message.receiver)) and session.started:
            address = (message.sender, message.receiver, message.round)
            order = Order(*self._session, self._checkpoint.round, next(self._sequence), *address)
            self.presence.workloads[message.receiver].add(task_in_words(message.payload, message.round))
            session.post(Pending(order, pieces(message.payload)))

    def run(self, server: Server, until: Callable[[], bool]) -> None:
        self.server, self._origin = server, self._origin or time.monotonic() - server.time
        try:
            self._serve(server, until)
        finally:
            self.presence.roll.save()

    def _serve(self, server: Server, until: Callable[[], bool]) -> None:
        while not until():
            if time.monotonic() - self._looked > _TICK:
                self._check_sites(server)
                continue
            due = self._timeouts[0][0] - self._now() if self._timeouts else _TICK
            try:
                news = self._listener.news.get(timeout=max(0.0, min(due, _TICK)))
            except Empty:  # only now, so that an answer that came in time beats its deadline
                if self._timeouts and self._timeouts[0][0] <= self._now():
                    self._time_out(server, heapq.heappop(self._timeouts)[2])
            else:
                self._act_on(server, news)

    def patience_left(self, site: int) -> float:
        """Returns the seconds for which a site that is not connected is still waited for."""
        since = self.sessions[site].away_since
        return max(0.0, since + self._patience - time.monotonic()) if since else 0.0

    @on(RoundFinished)
    def note_traffic(self, event: RoundFinished) -> None:
        event.record.update(self._listener.take_traffic())
        self._spoke = time.monotonic()

    def _now(self) -> float:
        return time.monotonic() - (self._origin or 0.0)

    def _deliver(self, server: Server, message: Message) -> None:
        server.receive(replace(message, time=self._now()))

    def _time_out(self, server: Server, message: Message) -> None:
        with self.presence.noting_absences(server, "it missed federate.round_deadline"):
            self._deliver(server, message)

    def _announce(self, server: Server, payload: Any) -> None:
        self._deliver(server, Message(SERVER, SERVER, server.round, 0.0, payload))

    def _act_on(self, server: Server, news: Any) -> None:
        match news:
            case Connected(site, afresh):
                self._welcome(server, site, afresh)
            case Answered(site, body, resets, committed):
                with body:
                    if resets == self._listener.sessions[site].resets:
                        self.presence.workloads[site].finish()
                        self.presence.roll.keep_round(server.name_of(site), committed)
                        self._read_answer(server, site, body)
            case Misbehaved(site):
                self._lose(server, site, "it sent a message that was refused")
            case RunError():
                raise news

    def _welcome(self, server: Server, site: int, afresh: bool) -> None:
        if site not in self._listed:
            self._follow_roster(server)
        session = self._listener.sessions[site]
        stream = session.stream
        anew = bool(stream and has_new_state(self._admission.roll, stream, afresh))
        if afresh or anew:
            self.presence.workloads[site].tasks.clear()
            if site in server.clients:
                self._forget(site)
                self._announce(server, Lost(site, "it has joined anew"))
        missing = [other for other in server.roster if not self._listener.sessions[other].stream]
        log.info("%s has connected.%s", server.name_of(site), _listed(server.name_of, " Not connected", missing))
        if stream:
            self._admission.refusals.pop(stream.name, None)
            self.presence.connect(server, site, stream, anew, self._admission.certificate_ends.get(stream.name))
        self._start(server, site)

    def _start(self, server: Server, site: int) -> None:
        if not (session := self._listener.sessions[site]).started and site in self._listed:
            session.started = True
            self.send(Message(SERVER, site, server.round, server.time, Start()))

    def _read_answer(self, server: Server, site: int, body: IO[bytes]) -> None:
        try:
            messages = decode_untrusted(content_of(body), list[Message])
            if len(messages) > _MOST_MESSAGES + 2 * len(server.roster):
                raise Refused(f"it is flooding the server, with {len(messages):,} messages in one answer")
            for message in messages:
                _check_address(server, site, message)
        except Refused as fault:
            self._refuse(server, site, str(fault))
            return
        for message in messages:
            if isinstance(message.payload, Join):
                server.roster = sorted({*server.roster, site})  # one that was added counts toward the quorum from now
                samples = f", with {message.payload.samples:,} training samples" if message.payload.samples else ""
                log.info("%s has joined%s.", server.name_of(site), samples)
                self.presence.join(server, site, message.payload)
            if isinstance(message.payload, Scored):
                self.presence.done.add(site)
            if message.receiver == SERVER:
                self._deliver(server, message)
            else:
                self.send(message)

    def _refuse(self, server: Server, site: int, fault: str) -> None:
        log.warning("Refused %s: %s.", server.name_of(site), fault)
        self._listener.sessions[site].dismiss(fault)
        self._lose(server, site, fault)

    def _lose(self, server: Server, site: int, reason: str) -> None:
        self._forget(site)
        self.presence.drop(server, site, reason)
        self._announce(server, Lost(site, reason))

    def _forget(self, site: int) -> None:
        session = self._listener.sessions[site]
        session.clear()
        session.away_since = None
        self.presence.workloads[site].tasks.clear()

    def _check_sites(self, server: Server) -> None:
        self._looked = now = time.monotonic()
        for watch in self.watchers:
            watch()
        self._follow_roster(server)
        sessions = {site: self._listener.sessions[site] for site in server.roster}
        for site, reason in self.presence.review(server, sessions):
            self._lose(server, site, reason)
            self._start(server, site)  # so that it joins again if it ever wakes
        for site, session in sessions.items():
            if now - (session.away_since or now) > self._patience:
                self._lose(server, site, f"it has been away for distribute.patience, {self._patience:g} s")
        if self._joining_ends and now > self._joining_ends:  # for a site that connects, and yet never joins
            self._joining_ends = None
            for site in sorted(sessions.keys() - server.members.keys()):
                self._announce(server, Lost(site))
        if self._is_silent(server):
            with self.presence.noting_absences(server, "its answer was not what was asked for"):
                self._announce(server, Silence([site for site, session in sessions.items() if session.started]))
        if now - self._spoke > QUIET_INTERVAL:
            away = [site for site, session in sessions.items() if not session.stream]
            busy = [site for site, session in sessions.items() if session.stream and session.owes_answer]
            busy = [site for site in busy if site not in self.presence.dropped]
            at_work = _listed(partial(self.presence.at_work, server), " At work", busy)
            log.info("Waiting.%s%s", _listed(server.name_of, " Not connected", away), at_work)
            self._spoke = now

    def _is_silent(self, server: Server) -> bool:
        """Says whether nothing is under way. A method's own time-out may still set something going."""
        if any(self._listener.sessions[site].owes_answer for site in server.roster) or not self._listener.news.empty():
            return False
        return not any(_is_a_methods(server, type(message.payload)) for *_, message in self._timeouts)

    def _follow_roster(self, server: Server) -> None:
        """Sites can be added, revoked and renewed while the server runs."""
        try:
            if not self._admission.has_changed():
                return
            before, self._listed = self._listed, self._admission.roster()
            server.names |= self._listed
            self.presence.revoked = server.names.keys() - self._listed.keys()
            server.roster = [site for site in server.roster if site in self._listed]
            for site in sorted(before | self._listed):
                stream = self._listener.sessions.setdefault(site, SiteSession()).stream
                try:
                    if stream:
                        self._admission.number_of(stream.name, stream.certificate)
                    elif site not in self._listed:
                        self._lose(server, site, "its certificate has been revoked")
                except Refused as fault:
                    self._refuse(server, site, str(fault))
        except InputError as error:  # perhaps it is being copied
            log.warning("%s", error)


def _check_address(server: Server, site: int, message: Message) -> None:
    kind = type(message.payload)
    if message.sender != site:
        raise Refused(f"it gave a false sender, {message.sender}, and is number {site}")
    # Between sites, only a method's own messages: nobody but the server may give out tasks.
    if not (server.knows(kind) if message.receiver == SERVER else _is_a_methods(server, kind)):
        raise Refused(f"it sent a {kind.__name__}, which has no place there")


def _is_a_methods(server: Server, kind: type) -> bool:
    """Says whether a payload is a method's own. One of the protocol's is not, even if a method listens for it."""
    return kind not in _PROTOCOL_PAYLOADS and any(handles(method, kind) for method in server.methods)


def _listed(name_of: Callable[[int], str], title: str, sites: list[int]) -> str:
    more = f" and {len(sites) - 10} more" if sites[10:] else ""
    return f"{title}: {', '.join(map(name_of, sites[:10]))}{more}." if sites else ""
