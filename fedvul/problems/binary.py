"""The task `binary`."""

from dataclasses import dataclass

import numpy as np

from fedvul.data.samples import Samples
from fedvul.problems.detection import Detection
from fedvul.trainer.problem import register_problem


@register_problem("binary")
@dataclass
class Binary(Detection):
    """Vulnerable or safe. Rounds are chosen by ROC-AUC."""

    thresholded = True

    def find_classes(self, samples: Samples) -> tuple[str, ...]:
        return ("safe", "vulnerable")

    def labels(self, samples: Samples) -> np.ndarray:
        return samples.column("label").astype(np.int64)
