"""A scan reads its files in parts, with their former versions under `--diff`, and counts all that it leaves out."""

import os
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from fedvul.analysis.code import language_in, tokens_of
from fedvul.analysis.form import TOP_LEVEL
from fedvul.analysis.language import may_be_script
from fedvul.core.progress import track
from fedvul.scan.changes import Changes
from fedvul.scan.definitions import Definition, Located
from fedvul.scan.findings import Summary
from fedvul.scan.formats.sentences import spelt
from fedvul.scan.options import ScanOptions
from fedvul.scan.parsing import CodeCache, Parsed, parse
from fedvul.scan.tree import EXCLUDED, IGNORED, NOT_SOURCE, UNSUPPORTED, Source, Tree

_PART_BYTES = 32 << 20  # of source in memory at once
_FEW_FILES = 4
_UNCOVERED, _OTHER_LANGUAGE = "code that no function holds", "not a language of the model"


class Part(NamedTuple):
    files: list[Parsed]
    functions: list[Located]  # to examine: all of them, or those whose tokens changed
    former: list[Parsed]  # the files as they were, under the names that they had


class Reading:
    def __init__(self, tree: Tree, changes: Changes | None, options: ScanOptions, summary: Summary) -> None:
        self._tree, self._changes, self._summary = tree, changes, summary
        self._cache = CodeCache("definitions", options.cache)
        self._largest = int(min(options.max_size * 1e6, 1 << 40))
        self._names: dict[str, set[str]] = {}  # of the units in each file that was read
        self._former_names: set[str] = set()
        self._partly_examined: dict[str, set[str]] = defaultdict(set)
        self._whole: Part | None = None
        self.uncovered: dict[str, list[tuple[int, int]]] = {}

    @cached_property
    def batches(self) -> list[list[str]]:
        return list(self._batches())

    def read_if_few(self) -> Part | None:
        """Reads the whole scan now, if it has so few files that they would leave the other cores idle."""
        if len(self.batches) == 1 and 0 < len(self.batches[0]) <= _FEW_FILES:
            self._whole = self._read(self.batches[0])
        return self._whole

    def parts(self) -> Iterator[Part]:
        return (self._whole or self._read(batch) for batch in track(self.batches, "Scanning", len(self.batches)))

    def _batches(self) -> Iterator[list[str]]:
        batch: list[str] = []
        filled = 0
        for name, size in self._tree.files().items():
            if self._changes and not self._changes.touches(name):
                self._summary.unchanged_files += 1
                continue
            if filled > _PART_BYTES:
                yield batch
                batch, filled = [], 0
            batch.append(name)
            filled += size
        yield batch

    def _read(self, names: list[str]) -> Part:
        files = parse(list(filter(None, map(self._tree.read, names))), self._cache)
        former = self._former([file.source.name for file in files])
        functions = []
        for file in files:
            self._count(file)
            changed = self._changed(file.source, file.functions, former.get(file.source.name))
            self._summary.unchanged_functions += len(file.functions) - len(changed)
            functions += changed
            if self._changes and self._changed(file.source, file.uncovered, former.get(file.source.name)):
                self._partly_examined[_UNCOVERED].add(file.source.name)
        return Part(files, functions, self._once(former.values()))

    def removed(self) -> list[Parsed]:
        """Returns the files that the change deleted, and that git did not take for the source of a rename."""
        names = [name for name in self._changes.removed() if name not in self._former_names] if self._changes else []
        return self._once(self._former(list(filter(self._tree.would_scan, names))).values())

    def leave_unscored(self, function: Located) -> None:
        left, language = self._summary.other_languages, language_in(function.code).family
        left[language] = left.get(language, 0) + 1
        self._partly_examined[_OTHER_LANGUAGE].add(function.file)

    def is_gone(self, file: str, function: str) -> bool:
        """Says whether a function is known to have left its file, so that its evidence may be elsewhere now."""
        return function not in self._names[file] if file in self._names else not os.path.lexists(self._tree.root / file)

    def left_out(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """Completes the summary. Returns the files that were skipped, and the changed ones not fully examined."""
        summary, skipped, unread = self._summary, _sorted(self._tree.skipped), {}
        if changes := self._changes:
            unread = _sorted(
                self._partly_examined
                | {
                    reason: {name for name in names if not name.endswith("/") and changes.differs(name, self._largest)}
                    for reason, names in skipped.items()
                    if reason not in (IGNORED, EXCLUDED, NOT_SOURCE)
                }
            )
        endings = Counter(map(self._tree.unsupported_ending, skipped.get(UNSUPPORTED, ())))
        summary.unsupported = dict(endings.most_common())
        summary.skipped = {reason: len(names) for reason, names in skipped.items()}
        summary.unread_changes = {reason: len(names) for reason, names in unread.items()}
        return skipped, unread

    def _former(self, names: list[str]) -> dict[str, Parsed]:
        """A version that a scan would have skipped does not count, so code that comes into scope is new."""
        sources = {}
        for name in names:
            old = self._changes and self._changes.former(name, self._largest)
            if old and ((old[0] == name and not may_be_script(name)) or self._tree.would_scan(*old)):
                sources[name] = Source.of(*old)
        sources = {name: source for name, source in sources.items() if not source.reason_to_skip}
        return dict(zip(sources, parse(list(sources.values()), self._cache), strict=True))

    def _once(self, former: Iterable[Parsed]) -> list[Parsed]:
        new = {file.source.name: file for file in former if file.source.name not in self._former_names}
        self._former_names.update(new)
        return list(new.values())

    @staticmethod
    def _changed(source: Source, units: list[Definition], former: Parsed | None) -> list[Located]:
        """Layout, comments and moves change no token, but indentation that has a meaning does."""
        places = [Located.within(source, unit) for unit in units]
        if not former or not places:
            return places
        before = [(unit.code_in(former.source.text), unit.suppressed) for unit in former.units]
        texts = set(before)
        places = [one for one in places if not _is_among(one.code, one, texts)]
        tokens = {(tuple(tokens_of(code)), suppressed) for code, suppressed in before} if places else set()
        return [one for one in places if not _is_among(tuple(tokens_of(one.code)), one, tokens)]

    def _count(self, file: Parsed) -> None:
        summary, (name, text) = self._summary, file.source
        self._names[spelt(name)] = {unit.name for unit in file.units}
        summary.files += 1
        summary.files_without_functions += not file.functions
        summary.lines += text.count("\n") + (text[-1:] not in ("", "\n"))
        summary.lines_in_functions += _lines_covered([unit for unit in file.functions if unit.name != TOP_LEVEL])
        summary.uncovered_lines += _lines_covered(file.uncovered)
        if file.uncovered:
            self.uncovered[name] = [(unit.first_line, unit.last_line) for unit in file.uncovered]


def _is_among(code: object, place: Located, before: Container[object]) -> bool:
    """Code whose ignore comment was deleted counts as new."""
    return (code, False) in before or (code, place.definition.suppressed) in before


def _sorted(files: dict[str, set[str]]) -> dict[str, list[str]]:
    return {reason: sorted(names) for reason, names in sorted(files.items()) if names}


def _lines_covered(functions: list[Definition]) -> int:
    """Counts each line once, since functions may share a line, or a body after an `#if`."""
    covered = reached = 0
    for function in functions:
        covered += max(0, function.last_line - max(reached, function.first_line - 1))
        reached = max(reached, function.last_line)
    return covered
