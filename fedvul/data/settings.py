"""The `data.*` keys."""

from dataclasses import dataclass
from typing import Any

from fedvul.core.fields import option


@dataclass(frozen=True)
class DataSettings:
    type: str = option("auto", "A format name, `demo` for the synthetic corpus, or `auto` to detect it.")
    root: str = option("", "The file or folder to read.")
    task: str = option("binary", "What to predict.")
    representation: str = option("raw", "How source text is shown to the model.")
    splitter: str = option("iid", "How samples are dealt to clients.")
    splitter_args: dict[str, Any] = option({}, "The splitter's options, such as `{alpha: 0.5}` for `lda`.")
    splits: tuple[float, ...] = option((0.8, 0.1, 0.1), "Train, validation and test shares of data without its own.")
    subsample: float = option(1.0, "The fraction of every split to keep.", above=0, at_most=1)
