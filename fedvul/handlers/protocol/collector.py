"""One round's updates: checked as they arrive, and folded in task order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fedvul.core.progress import log
from fedvul.core.spool import Spool
from fedvul.handlers.protocol.checks import fault_in
from fedvul.handlers.protocol.events import Task
from fedvul.handlers.protocol.messages import Parts, Update


@dataclass(frozen=True)
class _Open:
    task: Task
    expected: Parts
    declared_samples: int


@dataclass
class Collector:
    spill_folder: Path | None = None
    rejections: list[str] = field(default_factory=list)
    _tasks: list[_Open] = field(default_factory=list)
    _folded: int = 0  # slots below this are done with

    def __post_init__(self) -> None:
        self._early = Spool(self.spill_folder)

    @property
    def complete(self) -> bool:
        return self._folded == len(self._tasks)

    def expect(self, task: Task, expected: Parts, declared_samples: int) -> None:
        self._tasks.append(_Open(task, expected, declared_samples))

    def admits(self, sender: int, round: int, update: Update) -> bool:
        """Whether this answers an open task. If not, the task's true answer is still awaited."""
        slot = update.slot
        if self._tasks and round != self._tasks[0].task.round:
            fault = f"it is for round {round}, not {self._tasks[0].task.round}"
        elif not (0 <= slot < len(self._tasks) and self._tasks[slot].task.client == sender):
            fault = f"task {slot} was not given to that sender"
        elif slot < self._folded or slot in self._early:
            fault = f"it repeats the update for task {slot}"
        else:
            return True
        self._reject(sender, fault)
        return False

    def take(self, update: Update) -> Iterator[tuple[Task, Update]]:
        """Closes the update's task, and yields every sound update whose turn has now come."""
        slot, answered = update.slot, self._tasks[update.slot]
        if fault := fault_in(update, answered.expected, answered.declared_samples):
            self._reject(answered.task.client, fault)
        sound = None if fault else update
        if slot != self._folded:
            self._early.put(slot, sound)
            return
        while True:
            task = self._tasks[self._folded].task
            self._folded += 1
            if sound:
                yield task, sound
            if self._folded not in self._early:
                return
            sound = self._early.take(self._folded)

    def _reject(self, sender: int, fault: str) -> None:
        self.rejections.append(f"client {sender}: {fault}")
        log.warning("Rejected an update from %s.", self.rejections[-1])
