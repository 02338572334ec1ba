"""Follows the server's events to time, log, save and show each round. Workers themselves hold no clock or file."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rich.filesize import decimal
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    SpinnerColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.text import Text

from fedvul.core.events import on
from fedvul.core.progress import QUIET_INTERVAL, console, log
from fedvul.core.storage import remove, writing
from fedvul.handlers.protocol.events import ModelStepped, RoundFinished, RoundStarted, UpdateReceived
from fedvul.models.host import WorkMeter
from fedvul.results.run_folder import RunFolder
from fedvul.runtime.checkpoint import Checkpoint


class Recorder:
    def __init__(self, folder: RunFolder, checkpoint: Checkpoint) -> None:
        self._folder, self._checkpoint = folder, checkpoint
        self._started = 0.0

    @on(RoundStarted)
    def start_clock(self, event: RoundStarted) -> None:
        self._started = time.perf_counter()

    @on(RoundFinished)
    def save(self, event: RoundFinished) -> None:
        self._folder.append_round(event.record)
        self._checkpoint.commit(event.server.round, event.server.state())

    @on(ModelStepped)
    def stop_clock(self, event: ModelStepped) -> None:
        event.record["train_seconds"] = time.perf_counter() - self._started


class Display(ProgressColumn):
    """A log line a round; on a terminal also a live bar, of which this is the column that shows the work in hand."""

    def __init__(self, meter: WorkMeter | None, done: int, total: int) -> None:
        """There is no meter when the clients are on other machines."""
        super().__init__()
        self._meter, self._total = meter, total
        self._phase, self._updates, self._counted = "starting", 0, meter.cell.value if meter else 0
        self._since = self._spoke = time.monotonic()
        columns = (BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn(), self)
        self._progress = Progress(
            SpinnerColumn(), "rounds", *columns, console=console, transient=True, refresh_per_second=4,
            speed_estimate_period=1e9, disable=not (console.is_terminal and log.isEnabledFor(logging.INFO)),
        )  # fmt: skip
        self._bar = self._progress.add_task("", completed=done, total=total)

    @contextmanager
    def shown(self) -> Iterator[None]:
        if self._progress.disable:
            yield
        else:
            with self._progress:
                yield

    def render(self, task: Any = None) -> Text:
        if not self._meter:
            return Text(f"{self._phase}: {self._updates:,} updates in")
        samples = self._meter.cell.value - self._counted
        return Text(f"{self._phase}: {samples:,} samples, {samples / (time.monotonic() - self._since + 1e-9):,.0f}/s")

    @on(RoundStarted)
    def show_training(self, event: RoundStarted) -> None:
        self._enter("training")

    @on(UpdateReceived)
    def show_slow_client(self, event: UpdateReceived) -> None:
        self._updates += 1
        if self._progress.disable and time.monotonic() - self._spoke > QUIET_INTERVAL:
            log.info("round %d: client %d is done (%s)", event.server.round, event.update.task.client, self.render())
            self._spoke = time.monotonic()

    @on(ModelStepped)
    def show_validating(self, event: ModelStepped) -> None:
        self._enter("validating")

    @on(RoundFinished)
    def show_round(self, event: RoundFinished) -> None:
        record = event.record
        shown = {"train_avg_loss": "loss", "val_roc_auc": "val ROC-AUC", "val_f1": "val F1"}
        shown |= {} if "val_roc_auc" in record else {"val_acc": "val accuracy", "val_avg_loss": "val loss"}
        figures = [f"{title} {record[key]:.4f}" for key, title in shown.items() if record.get(key) is not None]
        if "aggregation_error" in record:
            figures.append(f"aggregation error {record['aggregation_error']:.1%}")
        if "simulated_seconds" in record:
            figures.append(f"{record['simulated_seconds']:,.1f} simulated seconds")
        cost = f"{record['train_samples'] / record['train_seconds']:,.1f} samples/s, {decimal(record['bytes_up'])} up"
        log.info("round %d/%d: %s", record["round"], self._total, ", ".join([*figures, cost]))
        self._progress.advance(self._bar)

    def _enter(self, phase: str) -> None:
        self._phase, self._updates, self._counted = phase, 0, self._meter.cell.value if self._meter else 0
        self._since = self._spoke = time.monotonic()


class TensorBoardLog:
    def __init__(self, folder: RunFolder, stack: ExitStack) -> None:
        """Starts afresh from metrics.jsonl, so a resumed run has each round once. `stack` closes the log."""
        from torch.utils.tensorboard import SummaryWriter

        self._path = folder.path / "tensorboard"
        for earlier in self._path.glob("events.out.tfevents.*"):
            remove(earlier)
        with writing(self._path):
            self._writer = stack.enter_context(SummaryWriter(str(self._path)))
        for record in folder.history() if folder.metrics.exists() else ():
            self._add(record)

    @on(RoundFinished)
    def log_round(self, event: RoundFinished) -> None:
        self._add(event.record)

    def _add(self, record: dict[str, Any]) -> None:
        with writing(self._path):
            for key, value in record.items():
                if key != "round" and isinstance(value, int | float):
                    group, _, name = key.partition("_")
                    tag = f"{group}/{name}" if group in ("train", "val", "bytes") else key
                    self._writer.add_scalar(tag, value, record["round"])
            self._writer.flush()
