"""The server tracks the tasks that are open, and adds their updates in a fixed order."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fedvul.core.errors import Refused
from fedvul.core.spool import Spool
from fedvul.handlers.protocol.events import Task
from fedvul.handlers.protocol.messages import Parts, Update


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
