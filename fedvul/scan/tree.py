"""A tree decides which files a scan reads, and records why it leaves the others."""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from fedvul.analysis.code import Code, language_in
from fedvul.analysis.language import LANGUAGES, language_of, may_be_script
from fedvul.analysis.sources import source_text
from fedvul.analysis.unsupported import unsupported_ending
from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.core.storage import user_path
from fedvul.scan.ignore_files import Rules, is_ignored, matcher_of, prefix_of, relative
from fedvul.scan.options import ScanOptions

IGNORED, EXCLUDED = "ignored by git", "excluded"
UNSUPPORTED, NOT_SOURCE = "unsupported language", "not source code"
_BINARY_PROBE = 8000  # characters
_CONTROL = re.compile(r"[\0-\x08\x0e-\x1f]")


class Source(NamedTuple):
    name: str  # from the root, with forward slashes
    text: str  # a `Code`, which knows its language

    @classmethod
    def of(cls, name: str, content: bytes) -> "Source":
        """A file whose ending belongs to no language is here because of `--include`, and is read as C."""
        return cls(name, Code(source_text(content), language_of(name, content) or "c"))

    @property
    def reason_to_skip(self) -> str:
        start = self.text[:_BINARY_PROBE]
        if "\0" in start and len(_CONTROL.findall(start)) > len(start) / 100:  # compilers pass over a stray NUL
            return "binary"
        return language_in(self.text).reason_to_skip(self.name, self.text)


class Tree:
    def __init__(self, paths: Sequence[str | PathLike[str]], options: ScanOptions) -> None:
        self._given, here = _resolved(paths), Path.cwd().resolve()
        #: Findings name their files from here: the top of the git repository, if there is one.
        self.root = _root(self._given, here)
        #: The names of files and folders that were not scanned, by the reason.
        self.skipped: dict[str, set[str]] = defaultdict(set)
        self._options = options
        self._include = matcher_of("--include", _listed(options.include))
        self._exclude = matcher_of("--exclude", _listed(options.exclude))
        self._extra_suffixes = {Path(pattern).suffix for pattern in _listed(options.include)} - {""}
        for suffix in sorted(filter(None, (unsupported_ending(f"a{suffix}") for suffix in self._extra_suffixes))):
            log.warning("--include: no language of fedvul's ends in %s, so those files are read as C.", suffix)
        # A pattern may start from the root, the folder that was given, or the working folder. But the name of a
        # folder above the root excludes nothing.
        self._prefix, working = prefix_of(self.root), prefix_of(here)
        excludes_root = here in self.root.parents and self._excludes([relative(self.root, working, True)])
        self._starts = {self._prefix} if excludes_root else {self._prefix, working}

    def files(self) -> dict[str, int]:
        """Returns the size of each file to scan, by its name, in order. Links inside a folder are never followed."""
        found = {self._name(path): size for given in self._given for path, size in self._walk(given)}
        for names in self.skipped.values():
            names.difference_update(found)  # given by name, as well as passed over in its folder
        return dict(sorted(found.items()))

    def read(self, name: str) -> Source | None:
        try:
            source = Source.of(name, (self.root / name).read_bytes())
        except OSError:
            self.skipped["unreadable"].add(name)
            return None
        if reason := source.reason_to_skip:
            self.skipped[reason].add(name)
            return None
        return source

    def unsupported_ending(self, name: str) -> str:
        return unsupported_ending(name, _script_start(self.root / name))

    def would_scan(self, name: str, content: bytes = b"") -> bool:
        """Says whether a file that has since been moved or deleted would be scanned, if it were still there.

        Without its content, whatever may be a script would be.
        """
        path = self.root / name
        folders = [given for given in self._given if path.is_relative_to(given)]
        if not folders and all(map(os.path.isdir, self._given)):
            return False
        given = folders[0] if folders else self.root  # A hook names files, and so has no folder to be outside of.
        names = self._pattern_names(path, False, given)
        is_source = self._is_source(path, content) if content else self._is_source(path) or may_be_script(path)
        if not is_source or self._excludes(names) or not self._includes(names):
            return False
        rules = self._inherited_rules(given)
        for step in reversed([path, *path.parents[: len(path.parts) - len(given.parts) - 1]]) if path != given else ():
            rules = self._rules_within(step.parent, rules)
            if is_ignored(step, step != path, rules):
                return False
        return True

    def _walk(self, given: Path) -> Iterator[tuple[str, int]]:
        """Paths are plain text here, since `--diff` waits for the whole walk, and a `Path` is slow to make."""
        pending = [(top := str(given), self._inherited_rules(given))]
        plain_suffixes = {suffix for suffix in LANGUAGES.by_suffix() if not may_be_script(f"a{suffix}")}
        while pending:
            path, rules = pending.pop()
            try:
                status = os.lstat(path)
                is_folder = stat.S_ISDIR(status.st_mode)
                is_plain = os.path.splitext(path)[1] in plain_suffixes  # noqa: PTH122
                start = b"" if is_plain else _script_start(path)
                is_source = is_plain or self._is_source(path, start)
                is_code = is_source or bool(unsupported_ending(path, start))
                if path != top and not (is_code or os.path.isdir(path)):  # noqa: PTH112  # never raises
                    continue
                if reason := self._refusal(path, is_source, is_code, status, given, rules):
                    self.skipped[reason].add(self._name(path) + ("/" if is_folder else ""))
                elif is_folder:
                    rules = self._rules_within(Path(path), rules)
                    with os.scandir(path) as children:
                        pending += [(child.path, rules) for child in children if child.name != ".git"]
                else:
                    yield path, status.st_size
            except OSError:
                self.skipped["unreadable"].add(self._name(path))

    def _refusal(
        self, path: str, is_source: bool, is_code: bool, status: os.stat_result, given: Path, rules: list[Rules]
    ) -> str | None:
        is_folder, is_given = stat.S_ISDIR(status.st_mode), path == str(given)
        if not is_given and is_ignored(path, is_folder, rules):
            return IGNORED
        names = self._pattern_names(path, is_folder, given) if self._include or self._exclude else []
        if self._excludes(names):
            return EXCLUDED
        if is_folder:  # quilt keeps each patched file as it was before, with its flaws.
            return "quilt's backups" if not is_given and path.endswith(f"{os.sep}.pc") else None
        if stat.S_ISLNK(status.st_mode):
            return "symbolic link"
        if not is_code:
            return NOT_SOURCE
        if not self._includes(names):
            return EXCLUDED
        if not is_source:
            return UNSUPPORTED
        if not stat.S_ISREG(status.st_mode):
            return "not a regular file"
        return "too large" if status.st_size > self._options.max_size * 1e6 else None

    def _pattern_names(self, path: str | Path, is_folder: bool, given: Path) -> list[str]:
        starts = {*self._starts, prefix_of(given)}
        return [relative(path, start, is_folder) for start in starts if str(path).startswith(start)]

    def _includes(self, names: list[str]) -> bool:
        return self._include is None or any(map(self._include, names))

    def _excludes(self, names: list[str]) -> bool:
        return self._exclude is not None and any(map(self._exclude, names))

    def _is_source(self, path: str | Path, start: bytes = b"") -> bool:
        return bool(language_of(path, start)) or os.path.splitext(path)[1] in self._extra_suffixes  # noqa: PTH122

    def _inherited_rules(self, given: Path) -> list[Rules]:
        """Returns the rules of the folders above, unless they ignore `given`: whoever names it wants it scanned."""
        rules: list[Rules] = []
        top = repository_top(given) or self.root
        for path in (*reversed(given.parents), given) if given.is_dir() else ():
            if path.is_relative_to(top):
                rules = [] if is_ignored(path, True, rules) else rules
                rules = rules if path == given else self._rules_within(path, rules)
        return rules

    def _rules_within(self, folder: Path, outer: list[Rules]) -> list[Rules]:
        if not self._options.gitignore:
            return []
        is_top = os.path.lexists(folder / ".git")
        files = [_git_folder(folder) / "info" / "exclude"] if is_top else []
        files.append(folder / ".gitignore")
        own = [Rules.read(file, folder) for file in files if os.path.isfile(file)]  # noqa: PTH113
        return own if is_top else outer + own

    def _name(self, path: str) -> str:
        if path.startswith(self._prefix):
            return relative(path, self._prefix, False)
        return Path(os.path.relpath(path, self.root)).as_posix()


def repository_top(path: Path) -> Path | None:
    return next((folder for folder in (path, *path.parents) if os.path.lexists(folder / ".git")), None)


def _script_start(path: str | Path) -> bytes:
    if may_be_script(path):
        with suppress(OSError):
            if stat.S_ISREG(os.lstat(path).st_mode):
                with Path(path).open("rb") as file:
                    return file.read(256)
    return b""


def _git_folder(folder: Path) -> Path:
    """In a submodule or a linked worktree, `.git` is a file that names the folder, which may name a shared one."""
    git = folder / ".git"
    with suppress(OSError, ValueError):
        if git.is_file():
            git = folder / os.fsdecode(git.read_bytes()).removeprefix("gitdir:").strip()
            git /= os.fsdecode((git / "commondir").read_bytes()).strip()
    return git


def _resolved(paths: Sequence[str | PathLike[str]]) -> list[Path]:
    if not paths:
        raise InputError("There is nothing to scan. Give a file or a folder.")
    for path in paths:
        if not os.fspath(path) or not os.path.lexists(user_path(path)):
            raise InputError(f"There is no file or folder {os.fspath(path)!r} to scan.")
    real = [Path(os.path.realpath(user_path(path))) for path in paths]  # Path.resolve raises on a loop
    # A link that leads nowhere stays as it is, to be counted.
    return [to if os.path.lexists(to) else user_path(path).absolute() for path, to in zip(paths, real, strict=True)]


def _root(given: list[Path], here: Path) -> Path:
    try:
        shared = Path(os.path.commonpath([path if os.path.isdir(path) else path.parent for path in given]))  # noqa: PTH112
    except ValueError as error:
        raise InputError("The paths are on different drives. Scan them one at a time.") from error
    # A repository's files keep their names beside those of its submodules, or of a link that leads out of it.
    if (top := repository_top(here)) and any(path.is_relative_to(top) for path in given):
        return top
    return repository_top(shared) or (here if shared.is_relative_to(here) else shared)


def _listed(patterns: str | Sequence[str]) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns
