"""Learned flow weights are the weights that a model started from, and a change for each hashed feature."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

from fedvul.analysis.facts.fact import Fact
from fedvul.analysis.facts.weights import Weights
from fedvul.data.flow_rows import Weighed


def buckets_of(group: str, features: Iterable[str], count: int) -> list[int]:
    """Gives each feature's place among `count` changes. Exported models rely on it, so it can never change."""
    keys = (f"{group} {feature}".encode(errors="replace") for feature in features)
    return [int.from_bytes(blake2b(key, digest_size=4).digest()) % count for key in keys]


@dataclass(frozen=True)
class LearnedWeights(Weights):
    changes: Sequence[float]

    @classmethod
    def of_export(cls, config: Mapping[str, Any], content: bytes) -> "LearnedWeights":
        """Reads a model's keys and its file of tensors. A mixture gives the weighted mean of its components."""
        import safetensors.numpy

        tensors = safetensors.numpy.load(content)
        shares = {f"components.{index}.": share for index, share in enumerate(tensors.get("shares", ()))} or {"": 1}
        changes: Any = sum(share * tensors[f"{prefix}weight"] for prefix, share in shares.items())
        return cls(config["flow_weights.start"], changes.tolist())

    def logit(self, fact: Fact) -> float:
        buckets = buckets_of(Weighed.of(fact).group, fact.features, len(self.changes))
        return super().logit(fact) + sum(self.changes[bucket] for bucket in buckets)
