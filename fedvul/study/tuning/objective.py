"""The figure that a search improves."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fedvul.config.search import SearchSettings
from fedvul.core.errors import InputError, suggest
from fedvul.core.progress import log
from fedvul.results.metrics.fairness import lower_is_better

#: FederatedScope's ways of summing clients up. The figures here are of all validation examples together.
_POOLED, _UNWEIGHTED = ("", "client_summarized_weighted_avg", "server_global_eval"), "client_summarized_avg"


@dataclass(frozen=True)
class Objective:
    name: str
    larger_better: bool

    @classmethod
    def of(cls, settings: SearchSettings) -> "Objective":
        group, _, name = settings.metric.lower().rpartition(".")
        if not name.startswith("val_"):
            raise InputError(f"hpo.metric {settings.metric}: a search uses validation only. Name a val_ figure.")
        if group == _UNWEIGHTED:
            log.warning("hpo.metric %s: clients count by their validation examples here, not equally.", settings.metric)
        elif group not in _POOLED:
            raise InputError(f"hpo.metric {settings.metric}: there are no {group} figures. Write {name} alone.")
        usual = not lower_is_better(name)
        # FederatedScope's `loss` is the sum, which ranks as the mean does.
        name = "val_avg_loss" if name == "val_loss" else name
        return cls(name, usual if settings.larger_better is None else settings.larger_better)

    def require_among(self, figures: Collection[str]) -> None:
        if self.name not in figures:
            raise InputError(f"hpo.metric: these runs have no {self.name}. {suggest(self.name, figures)}")

    def cost(self, score: float | None) -> float:
        """Sorts the best first, and a failure last."""
        return math.inf if score is None else -score if self.larger_better else score

    def scores(self, history: Iterable[Mapping[str, Any]]) -> tuple[float | None, float | None]:
        """The best of a run's rounds, and the latest."""
        found = [value for line in history if (value := line.get(self.name)) is not None and math.isfinite(value)]
        return (min(found, key=self.cost), found[-1]) if found else (None, None)
