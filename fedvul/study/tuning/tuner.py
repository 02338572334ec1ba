"""A search from start to finish: `fedvul tune`."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedvul.config.loading import Overrides, Source
from fedvul.config.resolved import Config
from fedvul.core.errors import InputError, Interrupted, RunError
from fedvul.core.progress import log, show_logs
from fedvul.core.storage import user_path, write_bytes
from fedvul.data.tables.writing import write_table
from fedvul.results.run_folder import RunFolder
from fedvul.study.tuning.objective import Objective
from fedvul.study.tuning.recipe import Recipe
from fedvul.study.tuning.schedulers import RATE, ROUNDS, Search
from fedvul.study.tuning.trials import Trials
from fedvul.study.workers import local_workers


@dataclass(frozen=True)
class Tuned:
    folder: Path
    metric: str
    score: float
    values: dict[str, Any]  # the best; under FedEx, with the likeliest arm's
    run: Path  # the best trial's run folder, which `fedvul.resume` exports and tests
    trials: list[dict[str, Any]]  # as in trials.csv
    rounds: int  # spent in all
    tasks: int

    @property
    def config(self) -> Path:
        return self.folder / "best.yaml"


def tune(config_or_path: Source = None, overrides: Overrides = None, *, client_cfg: Source = None) -> Tuned:
    """Searches as the `hpo.*` keys say. Called again with the same config, it goes on from where it stopped."""
    show_logs()
    recipe = Recipe(config_or_path, overrides, client_cfg)
    base, settings = recipe.base, recipe.settings
    show_logs(base.run.verbose)
    objective, folder = Objective.of(settings), _working_folder(base, config_or_path)
    search = Search(settings, recipe.candidate_space, objective, base[ROUNDS], base.seed)
    pool = (
        local_workers(jobs, base.run, "Lower hpo.num_workers.") if (jobs := settings.num_workers) > 1 else nullcontext()
    )
    try:
        with RunFolder(folder).locked(), pool as lanes:
            trials = Trials(folder, recipe, search, lanes)
            goal = f"{'highest' if objective.larger_better else 'lowest'} {objective.name}"
            log.info("Search folder: %s; %s for the %s.", folder, settings.scheduler, goal)
            finalists = search.run(trials.advance)
            rows = _rows(trials.entries, [step.trial for step in finalists], search)
            write_table(folder / "trials.csv", rows)
            if not finalists:
                raise RunError(f"No trial finished; {folder / 'trials.csv'} says why. {rows[0]['error'] or ''}".strip())
            best = finalists[0]
            arm = next(entry for entry in reversed(trials.entries) if entry["trial"] == best.trial)["fedex_likeliest"]
            values = {key: value for key, value in best.values.items() if key != RATE or key in recipe.space}
            config = recipe.config(best.trial, values).with_values(arm | {"outdir": ""})
            write_bytes(folder / "best.yaml", config.as_node().dump(allow_unicode=True).encode())
    except KeyboardInterrupt:
        raise Interrupted("Interrupted. The same command continues the search.") from None
    spent = (sum(entry[name] for entry in trials.entries) for name in ("rounds", "tasks"))
    score = rows[0][objective.name]
    return Tuned(folder, objective.name, score, values | arm, trials.folder_of(best.trial).path, rows, *spent)


def _working_folder(config: Config, source: Source) -> Path:
    of_a_run = RunFolder(user_path(config.run.outdir)).has_config(source)
    folder = user_path(config.hpo.working_folder or ("" if of_a_run else config.run.outdir) or "hpo")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Set hpo.working_folder to a folder.")
    return folder


def _rows(entries: list[dict[str, Any]], finalists: list[int], search: Search) -> list[dict[str, Any]]:
    """A row for each trial: the finalists in order, then those that trained longest, then the failures."""
    last = {entry["trial"]: entry for entry in entries}
    parents = {entry["trial"]: entry["parent"] for entry in entries if entry["parent"]}
    keys = dict.fromkeys(key for entry in entries for key in entry["values"] | entry["fedex_likeliest"])
    rows = [
        {"trial": trial, search.objective.name: entry[search.judged_by], "round": entry["start"] + entry["rounds"]}
        | keys | entry["values"] | entry["fedex_likeliest"]
        | {"copied_from": parents.get(trial), "error": entry["error"]}
        for trial, entry in last.items()
    ]  # fmt: skip
    places = {trial: place for place, trial in enumerate(finalists)}

    def order(row: dict[str, Any]) -> tuple[float, ...]:
        cost = search.objective.cost(row[search.objective.name])
        return places.get(row["trial"], len(places)), bool(row["error"]), -row["round"], cost

    return sorted(rows, key=order)
