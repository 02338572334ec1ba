"""`data.languages`, or a model's own languages, decide which rows are used."""

from collections.abc import Collection

import numpy as np

from fedvul.analysis.language import language_of
from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.data.path_languages import with_path_languages
from fedvul.data.row_languages import family_of, read_as
from fedvul.data.samples import Samples
from fedvul.data.settings import DataSettings
from fedvul.data.tables.cells import parse_language


def in_languages(samples: Samples, languages: tuple[str, ...]) -> Samples:
    """Leaves out the rows that are marked as being in some other language, and says so."""
    keep = language_mask(samples, languages)
    others = ", ".join(np.unique(samples.table["language"].filter(~keep).to_numpy()))
    if not keep.any():
        raise InputError(f"Every row is in {others}. To use them, add that to data.languages.")
    if others:
        log.info("Leaving out %s rows in %s; data.languages decides.", f"{(~keep).sum():,}", others)
    return with_assumed_language(samples.where(keep), languages_named(languages))


def language_mask(samples: Samples, languages: tuple[str, ...]) -> np.ndarray:
    """Marks the rows in one of the languages, or in none.

    Only if there is no such row does a language stand for its dialects too, and the default for all that fedvul reads.
    So no config selects other rows because fedvul has learned a language.
    """
    wanted, (names, places) = languages_named(languages), samples.categories("language")
    keep = [not (name and wanted) or not wanted.isdisjoint(name.split("/")) for name in names]
    if not any(keep):
        is_default = languages == DataSettings.languages
        keep = [bool(read_as(name)) if is_default else family_of(name) in wanted for name in names]
    return np.array(keep, bool)[places]


def with_assumed_language(samples: Samples, expected: Collection[str]) -> Samples:
    """Gives a row without a language that of its path or, if no row has any, the only one that is expected."""
    samples = with_path_languages(samples)
    families = set(map(family_of, expected))
    if len(families) != 1 or families == {"c"}:
        return samples
    is_known = any(samples.categories("language")[0]) or any(map(language_of, samples.categories("path")[0]))
    return samples if is_known else samples.in_language(min(expected))


def families_named(languages: tuple[str, ...]) -> set[str]:
    """Returns the languages of `data.languages` as a model records them. The default names none."""
    return set() if languages == DataSettings.languages else set(map(family_of, languages_named(languages)))


def languages_named(languages: tuple[str, ...]) -> set[str]:
    return {part for language in languages for part in parse_language(language).split("/")}
