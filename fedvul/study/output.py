"""Writing a study's tables: into its folder, and into the marked regions of a page."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedvul.core.errors import InputError, first_line, suggest
from fedvul.core.progress import log
from fedvul.core.storage import remove, write_bytes
from fedvul.data.tables.writing import write_table
from fedvul.study.folder import StudyFolder
from fedvul.study.markup import latex, markdown, markdown_text
from fedvul.study.results import Row, run_rows, tidy_rows
from fedvul.study.tables import Layout, Table, lay_out

_START = re.compile(r"<!-- table (?P<study>[^/]+)/(?P<table>.+) -->")
_END = "<!-- end -->"


def write_tables(folder: StudyFolder) -> list[Table]:
    """Of the runs that have finished."""
    manifest = folder.read()
    runs = run_rows(manifest, folder.path)
    tidy = tidy_rows(manifest, runs)
    for name, rows in (("runs", runs), ("results", tidy)):
        for path in (folder.path / f"{name}.csv", folder.path / f"{name}.parquet"):
            write_table(path, rows) if rows else remove(path)
    _warn_of_unknown_metrics(manifest, tidy)
    seeds = len(manifest["seeds"])
    tables = [lay_out(Layout(**own), part, tidy, seeds) for part in manifest["parts"] for own in part["tables"]]
    write_bytes(folder.path / "tables.md", as_markdown(tables).encode())
    write_bytes(folder.path / "tables.tex", "\n".join(map(latex, tables)).encode())
    return tables


def _warn_of_unknown_metrics(manifest: Mapping[str, Any], tidy: Sequence[Row]) -> None:
    """Only a detector's are known, and refused, before its runs."""
    for part in manifest["parts"]:
        known = dict.fromkeys(row["metric"] for row in tidy if row["part"] == part["name"])
        for name in dict.fromkeys(name for table in part["tables"] for name in table["metrics"]):
            if known and name not in known:
                log.warning("metrics: no finished run of %s reports %r. %s", part["title"], name, suggest(name, known))


def as_markdown(tables: Sequence[Table]) -> str:
    return "\n".join(f"## {markdown_text(table.title)}\n\n{markdown(table)}" for table in tables)


def update_page(page: Path, studies: Mapping[str, Sequence[Table]]) -> int:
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
        tables, where = {table.name: table for table in studies[match["study"]]}, f"{page}, line {number + 1}"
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
