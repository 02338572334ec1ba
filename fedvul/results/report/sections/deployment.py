"""A server's report says how its sites stand while it runs, and who took part once it has ended."""

from fedvul.results.attendance import Attendance
from fedvul.results.report.blocks import Block, Notes, PageSection, PageTable
from fedvul.results.report.runs import Runs
from fedvul.results.status.stored import Status
from fedvul.results.status.wording import SITE_COLUMNS, details, headline, moment, site_row
from fedvul.results.wording import count, cut_note

_MOST_ROWS = 200


def standing(runs: Runs) -> PageSection | None:
    run = runs.main
    if run.is_finished or not (status := run.read(run.folder.status, Status.read)):
        return None
    rows = [site_row(site, status.updated or 0) for site in status.sites[:_MOST_ROWS]]
    caption = cut_note(len(rows), len(status.sites), "first of {} sites")
    blocks: list[Block] = [PageTable("Sites", SITE_COLUMNS, rows, caption, text_columns=len(SITE_COLUMNS))] * bool(rows)
    blocks += [Notes(status.warnings[:_MOST_ROWS], warning=True)] * bool(status.warnings)
    return PageSection(f"As of {moment(status.updated)}", blocks, " ".join([headline(status), *details(status)]))


def attendance(runs: Runs) -> PageSection | None:
    run = runs.main
    saved = None if run.is_finished else run.read(run.folder.attendance, Attendance.read)
    if not (sites := list(saved.sites.values()) if saved else run.summary.attendance):
        return None
    header = ("Site", "Release", "Training rows", "Rounds trained", "Times left", "Times dropped")
    rows = [
        (site.name, site.release or "not stated", count(site.train_samples), count(site.rounds_trained),
         count(site.times.get("left", 0)), count(site.times.get("dropped", 0)))
        for site in sites[:_MOST_ROWS]
    ]  # fmt: skip
    blocks: list[Block] = [PageTable("Sites", header, rows, cut_note(len(rows), len(sites), "first of {}"), False, 2)]
    if remarks := [text for site in sites for text in (*site.remarks, *site.setbacks())]:
        blocks.append(Notes(remarks[:_MOST_ROWS], warning=True))
    changes = sorted((one.time, one.in_words(site.name)) for site in sites for one in site.changes)[-_MOST_ROWS:]
    blocks.append(PageTable("The latest comings and goings", ("Time", "Change"), changes, folded=True, text_columns=2))
    return PageSection("Who took part", blocks)
