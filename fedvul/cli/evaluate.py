"""`fedvul evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from fedvul.cli.data import Columns, Format, mapping_of
from fedvul.cli.reference import Plugins
from fedvul.core.errors import InputError, suggest

_SPLITS = ("auto", "all", "train", "val", "test")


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
) -> None:
    """Score a saved model on any labelled data."""
    import numpy as np

    from fedvul.cli.tables import print_evaluation
    from fedvul.config.loading import load_config, override_pairs
    from fedvul.core.progress import log
    from fedvul.data.loading import in_languages, read_samples
    from fedvul.data.samples import SPLITS
    from fedvul.detector import load
    from fedvul.problems.detection import LEFT_OUT

    if split not in _SPLITS:
        raise InputError(f"--split cannot be {split!r}. {suggest(split, _SPLITS)}")
    for key, _ in override_pairs(overrides):
        if not f"{key}.".startswith(("data.type.", "data.columns.", "data.languages.")):
            raise InputError(f"{key} has no effect here: evaluate takes data.type, data.columns and data.languages.")
    given = {"root": path, "type": data_type, "columns": mapping_of("--columns", columns)}
    settings = load_config({"data": given, "plugins": plugins}, overrides).section("data")
    detector = load(model, pretrained=pretrained)
    samples = in_languages(read_samples(settings), settings.languages)
    if split == "auto":
        split = "test" if len(samples.rows_of("test")) else "all"
    trained_on = detector.card.get("trained_on", {})
    usable = int((detector.problem.labels(samples) != LEFT_OUT).sum())
    if split != "test" and usable == sum(trained_on.get(name, 0) for name in SPLITS):
        log.warning(
            "The model was made from %s rows, as many as this data has. If they are the same rows, these figures "
            "flatter it; its test figures are in the README.md beside it.",
            f"{usable:,}",
        )
    if split != "all":
        samples = samples.where(samples.column("split") == split)
    if not len(samples):
        raise InputError(f"{path} has no {split} split of its own. Use --split all.")
    features = detector.features(samples)
    assessment = detector.assess(samples, features, np.arange(len(samples)))
    if not len(assessment.labels):
        raise InputError(f"No function in {path} is of a class that this model knows: {', '.join(detector.classes)}.")
    if warning := assessment.collapse():
        log.warning("%s", warning)
    report = {
        "format": samples.format,
        "split": split,
        "rows": len(assessment.labels),
        "vulnerable": int((assessment.labels > 0).sum()),
        "rejected": sum(samples.rejected.values()),
        "unknown_class": len(samples) - len(assessment.labels),
        "cut_share": float(features.cut.mean()),
        "synthetic_model": trained_on.get("synthetic", False),
        "threshold": detector.threshold,
        **assessment.figures(),
        "baselines": assessment.baselines(),
        **assessment.breakdowns(),
    }
    print(json.dumps(report, indent=2)) if as_json else print_evaluation(report)
