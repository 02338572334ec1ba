"""How much arithmetic a workload needs, and how fast this machine multiplies matrices."""

import statistics
import time
from collections.abc import Callable

import numpy as np
import torch

from benchmarks.workload import MAX_TOKENS, Workload


def product_rates(size: int = 2048, seconds: float = 2.0) -> dict[str, float]:
    """Floating-point operations a second in float32 on all cores, by library."""
    left, right = torch.randn(2, size, size)

    def rate(multiply: Callable[[], object]) -> float:
        times: list[float] = []
        while sum(times) < seconds:
            started = time.perf_counter()
            multiply()
            times.append(time.perf_counter() - started)
        return 2 * size**3 / statistics.median(times)

    return {"torch": rate(lambda: left @ right), "NumPy": rate(lambda: left.numpy() @ right.numpy())}


def operations_a_sample(work: Workload, functions: list[str]) -> float | None:
    """Of the products that a LoRA step of a BERT or RoBERTa cannot do without, on real tokens.

    The fast path all but skips the last layer, so that is left out: this is below the usual four a weight and token.
    """
    from transformers import AutoConfig, AutoTokenizer

    config = AutoConfig.from_pretrained(work.model)
    if work.scheme != "lora" or config.model_type not in ("bert", "roberta"):
        return None
    ids = AutoTokenizer.from_pretrained(work.model)(functions, truncation=True, max_length=MAX_TOKENS)["input_ids"]
    tokens, width = np.array(list(map(len, ids))), config.hidden_size
    projection, attention = 2 * tokens * width**2, 2 * tokens**2 * width  # one product of each kind
    layer = 2 * (4 + 2 * config.intermediate_size / width) * projection + 6 * attention
    below_the_first_adapter = 3 * projection + attention
    return float(np.mean((config.num_hidden_layers - 1) * layer - below_the_first_adapter))
