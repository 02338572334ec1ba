"""The server tracks which clients are present, which tasks are open, and whose validation counts are still out."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

from fedvul.core.errors import Refused, RunError
from fedvul.core.progress import log
from fedvul.core.spool import Spool
from fedvul.core.tensors import Tensors
from fedvul.handlers.protocol.checks import MOST_SAMPLES, check_counts
from fedvul.handlers.protocol.events import Task
from fedvul.handlers.protocol.messages import Join, Parts, Update
from fedvul.models.tasks.problem import Counts, add_counts
from fedvul.workers.server import Member, Server


class Membership:
    """Membership decides who can take part, and keeps `server.members` and `server.clients` up to date."""

    def __init__(self) -> None:
        self.class_counts: Counts = {}  #: the sum of the members' own
        self._accounted: set[int] = set()
        self._present: set[int] = set()  # `server.clients` as a set, since every message asks

    def admit(self, server: Server, client: int, join: Join) -> bool:
        self._accounted.add(client)
        try:
            if not _on_roster(server, client) or client in self._present:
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
        counts = [member.census for member in server.members.values()] if known else [self.class_counts, join.census]
        self.class_counts = reduce(add_counts, counts)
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
            server.clients.remove(client)

    def ready(self, server: Server) -> bool:
        """Returns whether everyone has joined or has been waited for long enough, and there is a quorum."""
        everyone = len(self._accounted) >= len(server.roster) and self._accounted.issuperset(server.roster)
        return everyone and len(server.clients) >= server.settings.quorum_of(len(server.roster))

    def require_quorum(self, server: Server) -> None:
        if len(server.clients) < (needed := server.settings.quorum_of(len(server.roster))):
            missing = ", ".join(server.name_of(client) for client in server.roster if client not in self._present)
            raise RunError(
                f"The quorum is lost: {len(server.clients)} of {len(server.roster)} clients are present, and "
                f"federate.quorum needs {needed}. Missing: {missing}."
            )


def _on_roster(server: Server, client: int) -> bool:
    """Searches by bisection, or the time to join would be quadratic in the number of clients."""
    place = bisect_left(server.roster, client)
    return server.roster[place : place + 1] == [client]


@dataclass(frozen=True, eq=False)
class OpenTask:
    task: Task
    expected: Parts
    sent_at: float


class OpenTasks(dict[tuple[int, int], OpenTask]):
    """The open tasks are keyed by round and slot."""

    def close(self, sender: int, round: int, slot: int) -> OpenTask:
        """Removes and returns the task that an update answers. After a refusal, the true answer is still awaited."""
        if (found := self.get((round, slot))) and found.task.client == sender:
            return self.pop((round, slot))
        if found or slot < 0:
            raise Refused(f"task {slot} was not given to that sender")
        if any(round == other for other, _ in self):
            raise Refused(f"it repeats the update for task {slot}, or that task was given up")
        raise Refused(f"it is stale: it is for round {round}, which has no open task")


class InTaskOrder:
    """This queue makes a sum independent of who answers first. Large early arrivals wait on disk."""

    def __init__(self, spill_folder: Path | None = None) -> None:
        self._early = Spool(spill_folder)
        self._tasks: dict[int, Task] = {}
        self._next = 0

    def admit(self, task: Task, update: Update | None) -> Iterator[tuple[Task, Update]]:
        """Yields every update whose turn has now come. None stands for a task that came to nothing."""
        self._tasks[task.slot] = task
        if task.slot != self._next:
            self._early.put(task.slot, update)
            return
        while True:
            task = self._tasks.pop(self._next)
            self._next += 1
            if update:
                yield task, update
            if self._next not in self._early:
                return
            update = self._early.take(self._next)


@dataclass(eq=False)
class PendingValidation:
    round: int
    model: Tensors
    awaited: set[int]
    counts: Counts = field(default_factory=dict)

    def include(self, server: Server, client: int, counts: Counts) -> None:
        if client not in self.awaited:
            log.warning("Refused the counts of %s: they were not asked for.", server.name_of(client))
            return
        self.awaited.remove(client)
        self.counts = add_counts(self.counts, usable_counts(server, client, counts))


def usable_counts(server: Server, client: int, counts: Counts) -> Counts:
    """Returns the counts, or none if they fail their checks. A client with no data sends none either."""
    try:
        if counts:
            check_counts(counts, server.blank_tally)
    except Refused as fault:
        log.warning("Refused the counts of %s: %s.", server.name_of(client), fault)
        return {}
    return counts
