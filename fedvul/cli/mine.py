"""`fedvul data mine` makes a data set from a git history."""

from pathlib import Path
from typing import Annotated

import typer

from fedvul.core.errors import InputError
from fedvul.core.storage import user_path


def mine(
    repo: Annotated[Path, typer.Argument(help="A git repository on this machine.", show_default=False)],
    out: Annotated[
        Path, typer.Option(help="The .jsonl, .json, .csv, .tsv or .parquet file to write.", show_default=False)
    ],
    commits: Annotated[
        Path | None, typer.Option(help="A file with one fix commit a line, and any CWE or CVE ids after it.")
    ] = None,
    pattern: Annotated[
        str | None,
        typer.Option(
            help="A regular expression that the messages of fixes match, in any letter case.", show_default="a CVE id"
        ),
    ] = None,
    revisions: Annotated[
        str | None, typer.Option(help="The branch or range whose messages are searched.", show_default="HEAD")
    ] = None,
    exclude: Annotated[
        list[str] | None, typer.Option(help="Files or folders to leave out, such as tests or '*_test.c'. Repeatable.")
    ] = None,
    wide: Annotated[int, typer.Option(min=1, help="Flag a commit that changes more functions than this.")] = 5,
    drop_flagged: Annotated[
        bool, typer.Option("--drop-flagged", help="Leave out the rows of wide commits and of label conflicts.")
    ] = False,
) -> None:
    """Turn a git repository's fix commits into labelled functions."""
    from fedvul.data.mining.fixes import CVE, listed_fixes, matching_fixes
    from fedvul.data.mining.miner import mine_fixes
    from fedvul.data.mining.repository import Repository
    from fedvul.data.tables.writing import check_table_name, write_table

    check_table_name(out := user_path(out))
    if commits and (pattern or revisions):
        raise InputError("--commits lists the fixes, and --pattern and --revisions search for them. Use one way.")
    repository = Repository(user_path(repo))
    if commits:
        fixes = listed_fixes(repository, user_path(commits))
    else:
        fixes = matching_fixes(repository, pattern or CVE.pattern, revisions or "HEAD")
    mined = mine_fixes(repository, fixes, wide, exclude or [], drop_flagged)
    write_table(out, mined.rows)

    vulnerable = sum(row["label"] for row in mined.rows)
    untouched = sum(not row["pair"] for row in mined.rows)
    fixed = len(mined.rows) - vulnerable - untouched
    fate = "left out" if drop_flagged else "flagged"
    print(f"Wrote {out}: {vulnerable:,} vulnerable, {fixed:,} fixed and {untouched:,} untouched functions.")
    print(f"Fix commits: {len(fixes):,}")
    for reason, count in mined.skipped.items():
        print(f"  skipped, {reason}: {count:,}")
    if mined.wide:
        examples = ", ".join(mined.wide[:5]) + (", ..." if mined.wide[5:] else "")
        print(f"  {fate}, changing more than {wide} functions: {len(mined.wide):,} ({examples})")
    if mined.conflicts:
        print(f"Fixed functions {fate} because another fix shows them to be vulnerable: {mined.conflicts:,}")
