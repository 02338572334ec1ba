"""The server's communicator runs its worker on the calling thread, one message at a time."""

import heapq
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from queue import Empty
from secrets import token_hex
from typing import IO, Any

from fedvul.core.codec import decode_untrusted, pieces
from fedvul.core.errors import InputError, Refused, RunError
from fedvul.core.events import handles, on
from fedvul.core.messages import SERVER, Lost, Message, Silence, Start
from fedvul.core.progress import QUIET_INTERVAL, log
from fedvul.handlers.protocol.events import RoundFinished
from fedvul.handlers.protocol.messages import Join, NextStage, Outcome, Train, Validate
from fedvul.runtime.checkpoint import Checkpoint
from fedvul.runtime.deployment.grpc.admission import Admission
from fedvul.runtime.deployment.grpc.frames import Order
from fedvul.runtime.deployment.grpc.listener import Answered, Connected, Listener, Misbehaved
from fedvul.runtime.deployment.grpc.session import Pending, SiteSession
from fedvul.workers.server import Server

_TICK = 0.5
_MOST_MESSAGES = 64
_PROTOCOL_PAYLOADS = {Start, Train, Validate, NextStage, Outcome}


class GrpcCommunicator:
    """Time is the wall clock's. A message waits for its site through a dropped link, for `patience` seconds."""

    def __init__(self, listener: Listener, admission: Admission, checkpoint: Checkpoint, patience: float) -> None:
        self._listener, self._admission, self._checkpoint, self._patience = listener, admission, checkpoint, patience
        self._session = (admission.run, token_hex(8), checkpoint.round)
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
            session.post(Pending(order, pieces(message.payload)))

    def run(self, server: Server, until: Callable[[], bool]) -> None:
        self._origin = self._origin or time.monotonic() - server.time
        while not until():
            if time.monotonic() - self._looked > _TICK:
                self._check_sites(server)
                continue
            due = self._timeouts[0][0] - self._now() if self._timeouts else _TICK
            try:
                news = self._listener.news.get(timeout=max(0.0, min(due, _TICK)))
            except Empty:  # only now, so that an answer that came in time beats its deadline
                if self._timeouts and self._timeouts[0][0] <= self._now():
                    self._deliver(server, heapq.heappop(self._timeouts)[2])
            else:
                self._act_on(server, news)

    @on(RoundFinished)
    def note_traffic(self, event: RoundFinished) -> None:
        event.record.update(self._listener.take_traffic())
        self._spoke = time.monotonic()

    def _now(self) -> float:
        return time.monotonic() - (self._origin or 0.0)

    def _deliver(self, server: Server, message: Message) -> None:
        server.receive(replace(message, time=self._now()))

    def _announce(self, server: Server, payload: Any) -> None:
        self._deliver(server, Message(SERVER, SERVER, server.round, 0.0, payload))

    def _act_on(self, server: Server, news: Any) -> None:
        match news:
            case Connected(site, afresh):
                self._welcome(server, site, afresh)
            case Answered(site, body, resets):
                with body:
                    if resets == self._listener.sessions[site].resets:
                        self._read_answer(server, site, body)
            case Misbehaved(site):
                self._lose(server, site)
            case RunError():
                raise news

    def _welcome(self, server: Server, site: int, afresh: bool) -> None:
        if site not in self._listed:
            self._follow_roster(server)
        session = self._listener.sessions[site]
        if afresh and site in server.clients:
            self._lose(server, site)
        missing = [other for other in server.roster if not self._listener.sessions[other].stream]
        log.info("%s has connected.%s", server.name_of(site), _listed(server, " Not connected", missing))
        if not session.started and site in self._listed:
            session.started = True
            self.send(Message(SERVER, site, server.round, server.time, Start()))

    def _read_answer(self, server: Server, site: int, body: IO[bytes]) -> None:
        try:
            body.seek(0)
            messages = decode_untrusted(body.read(), list[Message])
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
            if message.receiver == SERVER:
                self._deliver(server, message)
            else:
                self.send(message)

    def _refuse(self, server: Server, site: int, fault: str) -> None:
        log.warning("Refused %s: %s.", server.name_of(site), fault)
        self._listener.sessions[site].dismiss(fault)
        self._lose(server, site)

    def _lose(self, server: Server, site: int) -> None:
        session = self._listener.sessions[site]
        session.clear()
        session.away_since = None
        self._announce(server, Lost(site))

    def _check_sites(self, server: Server) -> None:
        self._looked = now = time.monotonic()
        for watch in self.watchers:
            watch()
        self._follow_roster(server)
        sessions = {site: self._listener.sessions[site] for site in server.roster}
        for site, session in sessions.items():
            if now - (session.away_since or now) > self._patience:
                log.warning("%s has been away for distribute.patience, %g s.", server.name_of(site), self._patience)
                self._lose(server, site)
        if self._joining_ends and now > self._joining_ends:  # for a site that connects, and yet never joins
            self._joining_ends = None
            for site in sorted(sessions.keys() - server.members.keys()):
                self._announce(server, Lost(site))
        if self._is_silent(server):
            self._announce(server, Silence([site for site, session in sessions.items() if session.started]))
        if now - self._spoke > QUIET_INTERVAL:
            away = [site for site, session in sessions.items() if not session.stream]
            busy = [site for site, session in sessions.items() if session.stream and session.owes_answer]
            log.info("Waiting.%s%s", _listed(server, " Not connected", away), _listed(server, " At work", busy))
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
            server.roster = [site for site in server.roster if site in self._listed]
            for site in sorted(before | self._listed):
                stream = self._listener.sessions.setdefault(site, SiteSession()).stream
                try:
                    if stream:
                        self._admission.number_of(stream.name, stream.certificate)
                    elif site not in self._listed:
                        self._lose(server, site)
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


def _listed(server: Server, title: str, sites: list[int]) -> str:
    more = f" and {len(sites) - 10} more" if sites[10:] else ""
    return f"{title}: {', '.join(map(server.name_of, sites[:10]))}{more}." if sites else ""
