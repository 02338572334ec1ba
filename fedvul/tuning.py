"""This is the public path of hyper-parameter search, which lives in `fedvul.study.tuning`."""

from fedvul.study.tuning import Tuned, compare, tune

__all__ = ["Tuned", "compare", "tune"]
