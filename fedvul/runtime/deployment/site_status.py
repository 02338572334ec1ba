"""A site watches its own work. It tells the server how a task advances, and its operator the rest."""

import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedvul.core.events import on
from fedvul.core.messages import Message
from fedvul.core.progress import log
from fedvul.handlers.protocol.events import TaskReceived, Validated, Validating
from fedvul.handlers.protocol.messages import Update
from fedvul.models.host import WorkMeter
from fedvul.results.run_folder import RunFolder
from fedvul.results.status.reading import quality_in, seconds_left
from fedvul.results.status.sent import own_rounds
from fedvul.results.status.stored import SiteStatus, Status, Work
from fedvul.results.status.wording import span
from fedvul.runtime.deployment.facts import PROGRESS, ProgressNote, ServerFacts, release_remark
from fedvul.runtime.deployment.grpc.dialer import Dialer
from fedvul.runtime.deployment.grpc.endpoint import Endpoint
from fedvul.runtime.deployment.grpc.greeting import Greeting
from fedvul.runtime.deployment.kits.validity import expiry_warning
from fedvul.runtime.deployment.stalls import WARNING_SHARE, task_in_words, with_transfer

#: A site is busy if it has used this share of one processor since its last note.
_BUSY_SHARE = 0.2
_MOST_CALLS = 4


class TaskMeter:
    """The meter follows one task by the examples that pass through the model."""

    def __init__(self, task: str, meter: WorkMeter) -> None:
        self.work, self._meter = Work(task=task, since=time.time(), moved=time.time()), meter
        self._first = self._last = meter.cell.value
        self._advances, self._expected, self._clocks = 0, 0, (time.monotonic(), time.process_time())

    def expect(self, examples: int) -> None:
        self._first, self._expected = self._meter.cell.value, examples

    def note(self) -> ProgressNote:
        """The share stops at 99%, since a method may pass more examples through the model than the plain loop."""
        (wall, processor), self._clocks = self._clocks, (time.monotonic(), time.process_time())
        if (count := self._meter.cell.value) != self._last:
            self._last, self._advances, self.work.moved = count, self._advances + 1, time.time()
        self.work.percent = min(99, 100 * (count - self._first) // self._expected) if self._expected else None
        busy = self._clocks[1] - processor > _BUSY_SHARE * (self._clocks[0] - wall)
        return ProgressNote(advances=self._advances, busy=busy, percent=self.work.percent)


class SiteWatch:
    def __init__(self, dialer: Dialer, endpoint: Endpoint, folder: RunFolder) -> None:
        self._dialer, self._endpoint, self._thread = dialer, endpoint, threading.get_ident()
        self._round, self._trained = own_rounds(folder.sent)
        self._task: TaskMeter | None = None
        self._server, self._server_remarks = ServerFacts(), list[str]()
        self._quality: dict[str, float] = {}
        self._durations: list[float] = []
        self._began: float | None = None
        self._stall_warning, self._has_met = "", False
        self._changing = threading.Lock()
        #: These sentences are about the site's own data.
        self.remarks: list[str] = []
        #: The site is doing this, after its link has closed.
        self.afterwards = ""
        dialer.on_welcome.append(self._meet)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Takes a note once in each heartbeat of a task."""
        stop = threading.Event()
        self._dialer.features.append(PROGRESS)

        def report() -> None:
            while not stop.wait(max(0.1, min(self._endpoint.settings.heartbeat, self._dialer.server.heartbeat))):
                self._take_note()

        threading.Thread(target=report, name="progress", daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    @contextmanager
    def working_on(self, message: Message, meter: WorkMeter) -> Iterator[None]:
        if message.round > self._round and self._began:
            each = (time.monotonic() - self._began) / (message.round - self._round)
            self._durations = [*self._durations[-99:], each]
        if message.round != self._round:
            self._round, self._began = message.round, time.monotonic()
        self._task = TaskMeter(task_in_words(message.payload, message.round), meter)
        yield  # A task that fails stays, so that the last status names it.
        with self._changing:
            self._task, self._dialer.note, self._stall_warning = None, {}, ""

    def count_replies(self, replies: list[Message]) -> None:
        for reply in replies:
            if isinstance(update := reply.payload, Update):
                self._trained = self._trained | {reply.round}
                self._quality = self._quality | quality_in({"train_avg_loss": update.loss_sum / (update.samples or 1)})

    @on(TaskReceived)
    def expect_training(self, event: TaskReceived) -> None:
        settings, size = event.client.settings, len(event.client.data.train)
        step = min(size, settings.dataloader.batch_size * settings.grad.grad_accum_count)
        if self._task:
            self._task.expect(settings.local_update_steps * (size if settings.batch_or_epoch == "epoch" else step))

    @on(Validating)
    def expect_validation(self, event: Validating) -> None:
        if self._task:
            self._task.expect(len(event.client.data.val))

    @on(Validated)
    def keep_figures(self, event: Validated) -> None:
        if event.counts:
            figures = event.client.problem.judge(event.counts).figures
            self._quality = self._quality | quality_in({f"val_{name}": value for name, value in figures.items()})

    def describe(self, status: Status) -> None:
        dialer, task = self._dialer, self._task
        status.round, status.quality = self._round, self._quality
        status.total_rounds = self._server.rounds or status.total_rounds
        status.seconds_left = seconds_left(self._durations, (status.total_rounds or 0) - self._round + 1)
        status.notes = [*self.remarks, *self._server_remarks]
        own = SiteStatus(name=status.name, rounds_trained=len(self._trained), release=status.release)
        own.certificate_ends, heard = status.certificate_ends, dialer.activity.heard_at
        own.last_contact = time.time() - (time.monotonic() - heard) if heard and self._has_met else None
        status.sites, status.state, status.waiting_for = [own], "running", ""
        if self.afterwards:
            own.state, status.waiting_for, status.seconds_left = "done", self.afterwards, None
            return
        own.work = with_transfer(
            task.work if task else None, None if dialer.trouble else dialer.activity.transfer, "site"
        )
        own.state = "stalled" if self._stall_warning else "working" if own.work else "idle"
        if trouble := dialer.trouble:
            status.state, status.seconds_left = "running" if task else "waiting", None
            own.state, status.waiting_for = "away", f"a link to the server at {self._endpoint}"
            lack = (
                "The server answers, and has not let this site in"
                if dialer.is_kept_waiting
                else "There is no link to the server"
            )
            status.warnings.append(f"{lack} ({trouble}).")
        elif not own.work:
            status.waiting_for = "the server's next task"
        expiry = expiry_warning("the server", self._server.certificate_ends)
        status.warnings += filter(None, [self._stall_warning, expiry])

    def _meet(self, greeting: Greeting) -> None:
        server = ServerFacts.stated(greeting.facts)
        self._server_remarks = list(filter(None, [release_remark("The server", server.release)]))
        if server != self._server or not self._has_met:
            for remark in filter(None, [*self._server_remarks, expiry_warning("the server", server.certificate_ends)]):
                log.warning("%s", remark)
        self._server, self._has_met = server, True

    def _take_note(self) -> None:
        with self._changing:
            if not (task := self._task):
                return
            note = task.note()
            if PROGRESS in self._dialer.server.features:
                self._dialer.note = note.as_json()
            still, had_warned = time.time() - (task.work.moved or 0), self._stall_warning
            self._stall_warning = ""
            if still > WARNING_SHARE * self._endpoint.settings.stall:
                calls = reversed(traceback.extract_stack(sys._current_frames()[self._thread], _MOST_CALLS))
                place = ", from ".join(f"{Path(call.filename).name}:{call.lineno}" for call in calls)
                self._stall_warning = (
                    f"This site has made no progress for {span(still)} while {task.work.task}, and its processor "
                    f"is {'busy' if note.busy else 'idle'}. It is at {place}. The server goes on without it after its "
                    "distribute.stall, and takes it back once it is restarted."
                )
            if self._stall_warning and not had_warned:
                log.warning("%s", self._stall_warning)
