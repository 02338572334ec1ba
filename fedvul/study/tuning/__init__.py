"""Tuning searches for hyper-parameters on validation data alone."""

from fedvul.core.errors import require

require("tune", "fedvul tune", "optuna")

from fedvul.study.tuning.comparison import compare  # noqa: E402
from fedvul.study.tuning.tuner import Tuned, tune  # noqa: E402

__all__ = ["Tuned", "compare", "tune"]
