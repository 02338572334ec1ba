"""The scanner takes paths, finds their functions, gathers what is known of each, and ranks the findings."""

from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from typing import NamedTuple

from fedvul.core.cache import CachedValues
from fedvul.core.pool import parallel_map
from fedvul.core.progress import log, track
from fedvul.core.storage import user_path
from fedvul.scan.changes import Changes
from fedvul.scan.definitions import Definition, definitions, identity
from fedvul.scan.findings import Finding, Line, Summary
from fedvul.scan.model import Reading, ScanModel
from fedvul.scan.options import ScanOptions
from fedvul.scan.report import Report, baseline_ids
from fedvul.scan.tree import Tree

_PART_BYTES = 32 << 20  # of source in memory at once
_LONGEST_EXCERPT = 200


class _Function(NamedTuple):
    file: str
    definition: Definition
    code: str

    @property
    def id(self) -> str:
        return identity(self.file, self.definition.signature)


class _Suspect(NamedTuple):
    function: _Function
    own: Reading
    window: Reading | None
    deciding: Reading  # the stronger of those that cross the threshold


def scan(paths: Sequence[str | PathLike[str]], options: ScanOptions, open_model: Callable[[], ScanModel]) -> Report:
    """Opens the model last, since that is slow and the other input may be wrong."""
    tree = Tree(paths, options)
    known = set() if options.baseline is None else baseline_ids(user_path(options.baseline))
    changes = Changes.since(tree.root, options.diff) if options.diff else None
    return _Scan(tree, changes, open_model(), options).run(known)


class _Scan:
    def __init__(self, tree: Tree, changes: Changes | None, model: ScanModel, options: ScanOptions) -> None:
        self._tree, self._changes, self._model, self._options = tree, changes, model, options
        self._parses = CachedValues("scan", "definitions" if options.cache else None)
        self._summary = Summary()

    def run(self, known: set[str]) -> Report:
        summary, parts = self._summary, list(self._parts())
        flagged = [item for part in track(parts, "Scanning", len(parts)) for item in self._suspects(self._parse(part))]
        live = [item for item in flagged if not item.function.definition.suppressed]
        held = sorted(known & {item.function.id for item in live})
        new = sorted((item for item in live if item.function.id not in known), key=lambda item: -item.deciding.score)
        findings = self._findings(new[: self._options.top or None])

        skipped = {reason: sorted(names) for reason, names in sorted(self._tree.skipped.items()) if names}
        summary.skipped = {reason: len(names) for reason, names in skipped.items()}
        summary.findings, summary.omitted = len(new), len(new) - len(findings)
        summary.suppressed, summary.in_baseline = len(flagged) - len(live), len(held)
        summary.from_windows = sum(not self._model.flags(item.own) for item in new)
        if not summary.files and not summary.unchanged_files:
            log.warning("No C or C++ file was scanned.")
        return Report(self._tree.root, self._model.statement, findings, summary, skipped, held)

    def _parts(self) -> Iterator[list[str]]:
        part: list[str] = []
        filled = 0
        for name, size in self._tree.files().items():
            if self._changes and not self._changes.touches(name):
                self._summary.unchanged_files += 1
                continue
            if filled > _PART_BYTES:
                yield part
                part, filled = [], 0
            part.append(name)
            filled += size
        yield part

    def _parse(self, names: list[str]) -> list[_Function]:
        sources = list(filter(None, map(self._tree.read, names)))
        parses = self._parses.fetch(
            "file",
            [source.text for source in sources],
            lambda texts: track(parallel_map(definitions, texts), "Parsing files", len(texts)),
        )
        summary, functions = self._summary, []
        for (name, text), parse in zip(sources, parses, strict=True):
            own = [_Function(name, item, text[item.start : item.end]) for item in map(Definition._make, parse)]
            summary.files += 1
            summary.files_without_functions += not own
            summary.lines += text.count("\n") + (text[-1:] not in ("", "\n"))
            summary.lines_in_functions += _lines_covered([function.definition for function in own])
            if self._changes:
                has_changed = self._changes.test_for(name)
                changed = [function for function in own if has_changed(function.code)]
                summary.unchanged_functions += len(own) - len(changed)
                own = changed
            functions += own
        return functions

    def _suspects(self, functions: list[_Function]) -> Iterator[_Suspect]:
        model, summary = self._model, self._summary
        readings = model.read([function.code for function in functions], in_windows=False)
        long = [function.code for function, reading in zip(functions, readings, strict=True) if reading.cut]
        windows = dict(zip(long, model.read(long, in_windows=True), strict=True)) if self._options.windows else {}
        summary.functions += len(functions)
        summary.long_functions += len(long)
        for function, own in zip(functions, readings, strict=True):
            window = windows.get(function.code)
            summary.partly_read += (window or own).cut
            if flagged := [reading for reading in (own, window) if reading and model.flags(reading)]:
                yield _Suspect(function, own, window, max(flagged, key=lambda reading: reading.score))

    def _findings(self, suspects: list[_Suspect]) -> list[Finding]:
        ranked: dict[str, list[int]] = {}
        for in_windows in (False, True) if self._options.lines else ():
            codes = [item.function.code for item in suspects if (item.deciding is item.window) == in_windows]
            ranked.update(zip(codes, self._model.suspicious_lines(codes, in_windows, self._options.lines), strict=True))
        return [self._finding(item, ranked.get(item.function.code, [])) for item in suspects]

    def _finding(self, suspect: _Suspect, ranked: list[int]) -> Finding:
        function, own, window, deciding = suspect
        definition, cwes, texts = function.definition, self._model.statement.cwes, function.code.split("\n")
        head, *lines = (_excerpt(definition, index, texts[index]) for index in (0, *ranked))
        return Finding(
            id=function.id,
            file=function.file,
            function=definition.name,
            start_line=definition.first_line,
            end_line=definition.last_line,
            score=own.score,
            window_score=window.score if window else None,
            probability=deciding.probability,
            cwe=deciding.flaw if deciding.flaw in cwes else None,
            cwe_name=cwes.get(deciding.flaw),
            head=head,
            lines=lines,
        )


def _excerpt(definition: Definition, index: int, text: str) -> Line:
    column = (1 if index else definition.column) + len(text) - len(text.lstrip())
    return Line(definition.first_line + index, column, text.strip()[:_LONGEST_EXCERPT])


def _lines_covered(functions: list[Definition]) -> int:
    """Counts each line once, since functions may share a line, or a body after an `#if`."""
    covered = reached = 0
    for function in functions:
        covered += max(0, function.last_line - max(reached, function.first_line - 1))
        reached = max(reached, function.last_line)
    return covered
