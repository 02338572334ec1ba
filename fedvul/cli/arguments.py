"""Several commands take these arguments."""

from pathlib import Path
from typing import Annotated

import typer

Words = Annotated[list[str] | None, typer.Argument(metavar="[KEY VALUE]...", help="Overrides; KEY=VALUE works too.")]
Cfg = Annotated[Path | None, typer.Option("--cfg", help="A YAML config.")]
ClientCfg = Annotated[Path | None, typer.Option("--client_cfg", help="Sections client_1, client_2...")]
