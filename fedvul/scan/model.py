"""A scan asks the cache for a model's answers, and loads the model only for those that the cache lacks."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from fedvul.core.cache import CachedValues
from fedvul.core.plugins import ENTRY_POINT_GROUP, import_plugins
from fedvul.core.progress import track
from fedvul.results.model_folder import ModelFolder
from fedvul.scan.options import ScanOptions
from fedvul.scan.statement import Statement

if TYPE_CHECKING:
    from fedvul.scan.scoring import Scorer


class Reading(NamedTuple):
    """A reading is what the model makes of a function, or of the worst of its windows."""

    score: float
    probability: float | None  # None if the model is not calibrated
    safe_is_likeliest: bool
    flaw: str  # the likeliest class other than safe
    cut: bool  # whether part of the function went unseen


class ScanModel:
    def __init__(self, card: dict[str, Any], load: Callable[[], "Scorer"], variant: str, options: ScanOptions) -> None:
        """`variant` holds whatever decides the scores besides the model's `card`."""
        self._load = load
        self._cache = CachedValues("scan", (card, variant) if options.cache and card else None)
        asked = json.dumps([options.max_fpr, options.threshold])
        (facts,) = self._cache.fetch("statement", [asked], lambda _: [asdict(self._scorer.statement(options))])
        self.statement = Statement(**facts)

    def read(self, codes: Sequence[str], in_windows: bool) -> list[Reading]:
        title = "Scoring long functions in windows" if in_windows else "Scoring functions"
        values = self._cache.fetch(
            f"reading {in_windows}", codes, lambda new: track(self._scorer.read(new, in_windows), title, len(new))
        )
        return [Reading(*value) for value in values]

    def suspicious_lines(self, codes: Sequence[str], in_windows: bool, count: int) -> list[list[int]]:
        """Returns the indices of up to `count` suspicious lines of each function, the worst first."""
        return self._cache.fetch(
            f"lines {in_windows} {count}",
            codes,
            lambda new: track(self._scorer.rank_lines(new, in_windows, count), "Finding suspicious lines", len(new)),
        )

    def flags(self, reading: Reading) -> bool:
        threshold = self.statement.threshold
        return not reading.safe_is_likeliest if threshold is None else reading.score >= threshold

    @cached_property
    def _scorer(self) -> "Scorer":
        return self._load()


def open_model(
    path: Path, options: ScanOptions, pretrained: str | None, device: str, plugins: Sequence[str]
) -> ScanModel:
    """Checks the folder at once. Torch and the network take seconds, so they wait for a miss in the cache."""
    folder = ModelFolder.find(path)
    about = folder.description()
    folder.weights(about.weights_sha256)

    def load_scorer() -> "Scorer":
        from fedvul.scan.detector import load
        from fedvul.scan.scoring import Scorer

        import_plugins(plugins)
        return Scorer(load(folder.path, pretrained=pretrained, device=device))

    if plugins or entry_points(group=ENTRY_POINT_GROUP):  # Their code decides the scores too.
        return load_scorer().model(options)
    return ScanModel(about.as_json(), load_scorer, f"{device} {pretrained}", options)
