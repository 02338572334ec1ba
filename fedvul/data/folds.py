"""The projects that are held out for testing are named, or are one of k folds."""

from difflib import get_close_matches

import numpy as np

from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.data.samples import Samples
from fedvul.data.settings import DataSettings


def holding_out(settings: DataSettings) -> str:
    """Returns the key that holds projects out, or nothing if none does. It refuses keys that contradict each other."""
    if settings.test_projects and settings.folds:
        raise InputError("data.test_projects and data.folds both choose the test projects. Drop one.")
    if settings.folds == 1:
        raise InputError("data.folds 1 leaves no project to train on. Give 2 or more.")
    if settings.fold > settings.folds > 0:
        raise InputError(f"data.fold is {settings.fold}, but the folds are 1 to {settings.folds}.")
    return "data.folds" if settings.folds else "data.test_projects" if settings.test_projects else ""


def tested_rows(samples: Samples, settings: DataSettings) -> np.ndarray:
    """Marks the rows of the projects that are held out."""
    names, places = samples.categories("project")
    sizes = {name: size for name, size in zip(names, np.bincount(places).tolist(), strict=True) if name}
    if not sizes:
        raise InputError(f"{holding_out(settings)}: no row has a project. Name its column in data.columns.")
    if settings.folds:
        tested = folds_of(sizes, settings.folds)[settings.fold - 1]
        others = f" and {len(tested) - 1} more" if len(tested) > 1 else ""
        log.info("Fold %d of %d tests on %s%s.", settings.fold, settings.folds, tested[0], others)
    else:
        tested = [project for name in settings.test_projects for project in _named(name, list(sizes))]
    if sizes.keys() <= set(tested):
        raise InputError("data.test_projects names every project, so none is left to train on. Drop one.")
    return np.isin(names, tested)[places]


def folds_of(sizes: dict[str, int], count: int) -> list[list[str]]:
    """Deals the projects, largest first, each to the fold that has the fewest rows so far."""
    if count > len(sizes):
        raise InputError(f"data.folds {count} needs {count} projects, and the data has {len(sizes)}. Lower it.")
    folds: list[list[str]] = [[] for _ in range(count)]
    rows = np.zeros(count, int)
    for name in sorted(sizes, key=lambda name: (-sizes[name], name)):
        folds[smallest := rows.argmin()].append(name)
        rows[smallest] += sizes[name]
    return folds


def _named(name: str, projects: list[str]) -> list[str]:
    """Ignores case, since data sets spell one project as both QEMU and qemu."""
    if found := [project for project in projects if project.casefold() == name.casefold()]:
        return found
    raise InputError(f"data.test_projects: the data has no project {name!r}. {_hint(name, projects)}")


def _hint(name: str, projects: list[str]) -> str:
    """Offers the nearest spelling, or `owner/name` for a name alone, or else the choice."""
    spellings = {part.lower(): project for project in projects for part in (project.rpartition("/")[2], project)}
    if nearest := get_close_matches(name.lower(), spellings, n=1):
        return f"Did you mean {spellings[nearest[0]]!r}?"
    return f"Its projects are {', '.join(projects[:30])}{' and more' if len(projects) > 30 else ''}."
