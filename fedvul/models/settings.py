"""These are the `model.*` keys. A scan reads them without torch."""

from dataclasses import dataclass
from typing import Literal

from fedvul.core.fields import option

OTHER_RELEASE = "Use the releases of fedvul and any plug-ins that exported it."


@dataclass(frozen=True)
class ModelSettings:
    type: str = option("ngram", "The model; `fedvul list model` names them.")
    pretrained: str = option("", "A hub name or a folder, for `transformer` or to replace an alias's checkpoint.")
    revision: str = option(
        "", "A hub model's branch, tag or commit; a folder has none. The run and its export record the commit."
    )
    quantization: Literal["none", "int8", "nf4"] = option(
        "none", "Keeps a frozen backbone's dense layers in 8 or 4 bits. It needs the `quantization` extra."
    )
    max_length: int = option(
        0, "Positions in a sequence, special and virtual tokens included; 0 is the model's usual length.", at_least=0
    )
    long_functions: Literal["head", "head_tail", "windows"] = option(
        "head", "What is seen of a longer function: its start, both ends, or windows of which the worst counts."
    )
    max_windows: int = option(8, "The most windows that one function gets.", at_least=1)
    input_shape: tuple[int, ...] = option((), "Of data that is not source code; the data sets it.", per_client=True)
    out_channels: int = option(0, "Likewise, the number of classes or outputs.", at_least=0, per_client=True)
    model_num_per_trainer: int = option(
        1, "Above 1, the model is a mixture of so many copies, which share any frozen backbone.", at_least=1
    )
    fast_path: bool = option(True, "Use the packed forward pass where it covers the architecture.")
    dropout: float | None = option(None, "Replaces a transformer's dropout outside attention.", at_least=0, below=1)
    attention_dropout: float | None = option(
        None, "Replaces a transformer's attention dropout, in T5 too; 0 is faster on a CPU.", at_least=0, below=1
    )
