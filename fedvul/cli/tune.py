"""`fedvul tune` searches for hyper-parameters, or compares searchers on a finished grid."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedvul.cli.arguments import Cfg, ClientCfg, Words
from fedvul.core.errors import InputError

if TYPE_CHECKING:
    from fedvul.study.tuning import Tuned
    from fedvul.study.tuning.comparison import Comparison

_MOST_ROWS = 10


def tune(
    overrides: Words = None,
    cfg: Cfg = None,
    client_cfg: ClientCfg = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="GRID", help="Train nothing: compare searchers on a finished grid or study.")
    ] = None,
    surrogate: Annotated[bool, typer.Option("--surrogate", help="Compare on a model fitted to the grid.")] = False,
    runs: Annotated[int | None, typer.Option(min=1, help="Give each the time of so many runs, not 8.")] = None,
    repeats: Annotated[int | None, typer.Option(min=1, help="Try each so many times, not 20.")] = None,
) -> None:
    """Search for hyper-parameters on validation data, as the hpo.* keys say. The same command resumes."""
    options: dict[str, Any] = {"surrogate": surrogate, "runs": runs, "repeats": repeats}
    options = {name: value for name, value in options.items() if value}
    if options and not compare:
        raise InputError(f"--{min(options)} is for --compare. A search takes hpo.* keys; `fedvul config hpo` has them.")
    if client_cfg and compare:
        raise InputError("--compare trains nothing, so --client_cfg has no use. Drop one.")
    from fedvul.study import tuning

    if compare:
        _print_comparison(tuning.compare(compare, cfg, overrides, **options))
    else:
        _print_search(tuning.tune(cfg, overrides, client_cfg=client_cfg))


def _print_search(tuned: "Tuned") -> None:
    from fedvul.cli.tables import print_table
    from fedvul.core.progress import printable

    shown = [row for row in tuned.trials if not row["error"]][:_MOST_ROWS]
    names = [name for name in shown[0] if any(row[name] is not None for row in shown)]
    print_table(names, [[_cell(row[name], name == tuned.metric) for name in names] for row in shown])
    failed = sum(bool(row["error"]) for row in tuned.trials)
    print(
        f"Trials: {len(tuned.trials):,}{f', of which {failed:,} failed' if failed else ''}; {tuned.rounds:,} rounds "
        f"and {tuned.tasks:,} client tasks in all. They are listed in {printable(tuned.folder / 'trials.csv')}"
    )
    print(f"Best {tuned.metric}: {tuned.score:.4f}. Its config is {printable(tuned.config)}")
    print(f"The test split was not scored. To export and test the best trial: fedvul resume {printable(tuned.run)}")


def _print_comparison(comparison: "Comparison") -> None:
    from fedvul.cli.tables import print_table
    from fedvul.core.progress import printable
    from fedvul.study.tuning.comparison import MARKS

    def summed_up(scores: Any) -> str:
        text = f"{scores.mean():.4f}" + (f" ± {scores.std(ddof=1) / len(scores) ** 0.5:.4f}" if len(scores) > 1 else "")
        return "no round yet" if "nan" in text else text

    header = [f"best {comparison.metric} by", *(f"{mark * comparison.seconds:,.0f} s" for mark in MARKS)]
    print_table(header, [[searcher, *map(summed_up, found.T)] for searcher, found in comparison.found.items()])
    repeats = len(next(iter(comparison.found.values())))
    print(f"Means of {repeats} searches, with standard errors. The seconds are simulated, by the hpo.time.* keys.")
    keys = printable(", ".join(comparison.keys))
    print(f"The best of the {comparison.points} points over {keys}: {comparison.best:.4f}")
    if comparison.surrogate_error is not None:
        print(
            f"Scores are a random forest's, which misses unseen points by {comparison.surrogate_error:.4f} on average."
        )


def _cell(value: Any, is_score: bool) -> Any:
    if isinstance(value, float):
        return f"{value:.4f}" if is_score else f"{value:g}"
    return "" if value is None else str(value)
