"""The gate lets one process at a time act for a site, and only with the state that the site joined with."""

import time
from typing import NamedTuple

from fedvul.core.errors import Refused
from fedvul.runtime.deployment.facts import CHECK, WHAT_REJOINING_LOSES, SiteFacts
from fedvul.runtime.deployment.grpc.frames import Hello, Passing
from fedvul.runtime.deployment.grpc.session import SiteSession, Stream
from fedvul.runtime.deployment.roll import Roll

#: A check gets one of these two answers if nothing is wrong with its hello.
WOULD_ADMIT, IS_CONNECTED = "it would be let in", "a process with this kit is connected"
#: A link whose other end is gone has been given up within so many heartbeats.
_BEATS_TO_OUTLIVE = 6
#: A frame that comes so soon after another process has asked may have been sent before it did.
_SECONDS_IN_FLIGHT = 0.5


def has_new_state(roll: Roll, stream: Stream, afresh: bool) -> bool:
    """Says whether a site that has joined now comes with no state, or with another."""
    known, mark = roll.state_of(stream.name), stream.greeting.facts.get("state")
    return known is not None and (afresh or bool(known and mark and mark != known))


class _Contest(NamedTuple):
    """A second process has asked to replace this stream, first and last at these times."""

    holder: Stream
    first: float
    last: float


class Gate:
    def __init__(self, roll: Roll, heartbeat: float, session: str, resumed_from: int) -> None:
        """`session` marks this start of the server, which goes on from the round `resumed_from`."""
        self._roll, self._heartbeat, self._session, self._resumed_from = roll, heartbeat, session, resumed_from
        #: These are kept by the site's number and the mark of the process that asks.
        self._contests: dict[tuple[int, str], _Contest] = {}

    def __call__(self, site: int, hello: Hello, stream: Stream, session: SiteSession) -> None:
        facts, holder = SiteFacts.stated(stream.greeting.facts), session.stream
        if holder and CHECK in hello.terms:
            raise Refused(IS_CONNECTED)
        if holder and not (facts.process and facts.process == holder.greeting.facts.get("process")):
            self._refuse_second(site, hello, facts, holder, session)
        is_new = has_new_state(self._roll, stream, afresh=not hello.run)
        # A site that has never stated a mark runs a release that has no --rejoin.
        if is_new and not facts.rejoins and (facts.release or self._roll.state_of(stream.name)):
            raise Refused(
                "it has joined this run from another folder, or has lost its state since. Start it with its earlier "
                f"outdir, or add --rejoin to `fedvul client`. {WHAT_REJOINING_LOSES}"
            )
        if self._is_ahead(facts) and not facts.rejoins:
            raise Refused(
                f"the server has gone back to round {self._resumed_from}, and the site's state is from after round "
                f"{facts.saved_round}. Restore the server's latest outdir, or add --rejoin to `fedvul client`. "
                f"{WHAT_REJOINING_LOSES}"
            )
        if CHECK in hello.terms:
            raise Refused(WOULD_ADMIT)
        if is_new:
            session.clear()

    def _is_ahead(self, facts: SiteFacts) -> bool:
        is_later = facts.session != self._session and (facts.saved_round or 0) > self._resumed_from
        return facts.has_private_state and is_later

    def _refuse_second(self, site: int, hello: Hello, facts: SiteFacts, holder: Stream, session: SiteSession) -> None:
        """The first may have died unnoticed, so the second is sent away for good only on a sign that it has not."""
        now, key = time.monotonic(), (site, facts.process)
        lapse = _BEATS_TO_OUTLIVE * max(1.0, self._heartbeat)  # A process that still waits asks more often.
        self._contests = {other: one for other, one in self._contests.items() if now - one.last < lapse}
        earlier = self._contests.get(key)
        asked = earlier.first if earlier and earlier.holder is holder else now
        self._contests[key] = _Contest(holder, asked, now)
        was_heard = (session.activity.heard_at or 0.0) > asked + _SECONDS_IN_FLIGHT
        has_lasted = now - asked > _BEATS_TO_OUTLIVE * self._heartbeat
        may_be_the_first = hello.run and not (facts.process or holder.greeting.facts.get("process"))
        if (was_heard or has_lasted) and not may_be_the_first:
            del self._contests[key]
            raise Refused(
                "it is a second copy, so it exits, and the process that was connected with the same kit goes on. To "
                "move the site, stop that one first"
            )
        raise Passing("another process with the same kit seems to be connected, so this one must wait")
