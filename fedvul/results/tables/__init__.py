"""A study's tables are made from its finished runs, and written into its folder or into a Markdown page."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fedvul.core.errors import InputError, first_line, suggest
from fedvul.core.progress import log
from fedvul.core.storage import remove, write_bytes
from fedvul.data.tables.writing import write_table
from fedvul.results.study_folder import PartRecord, StudyFolder, StudyManifest
from fedvul.results.summary import Summary
from fedvul.results.tables.layout import Entry, StudyTable, in_full, lay_out
from fedvul.results.tables.length import LENGTH_NOTE, length_table
from fedvul.results.tables.markup import as_markdown, latex, markdown
from fedvul.results.tables.tidy import Row, finished_runs, run_rows, tidy_rows
from fedvul.results.wording import capital

_START = re.compile(r"<!-- table (?P<study>[^/]+)/(?P<table>.+) -->")
_END = "<!-- end -->"


def write_tables(folder: StudyFolder) -> list[StudyTable]:
    manifest = folder.read()
    summaries = finished_runs(manifest, folder.path)
    runs = run_rows(manifest, summaries)
    tidy = tidy_rows(manifest, runs)
    for name, rows in (("runs", runs), ("results", tidy)):
        for path in (folder.path / f"{name}.csv", folder.path / f"{name}.parquet"):
            write_table(path, rows) if rows else remove(path)
    _warn_of_unknown_metrics(manifest, tidy)
    tables = []
    for part in filter(lambda part: part.tables, manifest.parts):
        *first, last = (lay_out(layout, part, tidy, len(manifest.seeds)) for layout in part.tables)
        tables += [*first, replace(last, against_length=_against_length(manifest, part, summaries))]
    write_bytes(folder.path / "tables.md", as_markdown(tables).encode())
    write_bytes(folder.path / "tables.tex", "\n".join(map(latex, in_full(tables))).encode())
    return tables


def _against_length(manifest: StudyManifest, part: PartRecord, summaries: Mapping[str, Summary]) -> StudyTable:
    cells = defaultdict(list)
    for cell in manifest.cells:
        if cell.part == part.name and cell.folder in summaries:
            cells[", ".join(cell.labels.values()) or "the one setting"].append(summaries[cell.folder])
    titles, *rows = length_table(cells, percent=True)
    return StudyTable(
        f"{part.name}-length",
        f"{part.title} (against length)",
        [", ".join(part.axes)],
        [(capital(title), "") for title in titles],
        [((name,), list(map(Entry, texts))) for name, *texts in rows],
        f"Rates in percent. {LENGTH_NOTE}",
    )


def _warn_of_unknown_metrics(manifest: StudyManifest, tidy: Sequence[Row]) -> None:
    """Warns after the runs, because only a detector's metrics can be checked before them."""
    for part in manifest.parts:
        known = dict.fromkeys(row["metric"] for row in tidy if row["part"] == part.name)
        for name in dict.fromkeys(name for layout in part.tables for name in layout.metrics):
            if known and name not in known:
                log.warning("metrics: no finished run of %s reports %r. %s", part.title, name, suggest(name, known))


def tables_by_study(folders: Sequence[StudyFolder]) -> dict[str, list[StudyTable]]:
    """Writes each study's tables, and returns them under the name by which a page refers to the study."""
    by_name = {folder.read().name: folder for folder in folders}
    if len(by_name) < len(folders):
        raise InputError("Two of these studies have the same name, so the page cannot tell them apart. Give one.")
    return {name: write_tables(folder) for name, folder in by_name.items()}


def update_page(page: Path, studies: Mapping[str, Sequence[StudyTable]]) -> int:
    """Fills each region from `<!-- table STUDY/TABLE -->` to `<!-- end -->` of these studies, and counts them."""
    try:
        lines = page.read_bytes().decode().splitlines(keepends=True)
    except OSError as error:
        raise InputError(
            f"Cannot read the page {page}: {error.strerror}. --page fills the marked regions of a page that exists; "
            "without it, the tables are printed."
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"Cannot read the page {page} as UTF-8: {first_line(error)}.") from error
    texts = [line.strip("\ufeff \t\r\n") for line in lines]
    starts = [(number, match) for number, text in enumerate(texts) if (match := _START.fullmatch(text))]
    filled = 0
    for number, match in reversed(starts):
        if match["study"] not in studies:
            continue
        tables, where = {table.name: table for table in in_full(studies[match["study"]])}, f"{page}, line {number + 1}"
        if (table := tables.get(match["table"])) is None:
            raise InputError(
                f"{where}: {match['study']} has no table {match['table']!r}. {suggest(match['table'], tables)}"
            )
        if not table.rows:
            raise InputError(f"{where}: no run for the table {table.name} has finished. Run the study first.")
        # Any other comment in between may begin another region, which must not be swallowed.
        end = next((later for later in range(number + 1, len(texts)) if texts[later].startswith("<!--")), None)
        if end is None or texts[end] != _END:
            raise InputError(f"{where}: the region is not closed. Add a line with {_END}.")
        newline = "\r\n" if lines[number].endswith("\r\n") else "\n"
        lines[number + 1 : end] = [f"\n{markdown(table)}\n".replace("\n", newline)]
        filled += 1
    if not filled:
        raise InputError(
            f"{page} marks no region for {', '.join(studies)}. Add `<!-- table STUDY/TABLE -->` and `{_END}`."
        )
    write_bytes(page.resolve(), "".join(lines).encode())
    return filled
