"""A series of patches is replayed in memory, over a tree that may have none, some or all of them applied.

Patches that are in the tree are undone from the last to the first, and the others are applied in order. Only files
in a language that fedvul reads are followed, and the tree is only read.
"""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fedvul.data.mining.diffs import NO_FILE, BadPatch, Diff
from fedvul.data.mining.edits import MAX_FILE, Text, is_mined, warn_of_size
from fedvul.data.mining.hunks import Misfit, apply_hunks
from fedvul.data.mining.series import Patch, lines_of, text_of

#: Where no series says how many folders to strip from a path, these numbers are tried in turn.
_STRIPS = (1, 0, 2, 3, 4)

Files = dict[str, list[str]]  # the lines of each file; an absent file has none


class Step(NamedTuple):
    """A step is what one patch does."""

    files: list[tuple[Text, Text]]  # each before and after it
    was_applied: bool = False  # in the tree as it was given
    fault: str = ""  # why it does not apply


class _Attempt(NamedTuple):
    """An attempt applies or undoes one patch."""

    undoes: bool
    before: Files
    after: Files
    renames: dict[str, str]  # the old name, by the new one
    fuzz: int = 0
    moved: int = 0
    fault: str = ""


def replay(folder: Path, patches: list[Patch], exclude: list[str]) -> list[Step]:
    """Returns a step for each patch, under the guess of how many are applied that fits the tree best."""
    tree = _Tree(folder, exclude)
    recorded = _recorded_as_applied(folder, patches)
    guesses: dict[tuple[int, int, int], list[_Attempt]] = {}
    for count in dict.fromkeys((recorded, 0, len(patches), tree.last_applied(patches))):
        attempts = tree.walk(patches[:count][::-1], True, count == recorded)[::-1] + tree.walk(patches[count:], False)
        unexpected = sum(attempt.undoes != (index < count) for index, attempt in enumerate(attempts))
        failed, fuzz = sum(bool(each.fault) for each in attempts), sum(each.fuzz for each in attempts)
        guesses.setdefault((failed + unexpected, fuzz, sum(each.moved for each in attempts)), attempts)
    return [_step(patch, attempt) for patch, attempt in zip(patches, guesses[min(guesses)], strict=True)]


def _recorded_as_applied(folder: Path, patches: list[Patch]) -> int:
    """Returns how many patches quilt or dpkg-source says that it has applied."""
    record, names = folder / ".pc" / "applied-patches", set()
    with suppress(OSError):
        names = set(lines_of(record.read_bytes()) if record.is_file() else ())
    return max((count for count, patch in enumerate(patches, 1) if patch.file in names), default=0)


def _step(patch: Patch, attempt: _Attempt) -> Step:
    files = []
    for path in sorted(attempt.after.keys() - attempt.renames.values()):
        old_path = attempt.renames.get(path, path)
        sides = (old_path, attempt.before), (path, attempt.after)
        texts = [Text(text_of(name), text_of(*side[name])) for name, side in sides]
        if max(len(text.content) for text in texts) > MAX_FILE:
            warn_of_size(path, patch.name)
        else:
            files.append((texts[1], texts[0]) if attempt.undoes else (texts[0], texts[1]))
    return Step(files, attempt.undoes and not attempt.fault, attempt.fault)


class _Tree:
    def __init__(self, folder: Path, exclude: list[str]) -> None:
        self._folder, self._exclude = folder.resolve(), exclude
        self._stored = cache(self._read)

    def last_applied(self, patches: list[Patch]) -> int:
        """Returns the number of the last patch that can be undone exactly, which is likely the last one applied."""
        attempts = ((count, self._attempt(patches[count - 1], {}, True)) for count in range(len(patches), 0, -1))
        return next((count for count, attempt in attempts if attempt.after and not attempt.fuzz), 0)

    def walk(self, patches: list[Patch], undoes: bool, is_certain: bool = False) -> list[_Attempt]:
        """Applies or undoes each patch in turn. One that does not fit changes nothing."""
        changed: Files = {}
        attempts = []
        for patch in patches:
            attempt = self._attempt(patch, changed, undoes)
            # Undoing a patch that only deletes looks for nothing but context, and with fuzz that fits anywhere.
            if undoes and attempt.fuzz and not is_certain and not _adds_words(patch):
                attempt = _Attempt(undoes, {}, {}, {}, fault="its context is not in the tree")
            if attempt.fault or attempt.fuzz:
                opposite = self._attempt(patch, changed, not undoes)
                if not opposite.fault and not opposite.fuzz:  # The tree is already as this step would leave it.
                    attempts.append(opposite)
                    continue
            changed |= attempt.after
            attempts.append(attempt)
        return attempts

    def _attempt(self, patch: Patch, changed: Files, undoes: bool) -> _Attempt:
        attempt = _Attempt(undoes, {}, {}, {})
        try:
            if patch.fault:
                raise BadPatch(patch.fault)
            strip = self._likely_strip(patch, changed) if patch.strip is None else patch.strip
            for diff in [diff.reversed() for diff in patch.diffs[::-1]] if undoes else patch.diffs:
                attempt = self._apply(diff, strip, changed, attempt)
        except BadPatch as error:
            return _Attempt(undoes, {}, {}, {}, fault=str(error))
        return attempt

    def _apply(self, diff: Diff, strip: int, changed: Files, attempt: _Attempt) -> _Attempt:
        def lines(path: str) -> list[str]:
            return attempt.after[path] if path in attempt.after else self._lines(path, changed)

        paths = self._paths(diff, strip)
        if not paths:
            return attempt
        target = source = next(filter(lines, paths), paths[0])
        if diff.move and len(paths) == 2:
            target, source = paths
        creates = (
            bool(diff.hunks) and all(sign == "+" for sign, _ in diff.hunks[0].lines) and not diff.hunks[0].old_start
        )
        if creates == bool(lines(source)):
            raise BadPatch(f"{source} is there already" if creates else f"{source} is not in the tree")
        try:
            patched = apply_hunks(lines(source), diff.hunks)
        except Misfit as error:
            raise BadPatch(f"hunk {error} does not fit {source}") from None
        if diff.move == "copy" and source != target:  # Undoing it only takes the copy away.
            results = {source: []} if attempt.undoes else {target: patched.lines}
        else:
            results = {source: [], target: patched.lines}
            attempt.renames.update({target: source} if source != target else {})
        for path, result in results.items():
            attempt.before.setdefault(path, lines(path))
            attempt.after[path] = result
        return attempt._replace(fuzz=attempt.fuzz + patched.fuzz, moved=attempt.moved + patched.moved)

    def _paths(self, diff: Diff, strip: int) -> list[str]:
        """Returns the new and the old name within the tree, of those that are mined."""
        paths = []
        for name in (name for name in (diff.new, diff.old) if name != NO_FILE and is_mined(name, [])):
            parts = name.replace("//", "/").split("/", strip)
            if len(parts) <= strip:
                raise BadPatch(f"{name} has too few folders for -p{strip}")
            paths.append(str(PurePosixPath(parts[-1])))
        return [path for path in dict.fromkeys(paths) if is_mined(path, self._exclude)]

    def _likely_strip(self, patch: Patch, changed: Files) -> int:
        for strip in _STRIPS:
            with suppress(BadPatch):
                if any(self._lines(path, changed) for diff in patch.diffs for path in self._paths(diff, strip)):
                    return strip
        return 1 if all("/" in diff.new for diff in patch.diffs) else 0

    def _lines(self, path: str, changed: Files) -> list[str]:
        return changed[path] if path in changed else self._stored(path)

    def _read(self, path: str) -> list[str]:
        try:
            file = Path(os.path.realpath(self._folder / path))
            if ".." in PurePosixPath(path).parts or not file.is_relative_to(self._folder):
                raise BadPatch(f"{path} lies outside the tree")
            return lines_of(file.read_bytes()) if file.is_file() else []
        except BadPatch:
            raise
        except (OSError, ValueError) as error:
            raise BadPatch(f"{path[:200]} cannot be read ({getattr(error, 'strerror', error)})") from None


def _adds_words(patch: Patch) -> bool:
    lines = (line for diff in patch.diffs for hunk in diff.hunks for line in hunk.lines)
    return any(sign == "+" and any(map(str.isalnum, text)) for sign, text in lines)
