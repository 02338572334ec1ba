"""The samples of a run: read, chosen, split and thinned as the `data.*` keys say."""

import numpy as np

from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.core.storage import user_path
from fedvul.core.streams import stream
from fedvul.data.readers import READERS, Reader, Source
from fedvul.data.sample_cache import cached_samples
from fedvul.data.samples import SPLITS, Samples
from fedvul.data.screening import Screening
from fedvul.data.settings import DataSettings
from fedvul.data.splits import draw_sides, on_sides, split_shares
from fedvul.data.tables.cells import parse_language
from fedvul.data.tables.columns import checked_columns


def load_samples(settings: DataSettings, seed: int, reader: Reader | None = None) -> Samples:
    """Every row of the result is in `train`, `val` or `test`."""
    split_shares(settings)  # refused before the reading, which may be long
    samples = in_languages(read_samples(settings, seed, reader), settings.languages)
    samples = on_sides(samples, draw_sides(samples, settings, seed))
    return samples.where(_thinned(samples, settings, seed))


def read_samples(settings: DataSettings, seed: int = 0, reader: Reader | None = None) -> Samples:
    """Every row as it is stored, each with a unique id; `split` is empty where the data has none."""
    if reader is None and settings.type.lower() != "auto":
        reader = READERS.get(settings.type, "data.type")()
    columns = checked_columns(settings.columns)
    if reader and reader.generates:
        if settings.root:
            raise InputError(f"data.type {reader.name} reads no files, yet data.root is set. Drop one of the two.")
        screening = Screening()
        table = Samples.of(screening.accepted(reader.read(Source(seed=seed)))).table
        return Samples(table, reader.name, reader.synthetic, screening.rejected)
    if settings.root:
        root = user_path(settings.root)
    elif reader:
        root = reader.download()
    else:
        raise InputError("data.root is empty. Set it to a data file or folder, or set data.type to demo.")
    return cached_samples(root, reader, columns)


def in_languages(samples: Samples, languages: tuple[str, ...]) -> Samples:
    """Leaves out the rows that are marked as being in some other language."""
    keep = language_mask(samples, languages)
    others = np.unique(samples.table["language"].filter(~keep).to_numpy()).tolist()
    if not keep.any():
        raise InputError(f"Every row is in {', '.join(others)}. To use them, add that to data.languages.")
    if others:
        log.info("Leaving out %s rows in %s; data.languages decides.", f"{(~keep).sum():,}", ", ".join(others))
    return samples.where(keep)


def language_mask(samples: Samples, languages: tuple[str, ...]) -> np.ndarray:
    wanted = {"", *(part for language in languages for part in parse_language(language).split("/"))}
    names, places = samples.categories("language")
    return np.array([not languages or not wanted.isdisjoint(name.split("/")) for name in names], bool)[places]


def _thinned(samples: Samples, settings: DataSettings, seed: int) -> np.ndarray:
    """Each split and label keeps its rows of lowest rank, so a smaller subsample lies inside a larger one."""
    labels = samples.column("label")
    rank = stream(seed, "subsample").random(len(samples))
    safe_share = min(1.0, settings.max_safe / max(1, (labels == 0).sum())) if settings.max_safe else 1.0
    keep = np.zeros(len(samples), bool)
    safe_so_far = 0
    for split in SPLITS:
        rows = samples.rows_of(split)
        rows = rows[np.argsort(rank[rows])]
        safe, vulnerable = rows[labels[rows] == 0], rows[labels[rows] == 1]
        # Rounding the running total, not each part, makes the parts add up to data.max_safe.
        capped = round((safe_so_far + len(safe)) * safe_share) - round(safe_so_far * safe_share)
        safe_so_far += len(safe)
        safe, vulnerable = (
            part[: max(1, round(len(part) * settings.subsample))] for part in (safe[:capped], vulnerable)
        )
        if split == "train" and settings.undersample:
            safe = safe[: max(1, round(len(vulnerable) * settings.undersample))]
        keep[safe] = keep[vulnerable] = True
    return keep
