"""A ledger records a site's spent privacy budget. It is a file of its own, since a checkpoint can be rolled back."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from fedvul.core.errors import InputError
from fedvul.core.validation import Stored
from fedvul.handlers.privacy.accountant import epsilon_of, noise_for

FOLDER = "privacy"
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

    @classmethod
    def open(cls, path: Path, client: int, terms: Terms, allowed: int, seeded: bool) -> "Ledger":
        """Returns the saved ledger, or a new one whose noise spreads the budget over `allowed` releases."""
        if not path.exists():
            return cls(path, client, terms, allowed, _calibrate(terms, allowed), seeded)
        saved = _LedgerFile.read(path)
        for name, now in asdict(terms).items():
            if (then := getattr(saved, name)) != now:
                raise InputError(
                    f"The privacy ledger {path} was opened with {name} {then}, which would now be {now}. Restore "
                    f"the {terms.method}.* keys, the batch size and the local steps that the run began with."
                )
        return cls(path, client, terms, saved.releases_allowed, saved.noise_multiplier, seeded, saved.releases)

    @property
    def epsilon_spent(self) -> float:
        terms, count = self.terms, len(self.releases)
        if terms.delta is None or self.noise_multiplier is None:
            return terms.epsilon * count / self.allowed
        return epsilon_of(self.noise_multiplier, terms.sample_rate, count * terms.steps_a_release, terms.delta)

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
            noise_multiplier=self.noise_multiplier, noise_from="the seed" if self.seeded else "the operating system",
            not_covered=NOT_COVERED, releases_allowed=self.allowed, releases=self.releases,
        ).write(self.path)  # fmt: skip
        return True


def read_ledgers(run: Path) -> list[dict[str, Any]]:
    """Returns the ledgers of a run folder, and of a rehearsal's sites within it, with `releases` as a count."""
    paths = [*run.glob(f"{FOLDER}/*.json"), *run.glob(f"sites/*/{FOLDER}/*.json")]
    saved = (_LedgerFile.read(path).as_json() for path in paths)
    return sorted((one | {"releases": len(one["releases"])} for one in saved), key=lambda one: one["client"])


def _calibrate(terms: Terms, releases: int) -> float | None:
    if terms.delta is None:
        return None
    noise = noise_for(terms.epsilon, terms.delta, terms.sample_rate, releases * terms.steps_a_release)
    if noise is None:
        raise InputError(
            f"{terms.method}.epsilon {terms.epsilon:g} is too small to be proven at {terms.method}.delta "
            f"{terms.delta:g}, whatever the noise. Raise either."
        )
    return noise
