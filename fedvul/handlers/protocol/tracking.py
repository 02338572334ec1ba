"""The server tracks which tasks are open, and whose validation counts are still out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fedvul.core.errors import Refused
from fedvul.core.progress import log
from fedvul.core.spool import Spool
from fedvul.core.tensors import Tensors
from fedvul.handlers.protocol.checks import check_counts
from fedvul.handlers.protocol.events import Task
from fedvul.handlers.protocol.messages import Parts, Update
from fedvul.models.tasks.problem import Counts, add_counts
from fedvul.workers.server import Server


@dataclass(frozen=True, eq=False)
class OpenTask:
    task: Task
    expected: Parts
    sent_at: float


class OpenTasks:
    """The open tasks are keyed by round and slot, and can be found by their client too."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, int], OpenTask] = {}
        self._by_client: dict[int, list[Task]] = {}
        self._in_round: Counter[int] = Counter()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, entry: OpenTask) -> None:
        task = entry.task
        self._entries[task.round, task.slot] = entry
        self._by_client.setdefault(task.client, []).append(task)
        self._in_round[task.round] += 1

    def get(self, round: int, slot: int) -> OpenTask | None:
        return self._entries.get((round, slot))

    def clients(self) -> set[int]:
        return set(self._by_client)

    def of(self, client: int) -> list[Task]:
        return list(self._by_client.get(client, ()))

    def discard(self, round: int, slot: int) -> OpenTask | None:
        """Removes and returns a task, if it is open."""
        if entry := self._entries.pop((round, slot), None):
            self._in_round[round] -= 1
            if others := [task for task in self._by_client.pop(entry.task.client) if task is not entry.task]:
                self._by_client[entry.task.client] = others
        return entry

    def close(self, sender: int, round: int, slot: int) -> OpenTask:
        """Removes and returns the task that an update answers. After a refusal, the true answer is still awaited."""
        if (found := self.get(round, slot)) and found.task.client == sender:
            self.discard(round, slot)
            return found
        if found or slot < 0:
            raise Refused(f"task {slot} was not given to that sender")
        if self._in_round[round]:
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
