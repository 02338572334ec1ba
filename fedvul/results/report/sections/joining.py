"""A site's report says whether joining paid."""

from fedvul.results.report.blocks import Block, Code, Conclusion, Notes, PageSection, PageTable
from fedvul.results.report.runs import Runs


def joining(runs: Runs) -> PageSection | None:
    if not (found := runs.main.summary.joining):
        return None
    caption = "This was computed at this site, and sent nowhere."
    if any(ranking.interval for ranking in found.rankings.values()):
        caption += f" The intervals come from resampling {found.resampled}, of which {found.units:,} hold a flaw."
    blocks: list[Block] = [
        PageTable("On this site's test rows", *found.table(), caption),
        Notes([*found.standings(), found.fixes(), *found.notes]),
        Conclusion("Recommendation", found.advice()),
        Code("To scan", found.command(runs.main.folder.path.resolve())),
    ]
    return PageSection("Did joining pay?", blocks, f"{found.headline()} {found.grounds()}")
