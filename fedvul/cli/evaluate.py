"""`fedvul evaluate` scores a saved model on labelled data."""

import json
from pathlib import Path
from typing import Annotated

import typer

import fedvul
from fedvul.cli.arguments import Columns, Format, Plugins, Precision, mapping_of
from fedvul.core.errors import InputError


def evaluate(
    path: Annotated[Path, typer.Argument(help="Labelled data, in any format that fedvul reads.")],
    model: Annotated[Path, typer.Option(help="An exported model, or its run folder.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY VALUE]...", help="data.type, data.columns or data.languages.")
    ] = None,
    split: Annotated[
        str, typer.Option(help="all, train, val or test; auto is the data's own test split, or all.")
    ] = "auto",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    data_type: Format = "auto",
    columns: Columns = "",
    pretrained: Annotated[str | None, typer.Option(help="Where the model's backbone is, if it has moved.")] = None,
    plugins: Plugins = None,
    lines: Annotated[
        str,
        typer.Option(help="Line rankings to judge on known flaw lines: auto (the one that scan uses), all or none."),
    ] = "auto",
    max_fpr: Annotated[
        float | None,
        typer.Option(help="Also judge the model's threshold for this false-positive budget, such as 0.01."),
    ] = None,
    precision: Precision = "float32",
) -> None:
    """Score a saved model on any labelled data."""
    from fedvul.cli.tables import print_evaluation
    from fedvul.config.loading import load_config, override_pairs

    keys = [key for key, _ in override_pairs(overrides)]
    for key in keys:
        if not f"{key}.".startswith(("data.type.", "data.columns.", "data.languages.")):
            raise InputError(f"{key} has no effect here: evaluate takes data.type, data.columns and data.languages.")
    given = {"root": path, "type": data_type, "columns": mapping_of("--columns", columns)}
    data = load_config({"data": given, "plugins": plugins}, overrides).data
    detector = fedvul.load(model, pretrained=pretrained, precision=precision)
    evaluation = fedvul.evaluate(
        detector, data.root, split=split, lines=lines, max_fpr=max_fpr,
        data_type=data.type, columns=data.columns, languages=data.languages if "data.languages" in keys else None,
    )  # fmt: skip
    if as_json:
        print(json.dumps(evaluation.as_json(), indent=2))
    else:
        print_evaluation(evaluation)
