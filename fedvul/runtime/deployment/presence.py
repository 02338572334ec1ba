"""The server says by name, in its log and on its roll, when a site joins, leaves, stalls or is dropped."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from fedvul.config.sections import DistributeSettings
from fedvul.core.errors import Refused
from fedvul.core.progress import log
from fedvul.handlers.protocol.messages import Join
from fedvul.models.tasks.detection import Detection
from fedvul.results.attendance import Change
from fedvul.results.status.wording import span, work_in_words
from fedvul.runtime.deployment.facts import PROGRESS, ProgressNote, SiteFacts, release_remark
from fedvul.runtime.deployment.grpc.session import SiteSession, Stream
from fedvul.runtime.deployment.kits.validity import expiry_warning
from fedvul.runtime.deployment.roll import Roll
from fedvul.runtime.deployment.stalls import WARNING_SHARE, Workload
from fedvul.workers.server import Server

_BEATS_OF_SILENCE = 3


class Presence:
    """Only the main thread changes it, while the thread of the status reads it."""

    def __init__(self, roll: Roll, settings: DistributeSettings) -> None:
        self.roll, self._looked = roll, time.monotonic()
        #: A site reports once in a heartbeat, so a shorter silence means nothing.
        self._least = _BEATS_OF_SILENCE * settings.heartbeat
        self.stall = max(settings.stall, self._least)
        self.workloads: defaultdict[int, Workload] = defaultdict(Workload)
        #: The run goes on without these sites, each for its reason, and these others have been warned of.
        self.dropped: dict[int, str] = {}
        self.stalled: set[int] = set()
        #: These sites have the final model.
        self.done: set[int] = set()
        self.revoked: set[int] = set()
        self._ends: dict[int, float | None] = {}
        self._said: set[str] = set()
        self._connected: set[int] = set()
        self._greeted: dict[int, tuple[str, SiteFacts]] = {}

    def connect(self, server: Server, site: int, stream: Stream, anew: bool, ends: float | None) -> None:
        """`anew` says that the site has another state than before, and `ends` is its certificate's date."""
        name, facts = server.name_of(site), SiteFacts.stated(stream.greeting.facts)
        self._connected.add(site)
        self._greeted[site] = stream.name, facts
        self.workloads[site].reports = PROGRESS in stream.greeting.features
        self.workloads[site].excuse(time.monotonic())
        if self._ends.get(site) != ends and (warning := expiry_warning(name, ends)):
            log.warning("%s", warning)
        self._ends[site] = ends
        if anew:
            said = "its operator gave --rejoin" if facts.rejoins else "its release cannot say whether that is meant"
            self._note(server, site, "rejoined", f"it has another state, and perhaps other data; {said}")
        elif self.roll.state_of(stream.name) == "":  # It has been upgraded.
            self.roll.keep_state(stream.name, facts.state)
        if not anew and (own := facts.saved_round) is not None and own < (known := self.roll.round_of(name)):
            cause = f"its outdir is a copy from round {own + 1}, and it had reached round {known + 1}"
            self._note(server, site, "restored", f"{cause}, so any privacy ledger omits what it spent since")
            self.roll.keep_round(name, own)
        self._note_return(server, site)
        if (entry := self.roll.find(name)) and entry.train_samples is not None and entry.release != facts.release:
            earlier = release_remark(name, entry.release)
            self._remark(server, site, [remark for remark in entry.remarks if remark != earlier])

    def join(self, server: Server, site: int, join: Join) -> None:
        """Records what a site says of itself. It does so again after either party has restarted."""
        name, (stream_name, facts) = server.name_of(site), self._greeted.get(site, ("", SiteFacts()))
        entry = self.roll.site(name, site)
        if entry.train_samples is None:
            self._note(server, site, "joined")
        self.dropped.pop(site, None)
        self._note_return(server, site)
        if server.settings.total_round_num:  # A refresh keeps no state.
            self.roll.keep_state(stream_name or name, facts.state)
        entry.train_samples = join.samples
        classes = join.census.get("classes")
        lacks = isinstance(server.problem, Detection) and classes is not None and not classes.ravel()[1:].any()
        self._remark(server, site, [f"{name} has no vulnerable training rows."] if lacks else [])

    def drop(self, server: Server, site: int, cause: str) -> None:
        if site in self.revoked:
            self._note(server, site, "revoked")
        elif site not in self.done and site not in self.dropped:
            self._note(server, site, "dropped", cause)
        self.dropped[site] = cause

    @contextmanager
    def noting_absences(self, server: Server, cause: str) -> Iterator[None]:
        """Notes the sites that the rounds themselves give up meanwhile."""
        before = server.clients.copy()
        try:
            yield
        finally:
            for site in sorted({*before} - {*server.clients}) if len(server.clients) < len(before) else ():
                self.drop(server, site, cause)

    def review(self, server: Server, sessions: Mapping[int, SiteSession]) -> Iterator[tuple[int, str]]:
        """Notes what has changed, and yields each site that hangs, with the reason to give it up."""
        now, present = time.monotonic(), set(server.clients)
        was_paused, self._looked = now - self._looked > self.stall / 2, now
        for site, session in sessions.items():
            work = self.workloads[site]
            if site in self.dropped and site in present:
                del self.dropped[site]
                self._note_return(server, site)
            if site in self._connected and not session.stream:
                self._connected.remove(site)
                if site not in self.done and site not in self.dropped:
                    self._note(server, site, "left", "its link is down")
            if was_paused or not session.stream:
                work.excuse(now)
            with suppress(Refused):  # A malformed note is no sign of progress.
                if work.tasks:
                    work.follow(ProgressNote.stated(session.activity.note), session.activity.moved_at, now)
            if self._is_stalled(server, site, bool(session.stream), now) and work.hangs(self.stall, now):
                yield site, f"it {work.delay_in_words(now)} (see distribute.stall)"
        self.roll.save()

    def at_work(self, server: Server, site: int) -> str:
        work = self.workloads[site].as_work()
        return server.name_of(site) + (f" ({work_in_words(work, time.time())})" if work else "")

    def stall_warning(self, server: Server, site: int) -> str:
        work = self.workloads[site]
        if work.reports:
            end = f"It is given up once it has made none for {span(work.allowance(self.stall))}."
        else:
            end = "It may be slow or may hang, and only federate.round_deadline ends the wait."
        return f"{server.name_of(site)} {work.delay_in_words(time.monotonic())}. {end}"

    def _is_stalled(self, server: Server, site: int, connected: bool, now: float) -> bool:
        work = self.workloads[site]
        limit = max(self._least, self.stall * WARNING_SHARE) if work.reports else self.stall
        if not connected or site in self.dropped or work.still_for(now) <= limit:
            self.stalled.discard(site)
        elif site not in self.stalled:
            self.stalled.add(site)
            log.warning("%s", self.stall_warning(server, site))
        return site in self.stalled

    def _remark(self, server: Server, site: int, others: list[str]) -> None:
        name, release = server.name_of(site), self._greeted.get(site, ("", SiteFacts()))[1].release
        entry, remarks = self.roll.site(name, site), list(filter(None, [release_remark(name, release), *others]))
        for remark in remarks:
            if remark not in self._said:
                self._said.add(remark)
                log.warning("%s", remark)
        entry.release, entry.remarks = release, remarks

    def _note_return(self, server: Server, site: int) -> None:
        entry = self.roll.find(server.name_of(site))
        if entry and entry.changes and entry.changes[-1].change in ("left", "dropped") and site not in self.dropped:
            self._note(server, site, "returned")

    def _note(self, server: Server, site: int, change: Change, cause: str = "") -> None:
        entry = self.roll.note(name := server.name_of(site), site, server.round, change, cause)
        if change != "joined":  # The communicator logs each join, since they are repeated after a restart.
            (log.info if change == "returned" else log.warning)("%s", entry.in_words(name))
