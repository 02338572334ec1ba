"""A monitor keeps a party's status files up to date, from a thread of its own, however busy the party is."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import fedvul
from fedvul.config.resolved import Config
from fedvul.core.errors import FedvulError, first_line
from fedvul.core.progress import log
from fedvul.core.storage import write_bytes
from fedvul.results.report import write_report_or_warn
from fedvul.results.run_folder import RunFolder
from fedvul.results.status.prometheus import as_prometheus
from fedvul.results.status.reading import SECONDS_STALE
from fedvul.results.status.stored import PartyState, Status
from fedvul.runtime.deployment.kits.kit import Kit

_SECONDS_BETWEEN_WRITES = 2.0
_SECONDS_BETWEEN_REMINDERS = 86400.0
#: A thread rests this many times as long as it has worked, so that it never holds up short rounds or many sites.
_REST = 9


class Monitor:
    def __init__(self, config: Config, folder: RunFolder) -> None:
        self._folder, self._reminded, self._kit_warning = folder, float("-inf"), ""
        self._kit: Kit | None = None
        self._has_failed_to_write, self._writing = False, threading.Lock()
        #: Each status starts from a copy of this one.
        self.status = Status(
            role="site" if config.distribute.role == "client" else "server",
            name="" if config.distribute.role else "server",
            release=fedvul.__version__,
            total_rounds=config.federate.total_round_num,
            waiting_for="its model and any data to load",
        )
        with suppress(FedvulError):  # A party that is starting again, or fails to, is still at its last round.
            self.status.round = Status.read(folder.status).round
        #: This adds what the party is doing. It is called from the monitor's thread.
        self.describe: Callable[[Status], None] = lambda status: None

    def identify(self, name: str, kit: Kit | None) -> None:
        """The date is read once, since a kit that is renewed on disk counts only after a restart."""
        self.status.name, self.status.certificate_ends = name, kit.ends() if kit else None
        self._kit = kit
        self._remind()

    def write(self, ending: PartyState | None = None, cause: str = "") -> None:
        status = self.status.model_copy(deep=True)
        self.describe(status)
        self._remind()
        if any(site.state == "stalled" for site in status.sites):  # The rounds so far say nothing of this one.
            status.seconds_left = None
        if ending == "finished" or (ending and status.role == "site"):  # What it was waiting for no longer matters.
            status.warnings = []
        status.updated, status.warnings = time.time(), list(filter(None, [self._kit_warning, *status.warnings]))
        if ending:
            status.state, status.cause, status.waiting_for, status.seconds_left = ending, cause, "", None
        try:
            with self._writing:
                status.write(self._folder.status)
                write_bytes(self._folder.prometheus, as_prometheus(status).encode())
        except FedvulError as error:
            if not self._has_failed_to_write:
                log.warning("The status is out of date. %s", error)
            self._has_failed_to_write = True

    def keep_writing(self, stop: threading.Event) -> None:
        pause = _SECONDS_BETWEEN_WRITES
        while not stop.wait(pause):
            began = time.thread_time()
            self.write()
            pause = min(max(_SECONDS_BETWEEN_WRITES, _REST * (time.thread_time() - began)), SECONDS_STALE / 3)

    def _remind(self) -> None:
        if not self._kit or (ends := self.status.certificate_ends) is None:
            return
        self._kit_warning = self._kit.expiry_warning(ends) or ""
        if self._kit_warning and time.monotonic() - self._reminded > _SECONDS_BETWEEN_REMINDERS:
            self._reminded = time.monotonic()
            log.warning("%s", self._kit_warning)


def monitored(play: Callable[[Config, RunFolder, Monitor], None]) -> Callable[[Config, RunFolder], None]:
    """Gives the function that plays a party a monitor for as long as it runs."""

    def run(config: Config, folder: RunFolder) -> None:
        with _monitoring(config, folder) as monitor:
            play(config, folder, monitor)

    return run


@contextmanager
def _monitoring(config: Config, folder: RunFolder) -> Iterator[Monitor]:
    """The last status says how the party ended, and why."""
    monitor, stop = Monitor(config, folder), threading.Event()
    monitor.write()
    thread = threading.Thread(target=monitor.keep_writing, args=[stop], name="status", daemon=True)
    thread.start()
    ending: tuple[PartyState, str] = ("stopped", "It was interrupted.")
    try:
        yield monitor
        ending = ("finished", "")
    except Exception as error:
        ending = ("failed", str(error) if isinstance(error, FedvulError) else first_line(error))
        raise
    finally:
        stop.set()
        thread.join()
        monitor.write(*ending)


@contextmanager
def refreshing_report(folder: RunFolder, monitor: Monitor) -> Iterator[Callable[[], None]]:
    """Yields a function that asks for a new report. Requests that come while one is being drawn share the next."""
    wanted, stop = threading.Event(), threading.Event()

    def draw() -> None:
        while wanted.wait() and not stop.is_set():
            wanted.clear()
            began = time.thread_time()
            monitor.write()  # The report reads it.
            if not write_report_or_warn(folder.path):
                return
            stop.wait(_REST * (time.thread_time() - began))

    thread = threading.Thread(target=draw, name="report", daemon=True)
    thread.start()
    try:
        yield wanted.set
    finally:
        stop.set()
        wanted.set()
        thread.join()
