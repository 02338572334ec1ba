"""Carrying out a search's steps as real runs, each in an ordinary run folder, and keeping a journal of them."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

from fedvul.config.resolved import Config
from fedvul.core.errors import FedvulError, InputError, RunError
from fedvul.core.plugins import import_plugins
from fedvul.core.pool import Failure, Pool, WorkerDied, usable_cores
from fedvul.core.progress import log, quiet, sparing_logs
from fedvul.core.storage import read_versioned_json, replacing, write_json
from fedvul.results.run_folder import RunFolder
from fedvul.runtime.checkpoint import Checkpoint
from fedvul.runtime.display import announce_data
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.identity import refuse_changes, settings_of
from fedvul.runtime.simulation.simulate import train_only
from fedvul.study.tuning.recipe import Recipe
from fedvul.study.tuning.schedulers import ROUNDS, Search, Step

FORMAT_VERSION = 1


class _Job(NamedTuple):
    step: Step
    config: Config
    in_worker: bool


class Trials:
    def __init__(self, folder: Path, recipe: Recipe, search: Search, workers: Pool | None) -> None:
        self._folder, self._recipe, self._search, self._workers = folder, recipe, search, workers
        self._file = folder / "search.json"
        self._identity = json.loads(json.dumps(_identity(recipe, search)))
        saved = read_versioned_json(self._file, FORMAT_VERSION) if self._file.exists() else {}
        if not saved and any((folder / name).exists() for name in ("config.yaml", "study.json", "trials", "best.yaml")):
            raise InputError(f"{folder} holds other work, which is never overwritten. Set hpo.working_folder.")
        self._saved_identity, self._checked = saved.get("identity", {}), False
        self._refuse_changes()
        #: What became of each step, by (trial, end).
        self._journal: dict[tuple[int, int], dict[str, Any]] = {
            (s["trial"], s["end"]): s for s in saved.get("steps", [])
        }
        #: The entries of this search, in its order.
        self.entries: list[dict[str, Any]] = []
        if self._journal:
            log.info("Resuming: %d stretches of training are done.", len(self._journal))

    def folder_of(self, trial: int) -> RunFolder:
        return RunFolder(self._folder / "trials" / f"{trial:03}")

    def advance(self, steps: list[Step]) -> list[Step]:
        """A step in the journal is not done again, and one that was cut short goes on from its checkpoint."""
        if steps and not self._checked:
            self._check_before_training(steps)
        due = []
        for step in steps:
            if entry := self._journal.get((step.trial, step.end)):
                if entry["values"] != step.values:
                    raise InputError(
                        f"Cannot resume: trial {step.trial} in {self._folder} had other values than are drawn now. "
                        "Use the release of Optuna that began the search, or set hpo.working_folder."
                    )
                continue
            try:
                due.append(_Job(step, self._config(step), self._workers is not None))
            except InputError as fault:  # values that are each sound, and do not go together
                self._note(step, str(fault))
            else:
                self._inherit(step)
        for step, failure in self._train(due):
            self._note(step, failure)
        self.entries += (entries := [self._journal[step.trial, step.end] for step in steps])
        return [Step(**{item.name: entry[item.name] for item in fields(Step)}) for entry in entries]

    def _config(self, step: Step) -> Config:
        # An asynchronous run waits for its validation in its last round alone.
        length = step.end if self._recipe.base.asyn.use else self._search.length(step)
        config = self._recipe.config(step.trial, step.values | {ROUNDS: length})
        own: dict[str, Any] = {"outdir": str(self.folder_of(step.trial).path.resolve())}
        if self._workers:
            threads = max(1, usable_cores() // self._workers.size)
            shares = {"federate.process_num": 1, "federate.threads_per_client": threads}
            own |= {key: config[key] or share for key, share in shares.items()}
        return config.with_values(own)

    def _inherit(self, step: Step) -> None:
        """Every copy is made before any training, so that a parent is still as the last stage left it."""
        path = self.folder_of(step.trial).path
        if step.parent is not None and not path.exists():
            with replacing(path) as side:
                shutil.copytree(self.folder_of(step.parent).path, side, ignore=shutil.ignore_patterns(".*"))

    def _train(self, jobs: list[_Job]) -> Iterator[tuple[Step, str | None]]:
        def waiting(busy: list[_Job]) -> None:
            log.info("Under way: trials %s.", ", ".join(str(job.step.trial) for job in busy))

        outcomes = self._workers.map(_train, jobs, waiting) if self._workers else ((job, _train(job)) for job in jobs)
        for (step, *_), outcome in outcomes:
            if isinstance(outcome, Failure):
                outcome = RunError(f"{outcome.message} {outcome.trace}".strip())
            if isinstance(outcome, FedvulError):
                raise type(outcome)(f"Trial {step.trial}: {outcome}")
            yield step, outcome

    def _note(self, step: Step, failure: str | None) -> None:
        folder, objective = self.folder_of(step.trial), self._search.objective
        history = folder.history() if folder.metrics.exists() else []
        best, latest = (None, None) if failure else objective.scores(history)
        if best is None:
            failure = failure or f"{objective.name} was undefined in every round."
        fresh = history[step.start :]
        entry: dict[str, Any] = asdict(step) | {"best": best, "latest": latest, "error": failure}
        entry |= {"rounds": len(fresh), "tasks": sum(len(line["clients"]) for line in fresh)}
        entry["fedex_likeliest"] = history[-1].get("fedex_likeliest", {}) if history else {}
        self._journal[step.trial, step.end] = entry
        self._save()
        spent = f"{sum(done['rounds'] for done in self._journal.values()):,}/{self._search.planned_rounds():,} rounds"
        shown = step.values | entry["fedex_likeliest"]
        title = f"trial {step.trial} ({', '.join(f'{key} {value}' for key, value in shown.items())})"
        if failure:
            log.warning("%s: %s failed. %s", spent, title, failure)
        else:
            score = entry[self._search.judged_by]
            log.info("%s: %s has %s %.4f after round %d", spent, title, objective.name, score, len(history))

    def _check_before_training(self, steps: list[Step]) -> None:
        """Reads the data, which fills the cache for every trial, and sees that a run would have the figure."""
        faults = []
        for step in steps:
            try:
                config = self._config(step)
                break
            except InputError as fault:
                faults.append(fault)
        else:
            raise faults[0]
        experiment = Experiment(config)
        self._search.objective.require_among(_validation_figures(experiment))
        self._identity |= {"the data": experiment.data_sha256}
        self._refuse_changes()
        announce_data(experiment)
        self._checked = True
        self._save()

    def _refuse_changes(self) -> None:
        try:
            refuse_changes(self._saved_identity, self._identity)
        except InputError as error:
            change = str(error).partition(" since the run began")[0]
            raise InputError(
                f"{change} since the search in {self._folder} began. Restore it, or set hpo.working_folder."
            ) from None

    def _save(self) -> None:
        content = {"format_version": FORMAT_VERSION, "identity": self._identity, "steps": list(self._journal.values())}
        write_json(self._file, content)


def _identity(recipe: Recipe, search: Search) -> dict[str, Any]:
    """What decides the course of a search. More trials can be asked of one that runs them one after another."""
    free = {"hpo.use", "hpo.ss", "hpo.working_folder"}
    free |= {"hpo.init_cand_num", "hpo.sha.iter"} if search.kind in ("rs", "tpe") else set()
    free |= set() if search.kind == "tpe" else {"hpo.num_workers"}
    settings = {key: value for key, value in settings_of(recipe.base).items() if key not in free}
    settings |= {key: recipe.base[key] for key in (ROUNDS, "early_stop.patience", "model.pretrained")}
    return settings | {"the search space": [[key, asdict(dimension)] for key, dimension in recipe.space.items()]}


def _validation_figures(experiment: Experiment) -> list[str]:
    """Their names, from the untrained model on the smallest validation set."""
    sets = {client: data.val for client, data in experiment.clients.items() if len(data.val)}
    if not sets:
        raise InputError("A search needs validation data, and there is none. Give it a share in data.splits.")
    client, data = min(sets.items(), key=lambda entry: len(entry[1]))
    learner = experiment.federation.learner_of(client)
    counts = learner.problem.tally(learner.host.infer(data), data)
    return [f"val_{name}" for name in learner.problem.judge(counts).figures]


def _train(job: _Job) -> str | FedvulError | None:
    """Gives the reason if the trial itself failed, and an error if the search cannot go on."""
    config = job.config
    import_plugins(config.run.plugins)
    folder = RunFolder(Path(config.run.outdir))
    try:
        with folder.locked(), quiet() if job.in_worker else sparing_logs():
            Checkpoint(folder.checkpoint).release(job.step.values)
            train_only(config, folder, job.step.end)
    except FedvulError as error:
        machine_failed = isinstance(error, WorkerDied) or isinstance(error.__cause__, OSError)
        return error if machine_failed or isinstance(error, InputError) else str(error)
    return None
