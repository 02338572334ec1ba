import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from fedvul.core.errors import InputError
from fedvul.core.fields import option
from fedvul.data.samples import Samples
from fedvul.models.tasks.detection import LEFT_OUT, Detection
from fedvul.models.tasks.problem import register_problem
from fedvul.results.metrics.breakdowns import UNKNOWN_CWE, first_cwe

SAFE = "safe"
_CWE = re.compile(r"(CWE-)?[0-9]{1,6}", re.IGNORECASE)


@register_problem("cwe")
@dataclass
class Cwe(Detection):
    """Safe, or a vulnerable function's first CWE, as in the VulFed study. Rounds are chosen by macro F1."""

    min_count: int = option(100, "CWEs with fewer vulnerable functions are left out.", at_least=1)
    names: tuple[str, ...] = option((), "The CWEs to tell apart, in place of min_count. A deployment needs them.")

    thresholded = False

    def agreed_classes(self) -> tuple[str, ...]:
        if not self.names:
            raise InputError("data.task cwe: the sites must agree on their classes beforehand. List them in cwe.names.")
        if odd := next((name for name in self.names if not _CWE.fullmatch(name)), None):
            raise InputError(f"cwe.names: {odd!r} is not a CWE. Write it as CWE-89 or 89.")
        return _in_order({f"CWE-{int(name.upper().removeprefix('CWE-'))}" for name in self.names})

    def find_classes(self, samples: Samples) -> tuple[str, ...]:
        if self.names:
            return self.agreed_classes()
        sizes = Counter(name for name in _class_names(samples) if name != SAFE)
        named = {name: size for name, size in sizes.items() if name != UNKNOWN_CWE}
        if not named:
            raise InputError("data.task cwe: no vulnerable function in this data has a CWE. Use data.task binary.")
        if max(named.values()) < self.min_count:
            raise InputError(
                f"cwe.min_count {self.min_count} leaves no CWE: the largest has {max(named.values())} vulnerable "
                "functions. Lower it."
            )
        return _in_order({name for name, size in sizes.items() if size >= self.min_count})

    def labels(self, samples: Samples) -> np.ndarray:
        index = {name: position for position, name in enumerate(self.classes)}
        return np.array([index.get(name, LEFT_OUT) for name in _class_names(samples)], dtype=np.int64)


def _in_order(cwes: set[str]) -> tuple[str, ...]:
    return (SAFE, *sorted(cwes, key=lambda name: (len(name), name)))


def _class_names(samples: Samples) -> list[str]:
    # The target decides: safe rows often carry the CWE of the commit that they came from.
    rows = zip(samples.column("label"), samples.table["cwes"].to_pylist(), strict=True)
    return [first_cwe(cwes) if vulnerable else SAFE for vulnerable, cwes in rows]
