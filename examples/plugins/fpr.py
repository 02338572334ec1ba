# fpr.py: eval.metrics fpr
"""A metric is computed from summed counts, so it serves validation across clients as well as the final test.

It returns None where it is undefined.
"""

import fedvul


@fedvul.register_metric("fpr")
class FalsePositiveRate(fedvul.Metric):
    """The share of safe functions that are flagged."""

    def compute(self, outcome) -> float | None:
        safe = outcome.confusion[0]
        return float(safe[1:].sum() / safe.sum()) if safe.sum() else None
