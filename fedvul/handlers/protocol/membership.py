"""The server tracks which clients are present, and which of those are idle."""

from bisect import bisect_left, insort
from collections import Counter
from functools import reduce

from fedvul.core.errors import Refused, RunError
from fedvul.core.progress import log
from fedvul.handlers.protocol.checks import MOST_SAMPLES, check_counts
from fedvul.handlers.protocol.messages import Join
from fedvul.models.tasks.problem import Counts, add_counts
from fedvul.workers.server import Member, Server


class Membership:
    """Membership decides who can take part, and keeps `server.members` and `server.clients` up to date."""

    def __init__(self) -> None:
        self.class_counts: Counts = {}  #: the sum of the members' own
        self.idle: list[int] = []  #: the clients that are present and not engaged, sorted
        self._engaged: Counter[int] = Counter()
        self._accounted: set[int] = set()
        self._present: set[int] = set()  # `server.clients` as a set, since every message asks

    def admit(self, server: Server, client: int, join: Join) -> bool:
        self._accounted.add(client)
        try:
            if not is_among(server.roster, client) or client in self._present:
                raise Refused("it is unknown, or has joined already")
            if not 0 < join.samples <= MOST_SAMPLES:
                raise Refused(f"it declares {join.samples} training samples")
            if join.census:
                check_counts(join.census, server.problem.blank_census(), join.samples)
        except Refused as fault:
            log.warning("Refused a join from %s: %s.", server.name_of(client), fault)
            return False
        known = server.members.get(client)
        server.members[client] = Member(join.samples, join.census, join.facts)
        server.train_samples += join.samples - (known.samples if known else 0)
        if not known:
            self.class_counts = add_counts(self.class_counts, join.census)
        elif not _same(known.census, join.census):
            self.class_counts = reduce(add_counts, (member.census for member in server.members.values()))
        self.mark(server, client, present=True)
        return True

    def mark(self, server: Server, client: int, present: bool) -> None:
        self._accounted.add(client)
        if client not in server.members or present == (client in self._present):
            return
        if present:
            self._present.add(client)
            insort(server.clients, client)
        else:
            self._present.remove(client)
            if not _discard(server.clients, client):  # A sampler has reordered them.
                server.clients.remove(client)
        self._place(client)

    def engage(self, client: int, tasks: int) -> None:
        """Counts so many more tasks, or fewer, that keep the client from being idle."""
        self._engaged[client] += tasks
        self._place(client)

    def are_present(self, clients: list[int]) -> bool:
        return self._present.issuperset(clients)

    def ready(self, server: Server) -> bool:
        """Returns whether there is a quorum, and everyone has joined or has been waited for long enough."""
        if len(server.clients) < server.settings.quorum_of(len(server.roster)):
            return False
        return len(self._accounted) >= len(server.roster) and self._accounted.issuperset(server.roster)

    def require_quorum(self, server: Server) -> None:
        if len(server.clients) < (needed := server.settings.quorum_of(len(server.roster))):
            missing = ", ".join(server.name_of(client) for client in server.roster if client not in self._present)
            raise RunError(
                f"The quorum is lost: {len(server.clients)} of {len(server.roster)} clients are present, and "
                f"federate.quorum needs {needed}. Missing: {missing}."
            )

    def _place(self, client: int) -> None:
        _discard(self.idle, client)
        if client in self._present and not self._engaged[client]:
            insort(self.idle, client)


def is_among(ordered: list[int], client: int) -> bool:
    place = bisect_left(ordered, client)
    return ordered[place : place + 1] == [client]


def _discard(ordered: list[int], client: int) -> bool:
    """Returns whether the client was found."""
    if found := is_among(ordered, client):
        del ordered[bisect_left(ordered, client)]
    return found


def _same(left: Counts, right: Counts) -> bool:
    return left.keys() == right.keys() and all((counts == right[name]).all() for name, counts in left.items())
