"""The server's side of training, with the recording of each round, is the same under every communicator."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from fedvul.core.errors import RunError
from fedvul.core.events import on
from fedvul.core.messages import Communicator
from fedvul.core.progress import log
from fedvul.core.storage import remove, writing
from fedvul.handlers.method import Method
from fedvul.handlers.privacy.accounted import Accounted
from fedvul.handlers.privacy.ledger import carry_ledgers
from fedvul.handlers.protocol.asynchronous import AsyncRounds, AsyncSettings
from fedvul.handlers.protocol.events import ModelStepped, RoundFinished, RoundStarted
from fedvul.handlers.protocol.server_side import RoundsOver, ServerRounds
from fedvul.models.host import WorkMeter
from fedvul.results.run_folder import RunFolder
from fedvul.runtime import machine
from fedvul.runtime.checkpoint import Checkpoint
from fedvul.runtime.display import Display
from fedvul.runtime.federation import Federation
from fedvul.runtime.identity import identity_of, refuse_changes, save_config
from fedvul.workers.server import Server

#: A checkpoint lists every client. It is worth writing after one task for so many clients, or after so many seconds.
CLIENTS_A_TASK, SECONDS_UNSAVED = 100, 10


class Recorder:
    def __init__(self, folder: RunFolder, checkpoint: Checkpoint, every_round: bool) -> None:
        """Without `every_round`, brief rounds in which few of many clients train share a checkpoint."""
        self._folder, self._checkpoint, self._every_round = folder, checkpoint, every_round
        self._started, self._saved_at = 0.0, time.perf_counter()
        self._unsaved_tasks = 0

    @on(RoundStarted)
    def start_clock(self, event: RoundStarted) -> None:
        self._started = time.perf_counter()

    @on(RoundFinished)
    def save(self, event: RoundFinished) -> None:
        self._folder.append_round(event.record)
        self._unsaved_tasks += len(event.record["clients"])
        if (
            self._every_round
            or max(1, self._unsaved_tasks) * CLIENTS_A_TASK >= len(event.server.roster)
            or any(key.startswith("val_") for key in event.record)
            or time.perf_counter() - self._saved_at >= SECONDS_UNSAVED
        ):
            self._commit(event.server)

    @on(RoundsOver)
    def save_last(self, event: RoundsOver) -> None:
        if self._checkpoint.round < event.server.round:
            self._commit(event.server)

    def _commit(self, server: Server) -> None:
        self._checkpoint.commit(server.round, server.state())
        self._unsaved_tasks, self._saved_at = 0, time.perf_counter()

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


def rounds_for(
    methods: Sequence[Method], asyn: AsyncSettings, validate_every: int, spill_folder: Path | None = None
) -> ServerRounds:
    if asyn.use:
        return AsyncRounds(validate_every, spill_folder, settings=asyn)
    kind = next((method.server_rounds for method in methods if method.server_rounds), ServerRounds)
    return kind(validate_every, spill_folder)


class Training:
    def __init__(
        self,
        federation: Federation,
        folder: RunFolder,
        data: dict[str, str],
        planned: dict[str, int],
        announce: bool = True,
    ) -> None:
        """`data` has the fingerprints of any data, and `planned` the values chosen for keys left to the machine."""
        self.federation, self.folder = federation, folder
        self.checkpoint, config = Checkpoint(folder.checkpoint), federation.config
        identity = identity_of(federation, data)
        refuse_changes(self.checkpoint.identity, identity)
        self.checkpoint.identity, self._saved = identity, self.checkpoint.server_state()
        save_config(config.with_values(planned), folder)
        if federation.start and config.federate.restore_from and not folder.starting_model.exists():
            carry_ledgers(Path(config.federate.restore_from), folder.path)
            federation.start.write(folder.starting_model)
        folder.trim_to(done := self.checkpoint.round)
        if announce:
            log.info("Run folder: %s%s", folder.path, f", resuming after round {done}" if done else "")
        self.rounds = rounds_for(federation.methods, config.asyn, config.eval.freq, folder.path)

    @contextmanager
    def server(
        self, communicator: Communicator, clients: Sequence[int], handlers: Sequence[Any], meter: WorkMeter | None
    ) -> Iterator[Server]:
        """Yields the server as the checkpoint left it, for the communicator to run."""
        total = self.federation.config.federate.total_round_num
        display = Display(meter, self.checkpoint.round, total)
        # Sites count on each round's being saved, and a round that is played again can cost privacy.
        simulated = self.federation.config.federate.mode != "distributed"
        accounted = any(isinstance(method, Accounted) for method in self.federation.methods)
        recorder = Recorder(self.folder, self.checkpoint, every_round=accounted or not simulated)
        protocol = [self.rounds, *handlers, recorder, display]
        with ExitStack() as stack:
            if self.federation.config.report.tensorboard:
                protocol.append(TensorBoardLog(self.folder, stack))
            server = self.federation.make_server(communicator, protocol, clients)
            server.restore(self._saved)
            self._saved = {}
            machine.keep_freed_memory()
            with display.shown():
                yield server
        if not self.rounds.finished:
            raise RunError(f"Round {server.round} is waiting for a message that no handler sends. Check the plug-ins.")
        if server.round < total:
            log.info("Stopped early after round %d.", server.round)
        if skipped := server.stages[server.stage + 1 :]:
            log.warning("The run ended before its stage %s, so the model is that of the stage before.", skipped[0].name)
