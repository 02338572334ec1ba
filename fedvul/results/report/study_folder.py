"""A study's folder. Figures come from its finished runs, so a study that was killed has them too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fedvul.core.errors import InputError
from fedvul.core.storage import read_versioned_json
from fedvul.results.metrics.intervals import Interval, interval
from fedvul.results.report.folders import Folder, Run
from fedvul.results.report.wording import direction, label_title

_NEWEST_FORMAT = 1


@dataclass(frozen=True, eq=False)
class Setting:
    """One point of a grid, with its finished runs by seed."""

    labels: dict[str, str]
    runs: dict[int, Run]

    @property
    def name(self) -> str:
        return ", ".join(self.labels.values()) or "the one setting"

    @property
    def first(self) -> Run:
        return next(iter(self.runs.values()))

    def shares_test_data(self, other: "Setting") -> bool:
        """Judged by its size and classes, since data_sha256 changes with the training split too."""

        def facts(run: Run) -> tuple[Any, ...]:
            return run.data.get("format"), run.data.get("test"), run.summary.get("classes")

        return all(facts(run) == facts(other.runs[seed]) for seed, run in self.runs.items() if seed in other.runs)

    def over_seeds(self, of: Callable[[Run], float | None]) -> Interval:
        return interval([value for value in map(of, self.runs.values()) if value is not None])

    def test(self, metric: str) -> Interval:
        return self.over_seeds(lambda run: run.test.get(metric))


@dataclass(frozen=True)
class Part:
    """One grid. Its settings are those with a finished run."""

    number: int
    title: str
    axes: dict[str, list[str]]
    baseline: dict[str, str]
    wanted: list[str]  # the metrics that the study's file names
    settings: list[Setting]

    @cached_property
    def metrics(self) -> list[str]:
        """The first is the one that the page follows."""
        run = self.settings[0].first
        known = [name for name in self.wanted if name in run.test] or [run.metric]
        return sorted(known, key=lambda name: name != run.metric)

    @cached_property
    def compared(self) -> str:
        """The axis whose labels share a figure: the baseline's, or else the methods'."""
        methods = [axis for axis in self.axes if axis.endswith(("method", "algorithm")) and "peft" not in axis]
        return next(iter([*self.baseline, *methods, *reversed(self.axes)]), "")

    @cached_property
    def groups(self) -> dict[str, list[Setting]]:
        """Settings that differ in the compared axis alone, under what they have in common."""
        groups: dict[str, list[Setting]] = {}
        for setting in self.settings:
            common = ", ".join(label for axis, label in setting.labels.items() if axis != self.compared)
            groups.setdefault(common, []).append(setting)
        return groups

    @cached_property
    def ranking(self) -> list[Setting]:
        """Best first."""
        means = {setting: setting.test(self.metrics[0]).mean for setting in self.settings}
        merits = {setting: direction(self.metrics[0]) * mean for setting, mean in means.items() if mean is not None}
        return sorted(merits, key=lambda setting: -merits[setting])

    @property
    def contenders(self) -> list[Setting]:
        """The ranking without the runs alone and pooled, unless there are no others."""
        return [setting for setting in self.ranking if setting.first.arm == "federated"] or self.ranking

    @property
    def leaders(self) -> list[Setting]:
        """The best contender on each test set."""
        found: list[Setting] = []
        for setting in self.contenders:
            if not any(map(setting.shares_test_data, found)):
                found.append(setting)
        return found

    @property
    def labels(self) -> list[str]:
        return self.axes.get(self.compared, [])

    @property
    def baseline_name(self) -> str:
        return ", ".join(self.baseline.values())

    def label(self, setting: Setting) -> str:
        return setting.labels.get(self.compared, setting.name)

    def gain(self, setting: Setting) -> Interval:
        """The first metric less its baseline's, paired by seed."""
        metric, labels = self.metrics[0], setting.labels | self.baseline
        base = next((other.runs for other in self.settings if other.labels == labels and other is not setting), {})
        pairs = [(run.test.get(metric), base[at].test.get(metric)) for at, run in setting.runs.items() if at in base]
        return interval([own - theirs for own, theirs in pairs if own is not None and theirs is not None])


class Study(Folder):
    kind = "study"

    @staticmethod
    def is_in(path: Path) -> bool:
        return (path / "study.json").is_file()

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        manifest = read_versioned_json(path / "study.json", _NEWEST_FORMAT)
        try:
            self.title: str = manifest["title"] or path.resolve().name
            self.seeds: list[int] = manifest["seeds"]
            self.cells: list[dict[str, Any]] = manifest["cells"]
            self.runs = {cell["folder"]: Run(path / cell["folder"]) for cell in self.cells}
            self.parts = [self._part(number, part) for number, part in enumerate(manifest["parts"], start=1)]
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path / 'study.json'} is damaged ({type(error).__name__}: {error}). Run `fedvul study` again."
            ) from error

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs.values() if run.test]

    def faults(self) -> list[str]:
        return [fault for run in self.runs.values() for fault in run.damage.values()]

    def _part(self, number: int, part: dict[str, Any]) -> Part:
        settings: dict[tuple[str, ...], Setting] = {}
        for cell in self.cells:
            if cell["part"] == part["name"] and (run := self.runs[cell["folder"]]).test:
                setting = settings.setdefault(tuple(cell["labels"].values()), Setting(_titled(cell["labels"]), {}))
                setting.runs[cell["seed"]] = run
        title = part["title"] or ("Results" if part["name"] == "grid" else part["name"])
        axes = {axis: [label_title(axis, label) for label in labels] for axis, labels in part["axes"].items()}
        return Part(number, title, axes, _titled(part["baseline"]), part["metrics"], list(settings.values()))


def _titled(labels: dict[str, str]) -> dict[str, str]:
    return {axis: label_title(axis, label) for axis, label in labels.items()}
