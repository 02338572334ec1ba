"""The gate lets one process at a time act for a site, and only with the state that the site joined with."""

import time

from fedvul.core.errors import Refused
from fedvul.runtime.deployment.facts import CHECK, SiteFacts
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


class Gate:
    def __init__(self, roll: Roll, heartbeat: float) -> None:
        self._roll, self._heartbeat = roll, heartbeat
        #: For each site, this is the stream that a second process has asked to replace, and when it first did.
        self._contested: dict[int, tuple[Stream, float]] = {}

    def __call__(self, site: int, hello: Hello, stream: Stream, session: SiteSession) -> None:
        facts, holder = SiteFacts.stated(stream.greeting.facts), session.stream
        if holder and CHECK in hello.terms:
            raise Refused(IS_CONNECTED)
        if holder and not (facts.process and facts.process == holder.greeting.facts.get("process")):
            self._refuse_second(site, hello, facts, holder, session)
        self._contested.pop(site, None)
        is_new = has_new_state(self._roll, stream, afresh=not hello.run)
        # A site that has never stated a mark runs a release that has no --rejoin.
        if is_new and not facts.rejoins and (facts.release or self._roll.state_of(stream.name)):
            raise Refused(
                "it has joined this run from another folder, or has lost its state since. Start it with its earlier "
                "outdir, or add --rejoin to `fedvul client` to replace that state and data with these"
            )
        if CHECK in hello.terms:
            raise Refused(WOULD_ADMIT)
        if is_new:
            session.clear()

    def _refuse_second(self, site: int, hello: Hello, facts: SiteFacts, holder: Stream, session: SiteSession) -> None:
        """The first may have died unnoticed, so the second is sent away for good only on a sign that it has not."""
        if self._contested.get(site, (None,))[0] is not holder:
            self._contested[site] = holder, time.monotonic()
        asked = self._contested[site][1]
        was_heard = (session.activity.heard_at or 0.0) > asked + _SECONDS_IN_FLIGHT
        has_lasted = time.monotonic() - asked > _BEATS_TO_OUTLIVE * self._heartbeat
        may_be_the_first = hello.run and not (facts.process or holder.greeting.facts.get("process"))
        if (was_heard or has_lasted) and not may_be_the_first:
            del self._contested[site]
            raise Refused("it is a second copy: another process with the same kit is connected. Stop one of the two")
        raise Passing("another process with the same kit seems to be connected, so this one must wait")
