"""Each module describes one transformer architecture to the fast path and the training schemes."""

from typing import Any

from fedvul.models.transformer.families.base import Family
from fedvul.models.transformer.families.bert import Bert, Roberta
from fedvul.models.transformer.families.gpt2 import Gpt2
from fedvul.models.transformer.families.llama import Llama, Mistral, Qwen
from fedvul.models.transformer.families.modernbert import ModernBert
from fedvul.models.transformer.families.opt import Opt
from fedvul.models.transformer.families.t5 import T5

_FAMILIES = {
    "bert": Bert,
    "roberta": Roberta,
    "xlm-roberta": Roberta,
    "gpt2": Gpt2,
    "opt": Opt,
    "t5": T5,
    "modernbert": ModernBert,
    "llama": Llama,
    "mistral": Mistral,
    "qwen2": Qwen,
    "qwen3": Qwen,
}


def family_of(config: Any) -> type[Family] | None:
    """Returns the family, or None for an architecture or unusual variant that only its own forward pass can run."""
    unusual = (
        getattr(config, "layerdrop", 0)
        or getattr(config, "add_cross_attention", False)
        or getattr(config, "position_embedding_type", "absolute") != "absolute"
        or ("bert" in config.model_type and getattr(config, "is_decoder", False))
        or (config.model_type in ("llama", "mistral", "qwen2", "qwen3") and not getattr(config, "is_causal", True))
        or "longrope" in str(getattr(config, "rope_parameters", ""))  # Its angles depend on the longest in a batch.
    )
    return None if unusual else _FAMILIES.get(config.model_type)
