"""The life of a study: check everything, say what it will cost, do the runs that are not done, and tabulate."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from fedvul.config.loading import Overrides, override_pairs
from fedvul.core.errors import InputError, Interrupted, suggest
from fedvul.core.pool import Failure, Pool, usable_cores
from fedvul.core.progress import log, show_logs
from fedvul.core.storage import user_path
from fedvul.models.host import choose_device
from fedvul.results.report import write_report_or_warn
from fedvul.results.report.wording import counted, duration
from fedvul.results.run_folder import RunFolder
from fedvul.runtime import machine
from fedvul.study.cells import Job, do_job
from fedvul.study.estimate import estimate
from fedvul.study.file import flattened, read_study
from fedvul.study.folder import StudyFolder
from fedvul.study.output import write_tables
from fedvul.study.plan import Cell, plan
from fedvul.study.tables import Table
from fedvul.study.workers import local_workers, ray_workers


@dataclass(frozen=True)
class Options:
    out: Path | None = None
    seeds: str | None = None
    parts: Sequence[str] = ()  # none is all
    jobs: int = 0  # 0 suits the machine
    ray: bool = False
    estimate: bool = True


class Outcome(NamedTuple):
    tables: list[Table]
    failures: dict[str, str]  # the message for each cell that failed
    report: Path | None


class Campaign:
    """A study with its folder. Making one checks every key, and writes nothing."""

    def __init__(self, path: Path, overrides: Overrides, options: Options, need_data: bool = True) -> None:
        show_logs()
        self.study, self.options = read_study(user_path(path), options.seeds), options
        self.folder = StudyFolder(user_path(options.out or Path("runs", self.study.name)))
        self.folder.refuse_if_foreign()
        names = [part.name for part in self.study.parts]
        if odd := [name for name in options.parts if name not in names]:
            raise InputError(f"--part: {path} has no part {odd[0]!r}. {suggest(odd[0], names)}")
        self.cells = plan(self.study, flattened(dict(override_pairs(overrides)).items()), need_data, options.ray)
        self.runs: dict[str, Cell] = {}
        for cell in self.cells:
            if cell.part in (options.parts or names):
                self.runs.setdefault(cell.id, cell)
        self._errors: dict[str, str] = {}

    @property
    def pending(self) -> list[Cell]:
        return [cell for cell in self.runs.values() if not self.folder.is_done(cell.id)]

    def size(self) -> str:
        seeds, left = len(self.study.seeds), len(self.pending)
        grid = f"{counted(len(self.runs) // seeds, 'setting')} x {counted(seeds, 'seed')}"
        return (
            f"{self.study.title}: {counted(len(self.runs), 'run')} ({grid}), "
            f"{len(self.runs) - left:,} finished and {left:,} to do."
        )

    def rehearse(self) -> str:
        """The estimate alone."""
        with self._workers() as pool:
            return self._forecast(pool)[1]

    def run(self) -> Outcome:
        log.info("%s Folder: %s", self.size(), self.folder.path)
        try:
            with RunFolder(self.folder.path).locked():
                self._write_manifest()
                if self.pending:
                    with self._workers() as pool:
                        self._run_pending(pool)
                tables = write_tables(self.folder)
                report = write_report_or_warn(self.folder.path)
        except KeyboardInterrupt:
            raise Interrupted("Interrupted. The same command goes on from here.") from None
        return Outcome(tables, {str(self.runs[name]): error for name, error in self._errors.items()}, report)

    def _workers(self) -> AbstractContextManager[Pool]:
        configs, jobs = [cell.config for cell in self.runs.values()], self.options.jobs
        first, cores = configs[0], usable_cores()
        each = max((own.federate.process_num or cores) * (own.federate.threads_per_client or cores) for own in configs)
        if self.options.ray:
            shared = self.folder.manifest if self.folder.manifest.exists() else Path.cwd()
            return ray_workers(first.ray, jobs, min(each, cores), shared)
        if any(own.federate.mode != "standalone" for own in configs):
            room = 1  # such a run spreads out by itself
        elif choose_device(first.run.use_gpu, first.run.device).type == "cuda":
            room = torch.cuda.device_count() if first.run.device == "auto" else 1
        else:
            room = max(1, cores // each)
        return local_workers(jobs or room, first.run, "Lower --jobs.")

    def _forecast(self, pool: Pool) -> tuple[dict[str, float], str]:
        """Each run's seconds, and a sentence. Unless the user chose it, the pool shrinks to fit the memory."""
        pending = self.pending
        seconds, memory = estimate(pending, pool)
        if not seconds:
            return {}, "There is no estimate, since no run could be timed."
        if not (self.options.jobs or self.options.ray):
            pool.size = min(pool.size, machine.processes_that_fit(memory))
        total, untimed = sum(seconds.values()), len(pending) - len(seconds)
        return seconds, (
            f"Roughly {duration(max(total / pool.size, *seconds.values()))} with {pool.size} at a time "
            f"({duration(total)} of work){f', and {untimed:,} runs that could not be timed' * bool(untimed)}."
        )

    def _run_pending(self, pool: Pool) -> None:
        weights: dict[str, float] = {}
        if self.options.estimate:
            weights, sentence = self._forecast(pool)
            log.info("%s", sentence)
        home, pending = StudyFolder(self.folder.path.resolve()), self.pending
        usual = sum(weights.values()) / len(weights) if weights else 1.0
        left = {cell.id: weights.get(cell.id, usual) for cell in pending}
        jobs = [Job(cell.values, home.run(cell.id), home.log(cell.id), self.study.keep) for cell in pending]
        began, worked = time.monotonic(), 0.0
        for done, (job, outcome) in enumerate(pool.map(do_job, jobs, self._show_rounds), start=1):
            cell = self.runs[job.folder.name]
            worked += left.pop(cell.id)
            if isinstance(outcome, Failure):
                self._errors[cell.id] = outcome.message
                log.warning("[%d/%d] %s failed: %s", done, len(jobs), cell, outcome.message)
                with job.open_log() as file:
                    print(outcome.trace or f"Error: {outcome.message}", file=file)
            else:
                to_go = duration((time.monotonic() - began) * sum(left.values()) / worked)
                log.info("[%d/%d] %s is done%s.", done, len(jobs), cell, f"; about {to_go} to go" * bool(left))
            self._write_manifest()

    def _show_rounds(self, jobs: list[Job]) -> None:
        for job in jobs:
            cell, metrics = self.runs[job.folder.name], RunFolder(job.folder).metrics
            rounds = metrics.read_bytes().count(b"\n") if metrics.exists() else 0
            log.info("%s: %d of %d rounds.", cell, rounds, cell.config.federate.total_round_num)

    def _write_manifest(self) -> None:
        parts = [
            {"name": part.name, "title": part.title, "axes": {axis: list(own) for axis, own in part.axes.items()}}
            | {"baseline": part.baseline, "metrics": part.metrics, "tables": list(map(asdict, part.tables))}
            for part in self.study.parts
        ]
        about = {"name": self.study.name, "title": self.study.title, "seeds": self.study.seeds}
        self.folder.write(about | {"parts": parts, "cells": list(map(self._entry, self.cells))})

    def _entry(self, cell: Cell) -> dict[str, Any]:
        error = self._errors.get(cell.id)
        return {
            "part": cell.part,
            "labels": cell.labels,
            "seed": cell.seed,
            "values": {key: _typed(cell, key) for key in cell.varied},
            "folder": self.folder.run(cell.id).relative_to(self.folder.path).as_posix(),
            "status": "done" if self.folder.is_done(cell.id) else "failed" if error else "pending",
            "error": error,
        }


def _typed(cell: Cell, key: str) -> Any:
    """An option of a method that this cell does not use stays as it was written."""
    parent, _, entry = key.rpartition(".")
    entries = cell.config.values.get(parent)
    return entries[entry] if isinstance(entries, dict) else cell.config.values.get(key, cell.values[key])
