"""A fact is evidence if the weights of its features add up to more than zero."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fedvul.analysis.facts.fact import Fact
from fedvul.core.yaml_text import parse_own_yaml


@dataclass(frozen=True)
class Weights:
    of_feature: Mapping[str, float]

    def logit(self, fact: Fact) -> float:
        return sum(self.of_feature.get(feature, 0.0) for feature in fact.features)

    def probability(self, fact: Fact) -> float:
        return (1 + math.tanh(self.logit(fact) / 2)) / 2

    def is_evidence(self, fact: Fact) -> bool:
        return self.logit(fact) > 0


@cache
def built_in_weights() -> Weights:
    weights: dict[str, float] = {}
    for path in sorted(Path(__file__).with_name("built_in_weights").glob("*.yaml")):
        table = parse_own_yaml(path.read_text(encoding="utf-8"))
        weights |= {feature: float(weight) for features, weight in table.items() for feature in features.split()}
    return Weights(weights)
