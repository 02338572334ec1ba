"""The server follows each site's work, to tell a site that hangs from one that is only slow."""

import time
from collections import deque
from typing import Any

from fedvul.core.messages import Start
from fedvul.handlers.protocol.messages import Outcome, Signatures, Train, Validate
from fedvul.results.status.stored import Work
from fedvul.results.status.wording import span
from fedvul.results.wording import scaled
from fedvul.runtime.deployment.facts import ProgressNote
from fedvul.runtime.deployment.grpc.link import Transfer

#: A warning comes after this share of `distribute.stall`.
WARNING_SHARE = 0.1
#: Encrypting or saving a model advances nothing, so a site that keeps a processor busy gets this many times as long.
_BUSY_FACTOR = 6


def task_in_words(payload: Any, round: int) -> str:
    match payload:
        case Train():
            return f"training in round {round}"
        case Validate():
            return f"validating in round {round}"
        case Start():
            return "joining"
        case Outcome() | Signatures():
            return "taking the result"
    return f"answering a {type(payload).__name__} in round {round}"


def with_transfer(work: Work | None, transfer: Transfer | None, side: str) -> Work | None:
    """While a large message is on its way, the progress of the task is that of the message."""
    if not (transfer and transfer.size):
        return work
    verb = "downloading" if transfer.incoming == (side == "site") else "uploading"
    task = f"{verb} {scaled(transfer.size, 'B')}" + (f" for {work.task}" if work else "")
    since, moved = (work.since, work.moved) if work else (time.time(), time.time())
    return Work(task=task, since=since, percent=100 * transfer.moved // transfer.size, moved=moved)


class Workload:
    """A workload is what one site still has to answer. Its times are those of `time.monotonic`."""

    def __init__(self) -> None:
        self.tasks: deque[str] = deque()
        #: A site of an earlier release reports no progress, so it is never found to hang.
        self.reports = False
        self._note = ProgressNote()
        self._since = self._moved = self._busy = 0.0

    def add(self, task: str) -> None:
        if not self.tasks:
            self._begin()
        self.tasks.append(task)

    def finish(self) -> None:
        if self.tasks:
            self.tasks.popleft()
        self._begin()

    def excuse(self, now: float) -> None:
        """Counts the time until now as progress, since the site had no way to report any."""
        self._moved = now

    def follow(self, note: ProgressNote, bytes_moved_at: float | None, now: float) -> None:
        if note.advances not in (0, self._note.advances):
            self._moved = now
        self._note, self._moved = note, max(self._moved, bytes_moved_at or 0.0)
        self._busy = now if note.busy else self._busy

    def still_for(self, now: float) -> float:
        """Returns the seconds since the task last advanced, or since it began if the site does not say."""
        return now - (self._moved if self.reports else self._since) if self.tasks else 0.0

    def hangs(self, limit: float, now: float) -> bool:
        still = self.still_for(now)
        return self.reports and still > limit and (now - self._busy > limit or still > _BUSY_FACTOR * limit)

    def allowance(self, limit: float) -> float:
        return limit * (_BUSY_FACTOR if self._note.busy else 1)

    def delay_in_words(self, now: float) -> str:
        task, still = next(iter(self.tasks.copy()), "working"), span(self.still_for(now))
        if not self.reports:
            return f"has been {task} for {still}, and its release reports no progress"
        use = "busy" if self._note.busy else "idle"
        return f"has made no progress for {still} while {task}, and its processor is {use}"

    def as_work(self) -> Work | None:
        if not (tasks := self.tasks.copy()):
            return None
        offset = time.time() - time.monotonic()
        moved = self._moved + offset if self.reports else None
        return Work(task=tasks[0], since=self._since + offset, percent=self._note.percent, moved=moved)

    def _begin(self) -> None:
        self._note = ProgressNote()
        self._since = self._moved = self._busy = time.monotonic()
