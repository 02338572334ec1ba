"""The `data.*` keys say what to read and how to divide it."""

from dataclasses import dataclass
from typing import Any, Literal

from fedvul.core.fields import option


@dataclass(frozen=True)
class DataSettings:
    type: str = option("auto", "A format name, `demo` for the synthetic corpus, or `auto` to detect it.")
    root: str = option("", "The file or folder to read.")
    columns: dict[str, str | None] = option({}, "A table's own column names, such as `{code: body, label: is_bug}`.")
    languages: tuple[str, ...] = option(
        ("c", "cpp"),
        "Rows marked as another language are left out; `[]` keeps all. Under the default, data with no C or C++ is "
        "used in every language that fedvul reads.",
    )
    task: str = option("binary", "What to predict.", per_client=True)
    representation: str = option("raw", "How source text is shown to the model.")
    splitter: str = option("iid", "How samples are dealt to clients.")
    splitter_args: dict[str, Any] = option({}, "The splitter's options, such as `{alpha: 0.5}` for `lda`.")
    split_by: Literal["auto", "random", "commit", "stable", "project", "time"] = option(
        "auto",
        "How to split into train, validation and test; `auto` is the data's own split, or else `random`, which is "
        "also called `commit`. Under `stable`, a row keeps its side as the data grows.",
    )
    test_projects: tuple[str, ...] = option((), "Projects to test on; the others give training and validation rows.")
    folds: int = option(0, "Divides the projects into so many folds, and tests on one; 0 does not.", at_least=0)
    fold: int = option(1, "The fold to test on, counted from 1.", at_least=1)
    splits: tuple[float, ...] = option((0.8, 0.1, 0.1), "Train, validation and test shares of data without its own.")
    subsample: float = option(1.0, "The fraction of every split to keep.", above=0, at_most=1)
    max_safe: int = option(0, "The most safe functions to keep, over all splits; 0 keeps all.", at_least=0)
    undersample: float = option(
        0.0, "The most safe functions to keep for each vulnerable one in the training split; 0 keeps all.", at_least=0
    )
    max_changed_functions: int = option(
        0, "Trains on a commit's flawed and fixed functions only if it changes at most so many; 0 is any.", at_least=0
    )
