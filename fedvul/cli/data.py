"""`fedvul data` inspects a data set, audits one, or makes one from a git history, patches or reviewers' verdicts."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from fedvul.cli.arguments import Columns, Format, Plugins, mapping_of
from fedvul.cli.triage import triage
from fedvul.core.errors import InputError
from fedvul.core.plugins import import_plugins
from fedvul.core.storage import user_path

app = typer.Typer(help="Mine a data set from a git history, or look at one before training.", no_args_is_help=True)

DataPath = Annotated[str, typer.Argument(metavar="PATH", help="A data file, folder or archive.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, with nothing left out.")]

#: Text output shows so many rows of a breakdown.
SHOWN = 10


@app.command()
def inspect(
    path: DataPath, as_json: AsJson = False, data_type: Format = "auto", columns: Columns = "", plugins: Plugins = None
) -> None:
    """Show the format, rows, labels, rejected rows, CWEs, projects and lengths."""
    from fedvul.data.inspection import inspect_samples
    from fedvul.data.loading import read_samples
    from fedvul.data.settings import DataSettings

    import_plugins(plugins or ())
    settings = DataSettings(type=data_type, root=path, columns=mapping_of("--columns", columns))
    report = inspect_samples(read_samples(settings))
    _print(report, _inspection_lines(report), as_json)


@app.command()
def audit(
    path: DataPath,
    as_json: AsJson = False,
    data_type: Format = "auto",
    columns: Columns = "",
    split_by: Annotated[str, typer.Option(help="The split to check, as `data.split_by`.")] = "auto",
    splitter: Annotated[str, typer.Option(help="Check across clients too, dealt by this `data.splitter`.")] = "",
    splitter_args: Annotated[str, typer.Option(help="As `data.splitter_args`: '{alpha: 0.1}'.")] = "",
    clients: Annotated[int, typer.Option(min=0, help="Check across this many clients; 0 lets the data decide.")] = 0,
    seed: Annotated[int, typer.Option(help="The seed of the split and of the partition.")] = 0,
    plugins: Plugins = None,
) -> None:
    """Find copies, leaks across splits and clients, conflicting labels and shortcuts."""
    from typing import get_args, get_type_hints

    from fedvul.core.errors import suggest
    from fedvul.data import audit as checks
    from fedvul.data.loading import read_samples
    from fedvul.data.partitions import make_splitter
    from fedvul.data.settings import DataSettings

    import_plugins(plugins or ())
    if split_by not in (rules := get_args(get_type_hints(DataSettings)["split_by"])):
        raise InputError(f"--split-by cannot be {split_by!r}. {suggest(split_by, rules)}")
    settings = DataSettings(
        type=data_type,
        root=path,
        columns=mapping_of("--columns", columns),
        split_by=split_by,  # type: ignore[arg-type]
        splitter=splitter or "iid",
        splitter_args=mapping_of("--splitter-args", splitter_args),
    )
    make_splitter(settings)
    report = checks.audit(read_samples(settings), settings, seed, clients if splitter or clients else None)
    _print(report, _audit_lines(report), as_json)


def _print(report: dict[str, Any], lines: Iterator[str], as_json: bool) -> None:
    from fedvul.core.progress import printable

    typer.echo(json.dumps(report, indent=2) if as_json else printable("\n".join(lines)))


def _headline(report: dict[str, Any]) -> Iterator[str]:
    yield f"format      {report['format']}{' (synthetic)' if report['synthetic'] else ''}"
    yield f"rows        {report['rows']:,}"
    yield f"vulnerable  {report['vulnerable']:,} ({report['vulnerable'] / report['rows']:.1%})"
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in report["rejected_reasons"].items())
    yield f"rejected    {report['rejected']:,}" + (f" ({reasons})" if reasons else "")


def _inspection_lines(report: dict[str, Any]) -> Iterator[str]:
    yield from _headline(report)
    yield from (f"{name:<12}{report[name]:,}" for name in ("files", "commits", "pairs", "programs") if report[name])
    if report["with_flaw_lines"]:
        yield f"flaw lines  in {report['with_flaw_lines']:,} rows"
    yield "characters  " + ", ".join(f"{name} {length:,}" for name, length in report["lengths"].items())
    for key, title in {"splits": "split", "languages": "language", "projects": "project", "cwes": "CWE"}.items():
        if groups := list(report[key].items()):
            yield f"\n{title:<32}{'rows':>10}{'vulnerable':>12}"
            for name, counts in groups[:SHOWN]:
                yield f"{' '.join(name.split())[:31]:<32}{counts['rows']:>10,}{counts['vulnerable']:>12,}"
            if len(groups) > SHOWN:
                yield f"and {len(groups) - SHOWN:,} more"


def _audit_lines(report: dict[str, Any]) -> Iterator[str]:
    yield from _headline(report)
    titles = {
        "copies": "Rows that repeat an earlier one",
        "conflicts": "Texts with both labels",
        "across_splits": f"Shared between training and the {report['held_out_rows']:,} held-out rows",
        "across_clients": "Shared between clients",
    }
    kinds = {"exact": "exactly", "reformatted": "or reformatted", "near": "or nearly"}
    for key, title in titles.items():
        if report[key]:
            yield f"\n{title}"
            for kind, found in report[key].items():
                example = "  such as ids {} and {}".format(*found["examples"][0]) if found["examples"] else ""
                yield f"  {kinds.get(kind, kind):<16}{found['count']:>9,}{example}"
    yield "\nROC-AUC without reading the code (0.5 is chance)"
    for kind, found in report["shortcuts"].items():
        roc_auc = "undefined" if found["roc_auc"] is None else f"{found['roc_auc']:.3f}"
        yield f"  {kind:<16}{roc_auc:>9}{'  shortcut' if found['shortcut'] else ''}"
    yield "\nWarnings" if report["warnings"] else "\nNo warnings."
    yield from (f"  {warning}" for warning in report["warnings"])


@app.command()
def mine(
    repo: Annotated[
        Path,
        typer.Argument(help="A git repository on this machine, or with --patches any source tree.", show_default=False),
    ],
    out: Annotated[
        Path, typer.Option(help="The .jsonl, .json, .csv, .tsv or .parquet file to write.", show_default=False)
    ],
    commits: Annotated[
        Path | None, typer.Option(help="A list or table with one fix commit a line, and any CWE or CVE ids beside it.")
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
    osv: Annotated[
        Path | None, typer.Option(help="A folder or zip of OSV advisories, whose fix commits are mined.")
    ] = None,
    patches: Annotated[
        Path | None, typer.Option(help="A quilt series or a folder of patches, which may be applied already.")
    ] = None,
    project: Annotated[
        str | None, typer.Option(help="The project's name in the table.", show_default="the remote's or the folder's")
    ] = None,
    plugins: Plugins = None,
) -> None:
    """Turn a git repository's fix commits, or a tree's patches, into labelled functions."""
    from fedvul.core.progress import printable
    from fedvul.data.mining.miner import mine_edits
    from fedvul.data.mining.origins import from_history, from_patches
    from fedvul.data.samples import REGION
    from fedvul.data.tables.writing import check_table_name, write_table

    import_plugins(plugins or ())
    check_table_name(out := user_path(out))
    ways = {"--commits": commits, "--osv": osv, "--patches": patches, "--revisions": revisions}
    given = [flag for flag, value in ways.items() if value] + (["--pattern"] if pattern and (commits or osv) else [])
    if len(given) > 1:
        raise InputError(f"{given[0]} and {given[1]} are two ways of choosing the fixes. Use one way.")
    skipped = Counter[str]()
    if patches:
        origin = from_patches(user_path(repo), user_path(patches), pattern, exclude or [], skipped)
    else:
        commits, osv = commits and user_path(commits), osv and user_path(osv)
        origin = from_history(user_path(repo), commits, osv, pattern, revisions, project, exclude or [], skipped)
    mined = mine_edits(origin.edits, project or origin.project, wide, drop_flagged, skipped)
    write_table(out, mined.rows)

    functions = [row for row in mined.rows if REGION not in row["flags"]]
    vulnerable = sum(row["label"] for row in functions)
    untouched = sum(not row["pair"] for row in functions)
    fixed = len(functions) - vulnerable - untouched
    fate = "left out" if drop_flagged else "flagged"
    print(f"Wrote {out}: {vulnerable:,} vulnerable, {fixed:,} fixed and {untouched:,} untouched functions.")
    if regions := (len(mined.rows) - len(functions)) // 2:
        print(f"Pairs of macros, types and tables, for matching known fixes and not for training: {regions:,}")
    print(printable("\n".join(origin.summary)))
    for reason, count in skipped.items():
        print(printable(f"  skipped, {reason}: {count:,}"))
    for reason, count in mined.unread.items():
        print(printable(f"  files skipped, {reason}: {count:,}"))
    if mined.wide:
        examples = ", ".join(mined.wide[:5]) + (", ..." if mined.wide[5:] else "")
        print(printable(f"  {fate}, changing more than {wide} functions: {len(mined.wide):,} ({examples})"))
    if mined.conflicts:
        print(f"Fixed functions {fate} because another fix shows them to be vulnerable: {mined.conflicts:,}")


app.command()(triage)
