"""`fedvul fixes` makes the signatures by which a scan finds known flaws."""

from pathlib import Path
from typing import Annotated

import typer

from fedvul.cli.arguments import Columns, mapping_of, writable

app = typer.Typer(help="Turn known fixes into signatures, which hold no source text.", no_args_is_help=True)

Sources = Annotated[list[Path], typer.Argument(metavar="SOURCE...", help="Tables of fix pairs, or signature files.")]


@app.command()
def build(
    sources: Sources,
    out: Annotated[Path, typer.Option(help="The signature file to write.")],
    columns: Columns = "",
) -> None:
    """Write one signature file from tables of fix pairs and from other signature files."""
    from fedvul.core.progress import printable
    from fedvul.core.storage import user_path
    from fedvul.data.fixes.sources import build_signatures
    from fedvul.results.wording import counted

    out = writable("--out", out)
    built = build_signatures(list(map(user_path, sources)), out, mapping_of("--columns", columns))
    problems = counted(len({signature.problem for signature in built}), "problem")
    print(printable(f"Wrote {counted(len(built), 'signature')} of {problems} to {out}."))
