"""Choosing a round, on validation data alone."""

from dataclasses import dataclass, field
from typing import Any

from fedvul.core.codec import wire_type
from fedvul.core.tensors import Tensors
from fedvul.models.tasks.problem import Verdict
from fedvul.workers.server import EarlyStopSettings


@wire_type("best_round")
@dataclass
class BestRound:
    round: int = 0
    merit: float | None = None
    figures: dict[str, float | None] = field(default_factory=dict)
    threshold: float | None = None
    model: Tensors = field(default_factory=dict)
    #: The merit at the last gain of more than early_stop.delta, and the validations since.
    milestone: float | None = None
    stale: int = 0
    calibration: dict[str, Any] | None = None
    #: The latest merits, under early_stop.improve_indicator_mode mean.
    recent: list[float] = field(default_factory=list)

    def consider(self, round: int, verdict: Verdict, model: Tensors, early_stop: EarlyStopSettings) -> None:
        """Keeps the earliest of the best rounds; with no validation data, the latest round."""
        merit = verdict.merit
        if merit is None or self.merit is None or merit > self.merit:
            self.round, self.model = round, model
            self.merit, self.figures, self.threshold, self.calibration = verdict
        if merit is None or self.milestone is None or merit > self.milestone + early_stop.delta:
            self.milestone, self.stale = merit, 0
        else:
            self.stale += 1
        if early_stop.improve_indicator_mode == "mean" and merit is not None:
            self.recent = [*self.recent, merit][-early_stop.patience - 1 :]

    def out_of_patience(self, early_stop: EarlyStopSettings) -> bool:
        if early_stop.improve_indicator_mode == "mean":
            *before, latest = self.recent or [0.0]
            return 0 < early_stop.patience <= len(before) and latest + early_stop.delta < sum(before) / len(before)
        return 0 < early_stop.patience <= self.stale
