"""`fedvul data triage` turns reviewers' verdicts on a scan into labelled rows."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedvul.cli.arguments import Plugins, writable
from fedvul.core.errors import InputError
from fedvul.core.storage import user_path

if TYPE_CHECKING:
    from fedvul.scan.triage.rows import Triage


def triage(
    verdicts: Annotated[
        Path,
        typer.Argument(help="A table of `id` and `verdict`, SARIF with suppressions, or GitHub's alerts as JSON."),
    ],
    scan: Annotated[Path, typer.Option(help="The JSON of the scan that was reviewed.", show_default=False)],
    out: Annotated[
        Path, typer.Option(help="The .jsonl, .json, .csv, .tsv or .parquet file to write.", show_default=False)
    ],
    root: Annotated[
        Path | None,
        typer.Option(help="The folder from which the scan names its files.", show_default="this repository or folder"),
    ] = None,
    plugins: Plugins = None,
) -> None:
    """Turn reviewers' verdicts on a scan into rows for training, and for `fedvul scan --verdicts`."""
    from fedvul.core.plugins import import_plugins
    from fedvul.core.progress import printable
    from fedvul.data.tables.writing import check_table_name, write_table
    from fedvul.scan.triage import rows
    from fedvul.scan.triage.scanned import Scanned
    from fedvul.scan.triage.verdicts import read_verdicts

    verdicts, scan, root = user_path(verdicts), user_path(scan), root and user_path(root)
    check_table_name(out := writable("--out", out))
    if out.resolve() in (verdicts.resolve(), scan.resolve()):
        raise InputError(f"--out would overwrite {out}, which this command reads. Choose another name.")
    if root and not root.is_dir():
        raise InputError(f"--root: {root} is not a folder.")
    import_plugins(plugins or ())  # They may add a language.
    done = rows.triage(read_verdicts(verdicts), Scanned(scan, root))
    if done.rows:
        write_table(out, done.rows)
        words = Counter(row["verdict"] for row in done.rows)
        print(printable(f"Wrote {out}: {', '.join(f'{count:,} {word}' for word, count in sorted(words.items()))}."))
    for line in _notes(done):
        print(printable(line))
    if not done.rows:
        raise InputError(f"No verdict in {verdicts} decides a finding of {scan}, so nothing was written.")


def _notes(done: "Triage") -> Iterator[str]:
    counts = {
        "Rows without a label, which training leaves out": sum(row["label"] is None for row in done.rows),
        "Left out, with no verdict yet": done.undecided,
        "Left out, of other tools": done.of_other_tools,
        "Left out, since another verdict covers them": done.repeated,
    }
    yield from (f"{what}: {count:,}" for what, count in counts.items() if count)
    named = {
        "Verdicts that match no one finding (give --scan the scan that was reviewed)": done.unmatched,
        "Functions that have changed or were not found, of which only the flows train (see --root)": done.changed,
    }
    for what, names in named.items():
        yield from [f"{what}: {len(names):,}", *(f"  {name}" for name in names)] if names else ()
