"""The sections of a report are listed here, in the order of the page.

To add one, write a function in this package and name it in one of the lists. It takes the `Runs`, the `Study` or one
`Grid` of it, and returns a `PageSection`, or None if there is no data for it.
"""

from collections.abc import Callable, Iterator
from typing import Any

from fedvul.results.report.blocks import PageSection
from fedvul.results.report.runs import Runs
from fedvul.results.report.sections import (
    clients,
    deployment,
    grid,
    joining,
    privacy,
    provenance,
    scores,
    study,
    training,
    verdict,
)
from fedvul.results.report.studies import Study

OF_RUNS = (
    verdict.verdict,
    joining.joining,
    deployment.standing,
    provenance.contents,
    training.learning,
    clients.clients,
    deployment.attendance,
    scores.scores,
    scores.weaknesses,
    scores.mistakes,
    clients.class_counts,
    provenance.audit,
    privacy.privacy_budget,
    privacy.leakage,
    training.costs,
    privacy.sent,
    provenance.settings,
)
BEFORE_THE_GRIDS = (study.verdict, study.unfinished_runs)
OF_EACH_GRID = (grid.results, grid.up_close)
AFTER_THE_GRIDS = (study.audit, study.settings)


def sections_of(source: Runs | Study) -> Iterator[tuple[Callable[[Any], PageSection | None], object]]:
    """Yields each section's function with its argument."""
    if isinstance(source, Runs):
        yield from ((make, source) for make in OF_RUNS)
    else:
        yield from ((make, source) for make in BEFORE_THE_GRIDS)
        yield from ((make, each) for each in source.grids if each.ranking for make in OF_EACH_GRID)
        yield from ((make, source) for make in AFTER_THE_GRIDS)
