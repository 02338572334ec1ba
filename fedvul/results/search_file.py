"""A search keeps a journal in `search.json`, from which it resumes."""

from dataclasses import dataclass, field
from typing import Any

from fedvul.core.validation import Stored

SEARCH_FILE = "search.json"


@dataclass(frozen=True)
class Step:
    """A step trains one trial from round `start` to round `end`. It has no scores until it has succeeded."""

    trial: int
    values: dict[str, Any]
    end: int
    start: int = 0
    parent: int | None = None  # The trial starts from this other trial's checkpoint.
    best: float | None = None  # It is the best score of all the trial's rounds so far.
    latest: float | None = None
    error: str | None = None
    rounds: int = 0
    tasks: int = 0
    fedex_likeliest: dict[str, Any] = field(default_factory=dict)


class SearchJournal(Stored):
    identity: dict[str, Any] = {}  # It holds whatever must not change when the search resumes.
    steps: list[Step] = []
