"""`fedvul study` and `fedvul tables`."""

from pathlib import Path
from typing import Annotated

import typer

from fedvul.cli.arguments import Words
from fedvul.core.errors import InputError, RunError

_MOST_FAILURES = 10


def study(
    file: Annotated[Path, typer.Argument(help="A study file: a base config, a grid and seeds.")],
    overrides: Words = None,
    out: Annotated[Path | None, typer.Option(help="The study's folder; by default runs/ and the file's name.")] = None,
    seeds: Annotated[
        str | None, typer.Option(help="Which seeds, in place of the file's: 0,1,2 is three, and 3 is one.")
    ] = None,
    part: Annotated[list[str] | None, typer.Option(help="Run only this part; it can be repeated.")] = None,
    jobs: Annotated[int, typer.Option(min=0, help="Runs at a time; 0 suits the machine.")] = 0,
    ray: Annotated[bool, typer.Option("--ray", help="Do the runs on Ray, as the ray.* keys say.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the keys, count and estimate; run nothing.")
    ] = False,
    estimate: Annotated[bool, typer.Option(help="First time a few steps of each model on its data.")] = True,
) -> None:
    """Run a grid over several seeds and tabulate it. The same command again does only what is left."""
    from fedvul.core.progress import printable
    from fedvul.study.output import as_markdown
    from fedvul.study.running import Campaign, Options

    campaign = Campaign(file, overrides, Options(out, seeds, part or (), jobs, ray, estimate), need_data=not dry_run)
    if dry_run:
        print(printable(campaign.size()), "Every key is valid.", flush=True)
        if estimate and campaign.pending:
            print(campaign.rehearse())
        return
    tables, failures, report = campaign.run()
    print(as_markdown(tables))
    print(f"results.csv, results.parquet, tables.md and tables.tex are in {printable(campaign.folder.path)}")
    if report:
        print(f"Report: {printable(report)}")
    if failures:
        listed = "".join(f"\n  {cell}: {message}" for cell, message in list(failures.items())[:_MOST_FAILURES])
        raise RunError(
            f"{len(failures)} of {len(campaign.runs)} runs failed, and are missing from the tables. The same command "
            f"tries them again, and {campaign.folder.manifest} lists them all.{listed}"
        )


def tables(
    studies: Annotated[list[Path], typer.Argument(help="The folders of studies, finished or not.")],
    page: Annotated[Path | None, typer.Option(help="A Markdown page whose marked regions take the tables.")] = None,
) -> None:
    """Make studies' tables again from their finished runs, and print them or put them into a page."""
    from fedvul.core.progress import printable
    from fedvul.core.storage import user_path
    from fedvul.study.folder import StudyFolder
    from fedvul.study.output import as_markdown, update_page, write_tables

    folders = [StudyFolder(user_path(path)) for path in studies]
    names = [folder.read()["name"] for folder in folders]
    if page and len(set(names)) < len(names):
        raise InputError("Two of these studies have the same name, so the page cannot tell them apart. Give one.")
    made = list(map(write_tables, folders))
    if page:
        print(
            f"Filled {update_page(user_path(page), dict(zip(names, made, strict=True)))} regions of {printable(page)}"
        )
    else:
        print(as_markdown([table for own in made for table in own]), end="")
