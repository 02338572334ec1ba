"""These handlers time, log and save each round, since workers themselves hold no clock or file."""

import time
from contextlib import ExitStack
from typing import Any

from fedvul.core.events import on
from fedvul.core.storage import remove, writing
from fedvul.handlers.protocol.events import ModelStepped, RoundFinished, RoundStarted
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
