"""Randomly initialised checkpoints have the shapes of real ones, and need no download. Their tokens are synthetic."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fedvul.data.features import Features
from fedvul.models.batch import Examples

_SPECIAL = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_FIRST_WORD = 3


def _shape(kind: str, words: int, width: int, inner: int, layers: int, heads: int, **others: Any) -> dict[str, Any]:
    sizes = {
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
    }
    return {"model_type": kind, "vocab_size": words, **sizes, **_SPECIAL, **others}


_ENCODER = {"cls_token_id": 1, "sep_token_id": 2, "classifier_pooling": "mean"}
SHAPES = {
    "BERT-base": _shape("bert", 30522, 768, 3072, 12, 12),
    "ModernBERT-base": _shape("modernbert", 50368, 768, 1152, 22, 12, **_ENCODER),
    "SmolLM2-135M": _shape("llama", 49152, 576, 1536, 30, 9, num_key_value_heads=3),
    "Llama-1B": _shape("llama", 128256, 2048, 8192, 16, 32, num_key_value_heads=8),
}


def toy(shape: dict[str, Any], narrower: int = 64, layers: int = 5) -> dict[str, Any]:
    """Returns the same architecture, so many times narrower."""
    sizes = {key: 8 * -(-shape[key] // (8 * narrower)) for key in ("vocab_size", "hidden_size", "intermediate_size")}
    grouped = {"num_key_value_heads": 2} if "num_key_value_heads" in shape else {}
    return shape | sizes | grouped | {"num_hidden_layers": layers, "num_attention_heads": 4}


def save_random_checkpoint(shape: dict[str, Any], folder: Path, device: torch.device) -> None:
    """The weights are drawn on the device, and stored in bfloat16."""
    import tokenizers
    import transformers

    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    with device:
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(**shape), dtype=torch.bfloat16)
    model.save_pretrained(folder)
    words = tokenizers.models.WordLevel({word: number for number, word in enumerate(["<pad>", *"?.abc"])}, "?")
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="<pad>"
    ).save_pretrained(folder)


def reference_lengths(count: int) -> np.ndarray:
    """Like Devign's functions, these are log-normal, and average about 315 tokens once they are cut to 512."""
    from scipy.stats import lognorm

    lengths = lognorm(1.0, scale=305).ppf((np.arange(count) + 0.5) / count).clip(16, 512).astype(int)
    return np.random.default_rng(0).permutation(lengths)


def random_examples(shape: dict[str, Any], lengths: np.ndarray) -> Examples:
    rng = np.random.default_rng(0)
    features = Features.of_inputs([rng.integers(_FIRST_WORD, shape["vocab_size"], length) for length in lengths])
    return Examples(replace(features, lengths=lengths), np.arange(len(lengths)) % 2, np.arange(len(lengths)))
