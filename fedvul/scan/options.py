"""These are a scan's options. The command's flags and the keywords of `Detector.scan` have the same names."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from fedvul.core.errors import InputError, suggest
from fedvul.core.storage import user_path

#: These are the kinds of evidence, the strongest first.
KNOWN_FIX, MODEL = KINDS = ("known-fix", "model")


@dataclass(frozen=True)
class ScanOptions:
    include: str | Sequence[str] = ()  # patterns, as in .gitignore
    exclude: str | Sequence[str] = ()
    gitignore: bool = True
    max_size: float = 10.0  # of a file, in megabytes
    diff: str | None = None  # a git revision
    baseline: str | PathLike[str] | None = None  # the JSON or SARIF of an earlier scan
    max_fpr: float | None = None
    threshold: float | None = None  # on the score
    windows: bool = True
    top: int = 0  # the most findings to list; 0 is all
    lines: int = 3  # suspicious lines for each
    cache: bool = True
    fixes: str | PathLike[str] | Sequence[str | PathLike[str]] = ()  # tables of fix pairs, or signature files
    evidence: str | Sequence[str] | None = None  # the kinds to look for, or "all"

    @property
    def fix_files(self) -> list[Path]:
        return list(map(user_path, [self.fixes] if isinstance(self.fixes, str | PathLike) else self.fixes))

    @property
    def named_kinds(self) -> list[str]:
        """Gives the kinds that must be used. With none, a scan uses each kind for which it has the input."""
        words = self.evidence.split(",") if isinstance(self.evidence, str) else self.evidence or ()
        kinds = [word.strip().lower() for word in words]
        return [] if "all" in kinds else kinds

    def allows(self, kind: str) -> bool:
        return kind in (self.named_kinds or KINDS)

    def __post_init__(self) -> None:
        for kind in self.named_kinds:
            if kind not in KINDS:
                raise InputError(f"--evidence cannot be {kind!r}. {suggest(kind, (*KINDS, 'all'))}")
        for name in ("max_fpr", "threshold"):
            if (value := getattr(self, name)) is not None and not 0 <= value <= 1:
                raise InputError(f"{_flag(name)} is a fraction from 0 to 1, such as 0.05, and cannot be {value}.")
        if self.max_fpr is not None and self.threshold is not None:
            raise InputError("--max-fpr and --threshold each set the threshold. Give one of them.")
        for name in ("top", "lines"):
            if getattr(self, name) < 0:
                raise InputError(f"{_flag(name)} cannot be negative.")
        if not self.max_size > 0:
            raise InputError(f"--max-size is a number of megabytes above 0, and cannot be {self.max_size}.")
        if self.diff == "":  # as an unset variable in a CI script gives
            raise InputError("--diff is empty. Give a git revision, such as HEAD or origin/main.")
        if self.diff and ".." in self.diff:  # git would give the range's last commit, and nothing would differ from it
            raise InputError(f"--diff takes one revision, not the range {self.diff!r}. Give its start: origin/main.")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
