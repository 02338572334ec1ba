"""A ledger records a site's spent privacy budget. It is a file of its own, since a checkpoint can be rolled back."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from fedvul.core.errors import InputError
from fedvul.core.storage import write_bytes
from fedvul.core.validation import Record, Stored
from fedvul.handlers.privacy.accountant import Runs, epsilon_of, noise_for

FOLDER = "privacy"
#: A run that starts from a model has copies here of the ledgers that it carries on from.
EARLIER = f"{FOLDER}/earlier"
#: With less than this share of a budget left, the noise would leave nothing to learn.
_LEAST_LEFT = 0.01
NOT_COVERED = (
    "sizes and class counts of the training data, training losses, all validation and test figures, and personal models"
)


@dataclass(frozen=True)
class Terms:
    """The terms say what a budget is spent on. They cannot change once it has been charged."""

    method: str
    unit: str  # what is protected
    epsilon: float
    delta: float | None  # None where epsilon is only nominal, and no accountant stands behind it
    sample_rate: float = 1.0
    steps_a_release: int = 1


class _EarlierRun(Record):
    method: str
    noise_from: str
    noise_multiplier: float | None
    sample_rate: float
    steps: int


class _LedgerFile(Stored):
    client: int
    method: str
    unit: str
    epsilon: float
    delta: float | None
    sample_rate: float
    steps_a_release: int
    epsilon_spent: float
    noise_multiplier: float | None
    noise_from: str
    not_covered: str
    releases_allowed: int
    releases: list[tuple[int, int]]
    #: `epsilon_spent` includes those of these runs that had the same method.
    earlier: list[_EarlierRun] = []

    def runs(self) -> list[_EarlierRun]:
        own = self.model_dump(include=set(_EarlierRun.model_fields))
        return [*self.earlier, _EarlierRun(**own, steps=len(self.releases) * self.steps_a_release)]


@dataclass
class Ledger:
    path: Path
    client: int
    terms: Terms
    allowed: int  # releases
    noise_multiplier: float | None
    seeded: bool
    #: Each release is noted by its round, and by how many earlier tasks of that round the site had.
    releases: list[tuple[int, int]] = field(default_factory=list)
    earlier: list[_EarlierRun] = field(default_factory=list)

    @classmethod
    def open(cls, path: Path, client: int, terms: Terms, allowed: int, seeded: bool) -> "Ledger":
        """Returns the saved ledger, or a new one whose noise spreads the unspent budget over `allowed` releases."""
        if not path.exists():
            carried = path.parents[1] / EARLIER / path.name
            runs = _LedgerFile.read(carried).runs() if carried.exists() else []
            earlier = [run for run in runs if run.noise_from == _noise_source(seeded)]
            return cls(path, client, terms, allowed, _calibrate(terms, allowed, earlier), seeded, [], earlier)
        saved = _LedgerFile.read(path)
        for name, now in asdict(terms).items():
            if (then := getattr(saved, name)) != now:
                raise InputError(
                    f"The privacy ledger {path} was opened with {name} {then}, which would now be {now}. Restore "
                    f"the {terms.method}.* keys, the batch size and the local steps that the run began with."
                )
        allowed, noise = saved.releases_allowed, saved.noise_multiplier
        return cls(path, client, terms, allowed, noise, seeded, saved.releases, saved.earlier)

    @property
    def epsilon_spent(self) -> float:
        terms, count = self.terms, len(self.releases)
        if terms.delta is None or self.noise_multiplier is None:
            return terms.epsilon * count / self.allowed
        steps, earlier = count * terms.steps_a_release, _counted(self.earlier, terms)
        return epsilon_of(self.noise_multiplier, terms.sample_rate, steps, terms.delta, earlier)

    def left_after(self, round: int) -> int:
        """Returns the releases that remain for a run that goes on from `round`."""
        return self.allowed - sum(not self.seeded or made <= round for made, _ in self.releases)

    def charge(self, round: int, draw: int = 0) -> bool:
        """Returns whether the budget allows this release. If so, the release is already recorded on disk.

        A seeded release that a resumed run makes again is the same release. Fresh noise is charged every time.
        """
        if self.seeded and (round, draw) in self.releases:
            return True
        if len(self.releases) >= self.allowed:
            return False
        self.releases.append((round, draw))
        _LedgerFile(
            client=self.client, **asdict(self.terms), epsilon_spent=self.epsilon_spent,
            noise_multiplier=self.noise_multiplier, noise_from=_noise_source(self.seeded),
            not_covered=NOT_COVERED, releases_allowed=self.allowed, releases=self.releases, earlier=self.earlier,
        ).write(self.path)  # fmt: skip
        return True


def read_ledgers(run: Path) -> list[dict[str, Any]]:
    """Returns the ledgers of a run folder, and of a rehearsal's sites within it, with `releases` as a count."""
    paths = [*run.glob(f"{FOLDER}/*.json"), *run.glob(f"sites/*/{FOLDER}/*.json")]
    saved = (_LedgerFile.read(path).as_json() for path in paths)
    return sorted((one | {"releases": len(one["releases"])} for one in saved), key=lambda one: one["client"])


def carry_ledgers(source: Path, run: Path) -> None:
    """Copies to a new run the latest ledgers of the run that `source` is, or that holds it as a model."""
    source = source.resolve()
    models = next((path for path in (source, source.parent) if path.name in ("model", "shared_model")), None)
    old = models.parent if models and not (source / FOLDER).is_dir() else source
    for party in (old, *old.glob("sites/*/")):
        # A site that made no release in that run has only the ledger that it carried into it.
        latest = {path.name: path for folder in (EARLIER, FOLDER) for path in party.glob(f"{folder}/*.json")}
        for name, path in latest.items():
            _LedgerFile.read(path)
            write_bytes(run / party.relative_to(old) / EARLIER / name, path.read_bytes())


def _noise_source(seeded: bool) -> str:
    return "the seed" if seeded else "the operating system"


def _counted(earlier: list[_EarlierRun], terms: Terms) -> Runs:
    """Another method protects another unit, so its spending cannot be added."""
    alike = (run for run in earlier if run.method == terms.method)
    return tuple((run.noise_multiplier, run.sample_rate, run.steps) for run in alike if run.noise_multiplier)


def _calibrate(terms: Terms, releases: int, earlier: list[_EarlierRun]) -> float | None:
    if terms.delta is None:
        return None
    counted = _counted(earlier, terms)
    if counted and (spent := epsilon_of(1.0, 1.0, 0, terms.delta, counted)) > (1 - _LEAST_LEFT) * terms.epsilon:
        raise InputError(
            f"The earlier runs of federate.restore_from have spent epsilon {spent:.3g}, and {terms.method}.epsilon "
            f"{terms.epsilon:g} is the budget for them and this run together. Raise it to the total that you accept."
        )
    noise = noise_for(terms.epsilon, terms.delta, terms.sample_rate, releases * terms.steps_a_release, counted)
    if noise is None:
        raise InputError(
            f"{terms.method}.epsilon {terms.epsilon:g} is too small to be proven at {terms.method}.delta "
            f"{terms.delta:g}, whatever the noise. Raise either."
        )
    return noise
