"""`fedvul evaluate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedvul.cli.data import Columns, Format, mapping_of
from fedvul.cli.reference import Plugins
from fedvul.core.errors import InputError, suggest

if TYPE_CHECKING:
    from fedvul.data.samples import Samples
    from fedvul.models.tasks.assessment import Assessment
    from fedvul.scan.detector import Detector

_SPLITS = ("auto", "all", "train", "val", "test")
_LINES = ("auto", "all", "none")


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
) -> None:
    """Score a saved model on any labelled data."""
    import numpy as np

    from fedvul.cli.tables import print_evaluation
    from fedvul.config.loading import load_config, override_pairs
    from fedvul.core.progress import log
    from fedvul.data.loading import in_languages, read_samples
    from fedvul.scan.detector import load

    for flag, value, known in (("--split", split, _SPLITS), ("--lines", lines, _LINES)):
        if value not in known:
            raise InputError(f"{flag} cannot be {value!r}. {suggest(value, known)}")
    for key, _ in override_pairs(overrides):
        if not f"{key}.".startswith(("data.type.", "data.columns.", "data.languages.")):
            raise InputError(f"{key} has no effect here: evaluate takes data.type, data.columns and data.languages.")
    given = {"root": path, "type": data_type, "columns": mapping_of("--columns", columns)}
    settings = load_config({"data": given, "plugins": plugins}, overrides).section("data")
    detector = load(model, pretrained=pretrained)
    budget = None if max_fpr is None else (max_fpr, detector.threshold_for(max_fpr))
    samples = in_languages(read_samples(settings), settings.languages)
    if split == "auto":
        split = "test" if len(samples.rows_of("test")) else "all"
    if split != "test" and (origin := _likeness_to_training_data(detector, samples)):
        log.warning(
            "The model was made from %s. If these are the same rows, the figures flatter it; its test figures are in "
            "the README.md beside it.",
            origin,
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
        "synthetic_model": detector.card.get("trained_on", {}).get("synthetic", False),
        "threshold": detector.threshold,
        **assessment.figures(),
        "baselines": assessment.baselines(),
        **assessment.breakdowns(),
        "calibration": _calibration(detector, assessment),
        "budget": _budget(assessment, *budget) if budget else None,
        "lines": _lines(detector, assessment, lines),
    }
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_evaluation(report)
        _print_details(report)


def _likeness_to_training_data(detector: "Detector", samples: "Samples") -> str | None:
    """A model does not record its training rows, so only signs of them can be seen."""
    from fedvul.data.readers import READERS
    from fedvul.data.samples import SPLITS
    from fedvul.models.tasks.detection import LEFT_OUT

    trained_on = detector.card.get("trained_on", {})
    usable = int((detector.problem.labels(samples) != LEFT_OUT).sum())
    if usable == sum(trained_on.get(name, 0) for name in SPLITS):
        return f"{usable:,} rows, as many as this data has"
    if trained_on.get("format") == "":  # a deployment's sizes are summed over its sites
        return "the sites' own data"
    # A run may have used only a part of a named data set.
    if samples.format == trained_on.get("format") and READERS.entries()[samples.format].specificity > 1:
        return f"data in the {samples.format} format too"
    return None


def _calibration(detector: "Detector", assessment: "Assessment") -> dict[str, Any] | None:
    from fedvul.results.metrics.calibration import calibration_figures

    if not detector.calibration:
        return None
    forms = {"probability": detector.probability(assessment.scores), "score": assessment.scores}
    return {name: calibration_figures(values, assessment.labels > 0) for name, values in forms.items()}


def _budget(assessment: "Assessment", max_fpr: float, threshold: float) -> dict[str, Any]:
    from fedvul.results.metrics.calibration import OperatingPoint
    from fedvul.results.metrics.figures import confusion_matrix

    confusion = confusion_matrix(assessment.labels > 0, assessment.scores >= threshold, 2)
    return {"max_fpr": max_fpr} | OperatingPoint.of(threshold, confusion)._asdict()


def _lines(detector: "Detector", assessment: "Assessment", which: str) -> dict[str, Any] | None:
    from fedvul.data.lines import marked_rows
    from fedvul.scan.evaluation import rank_lines

    if which == "none" or not marked_rows(assessment.samples).any():
        return None
    locator = detector.locator
    methods = locator.methods if which == "all" else locator.methods[:1]
    return rank_lines(assessment.samples, locator, methods).report(assessment.predictions > 0)


def _print_details(report: dict[str, Any]) -> None:
    from fedvul.cli.tables import print_table

    def show(title: str, rows: dict[str, dict[str, Any]]) -> None:
        cells = [(name.replace("_", " "), *row.values()) for name, row in rows.items()]
        print_table((title, *next(iter(rows.values()))), cells)

    if report["calibration"]:
        show(f"calibration: {report['vulnerable'] / report['rows']:.3f} are vulnerable", report["calibration"])
    if budget := report["budget"]:
        show("false-positive budget", {f"{budget['max_fpr']:g}": {k: v for k, v in budget.items() if k != "max_fpr"}})
    if (lines := report["lines"]) and lines["functions"]:
        show(f"flaw lines: {lines['functions']:,} functions", lines["rankings"])
    if lines and lines["left_out"]:
        print(f"Functions with no code on any flaw line, and so in no line figure: {lines['left_out']:,}.")
