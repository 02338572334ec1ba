"""The best round is chosen on validation data alone."""

from dataclasses import dataclass, field
from typing import Any

from fedvul.core.codec import wire_type
from fedvul.core.tensors import Tensors
from fedvul.models.tasks.problem import Verdict
from fedvul.workers.server import EarlyStopSettings


@wire_type("best_round")
@dataclass
class BestRound:
    """This record holds the round with the best validation score so far, and what early stopping needs."""

    round: int = 0
    merit: float | None = None  #: the validation score
    figures: dict[str, float | None] = field(default_factory=dict)
    threshold: float | None = None
    model: Tensors = field(default_factory=dict)
    #: This is the score at the last gain of more than early_stop.delta, and `stale` counts the validations since.
    milestone: float | None = None
    stale: int = 0
    calibration: dict[str, Any] | None = None
    recent: list[float] = field(default_factory=list)  #: the latest scores, under improve_indicator_mode mean

    def consider(self, round: int, verdict: Verdict, model: Tensors, early_stop: EarlyStopSettings) -> None:
        """Keeps the earliest of the best rounds, or the latest round if there is no validation data."""
        score = verdict.merit
        if score is None or self.merit is None or score > self.merit:
            self.round, self.model = round, model
            self.merit, self.figures, self.threshold, self.calibration = verdict
        if score is None or self.milestone is None or score > self.milestone + early_stop.delta:
            self.milestone, self.stale = score, 0
        else:
            self.stale += 1
        if early_stop.improve_indicator_mode == "mean" and score is not None:
            self.recent = [*self.recent, score][-early_stop.patience - 1 :]

    def out_of_patience(self, early_stop: EarlyStopSettings) -> bool:
        if early_stop.improve_indicator_mode == "mean":
            *before, latest = self.recent or [0.0]
            return 0 < early_stop.patience <= len(before) and latest + early_stop.delta < sum(before) / len(before)
        return 0 < early_stop.patience <= self.stale
