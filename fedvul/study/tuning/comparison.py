"""Searchers side by side on a finished grid, at an equal budget of simulated time."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from os import PathLike

import numpy as np

from fedvul.config.loading import Overrides, Source, load_config
from fedvul.config.search import Scheduler, SearchSettings
from fedvul.core.errors import InputError
from fedvul.core.progress import show_logs, track
from fedvul.core.storage import user_path
from fedvul.core.streams import stream_seed
from fedvul.study.tuning.lookup import Surrogate, Table
from fedvul.study.tuning.objective import Objective
from fedvul.study.tuning.schedulers import RATE, Search, Step

#: A table holds no weights, which population-based training and FedEx would need.
SEARCHERS: tuple[Scheduler, ...] = ("rs", "tpe", "sha", "hb")
#: The shares of the budget at which searchers are compared.
MARKS = (0.25, 0.5, 1.0)


@dataclass(frozen=True)
class Comparison:
    metric: str
    keys: list[str]
    points: int
    best: float  # of the whole grid
    seconds: float  # the budget
    found: dict[str, np.ndarray]  # for each searcher, the best score by [repeat, mark]; NaN before the first
    surrogate_error: float | None


class _OutOfTime(Exception):
    pass


class _Replay:
    """Takes the place of training, one trial at a time."""

    def __init__(self, table: Table, curves: Table | Surrogate, objective: Objective, budget: float) -> None:
        self._table, self._curves, self._objective, self._budget = table, curves, objective, budget
        self._clock = 0.0
        self._seen: list[tuple[float, float]] = []  # (when, score)

    def advance(self, steps: list[Step]) -> list[Step]:
        done = []
        for step in steps:
            scores, seconds = self._curves({RATE: 1.0} | step.values)
            start, end = map(self._table.stop_for, (step.start, step.end))
            self._seen += zip(self._clock + seconds[start:end].cumsum(), scores[start:end], strict=True)
            self._clock += seconds[start:end].sum()
            if self._clock >= self._budget:
                raise _OutOfTime
            done.append(replace(step, best=float(scores[end - 1])))
        return done

    def best_by(self, share: float) -> float:
        scores = (score for when, score in self._seen if when <= share * self._budget * (1 + 1e-9))
        return min(scores, key=self._objective.cost, default=np.nan)


def compare(
    grid: str | PathLike[str],
    config_or_path: Source = None,
    overrides: Overrides = None,
    *,
    surrogate: bool = False,
    runs: int = 8,
    repeats: int = 20,
) -> Comparison:
    """The budget is the mean time of `runs` whole runs. A searcher that ends within it starts again."""
    show_logs()
    config = load_config(config_or_path, overrides)
    settings: SearchSettings = config.section("hpo")
    objective = Objective.of(settings)
    table = Table(user_path(grid), objective, settings.time)
    curves = Surrogate(table, config.seed) if surrogate else table
    space, budget = dict(curves.space), runs * float(table.curves[:, 1].sum(axis=1).mean())
    on_rate = settings.sha.resource == "sample_client_rate"
    if on_rate and (space.pop(RATE, None) is None or not space):
        raise InputError(f"hpo.sha.resource sample_client_rate needs a grid over {RATE} and at least one other key.")

    def search(searcher: Scheduler, seed: int) -> Search:
        # To the others, the budgets of sha would mean something else.
        sha = replace(settings.sha, budgets=settings.sha.budgets if searcher == "sha" else (), iter=0)
        own = replace(settings, scheduler=searcher, sha=sha, num_workers=0)
        if searcher in ("rs", "tpe"):
            own = replace(own, sha=replace(sha, resource="rounds"), init_cand_num=100 * runs)
        made = Search(own, space, objective, table.rounds, seed)
        if made.length(Step(0, {}, table.rounds)) > table.rounds:
            raise InputError(
                f"The grid has {table.rounds} rounds, too few for {searcher}. Lower hpo.sha.budgets or "
                "hpo.init_cand_num, or raise hpo.sha.elim_rate."
            )
        return made

    found: dict[str, list[list[float]]] = {searcher: [] for searcher in SEARCHERS}
    for repeat in track(range(repeats), "Searching", repeats):
        for searcher in SEARCHERS:
            replay = _Replay(table, curves, objective, budget)
            with suppress(_OutOfTime):
                for attempt in count():
                    search(searcher, stream_seed(config.seed, "repeat", repeat, attempt)).run(replay.advance)
            found[searcher].append([replay.best_by(mark) for mark in MARKS])
    best = float(min(table.curves[:, 0, -1], key=objective.cost))
    error = curves.error() if isinstance(curves, Surrogate) else None
    scores = {searcher: np.array(rows) for searcher, rows in found.items()}
    return Comparison(objective.name, list(table.axes), len(table.points), best, budget, scores, error)
