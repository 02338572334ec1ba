"""The scanner takes paths, finds their functions, gathers the evidence against each, and ranks the findings."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from os import PathLike
from typing import TYPE_CHECKING, Any

from fedvul.core.cache import CachedValues
from fedvul.core.errors import InputError
from fedvul.core.pool import parallel_map
from fedvul.core.progress import log, track
from fedvul.core.storage import user_path
from fedvul.scan.changes import Changes
from fedvul.scan.definitions import Definition, Located, definitions
from fedvul.scan.findings import Finding, Summary
from fedvul.scan.model import Assessment, GivenModel, ScanModel, exported
from fedvul.scan.options import KINDS, KNOWN_FIX, MODEL, ScanOptions
from fedvul.scan.report import Report, baseline_ids
from fedvul.scan.statement import cwe_names
from fedvul.scan.suspects import Suspect, by_rank, line_count, problems_of, strongest
from fedvul.scan.tree import Source, Tree

if TYPE_CHECKING:  # A scan without signatures does without Arrow.
    from fedvul.scan.known_fixes import KnownFixes
    from fedvul.scan.sightings import Sighting

Paths = str | PathLike[str] | Iterable[str | PathLike[str]]

_PART_BYTES = 32 << 20  # of source in memory at once
_UNDER_THRESHOLD = "A trained model does not flag this function, but ranks it within the budget."
_INPUTS = {KNOWN_FIX: "--fixes, or a model that carries signatures", MODEL: "a trained model as --model"}


def scan_tree(*paths: Paths, model: str | PathLike[str] | None = None, **options: Any) -> Report:
    """Scans files and folders. The keywords are the options of `fedvul scan`, such as `fixes` and `max_fpr`."""
    chosen = ScanOptions(**options)
    return scan(paths, chosen, exported(user_path(model), chosen, None, "auto", ()) if model else GivenModel())


def scan(paths: Sequence[Paths], options: ScanOptions, model: GivenModel) -> Report:
    """Opens the signatures and the network last, since that is slow and the other input may be wrong."""
    tree = Tree(
        [path for given in paths for path in ([given] if isinstance(given, str | PathLike) else given)], options
    )
    held = set() if options.baseline is None else baseline_ids(user_path(options.baseline))
    changes = Changes.since(tree.root, options.diff) if options.diff else None
    files = [*options.fix_files, *filter(None, [model.signature_file()])] if options.allows(KNOWN_FIX) else []
    network = model.network if options.allows(MODEL) else None
    kinds = [kind for kind, has_input in ((KNOWN_FIX, files), (MODEL, network)) if has_input]
    _refuse_missing_input(options, kinds)
    if options.plans_review and not network:
        log.warning("--order and --budget arrange a model's findings, and this scan uses no model.")
    fixes = None
    if files:
        from fedvul.scan.known_fixes import KnownFixes

        fixes = KnownFixes(files, options.cache)
    summary = Summary(evidence=kinds, evidence_off=[kind for kind in KINDS if kind not in kinds])
    return _Scan(tree, changes, fixes, network() if network else None, options, summary).run(held)


def _refuse_missing_input(options: ScanOptions, kinds: list[str]) -> None:
    for kind in options.named_kinds:
        if kind not in kinds:
            raise InputError(f"--evidence {kind} needs {_INPUTS[kind]}.")
    if not kinds:
        raise InputError("There is nothing to scan with. Give --fixes, --model or both.")
    if MODEL not in kinds and (options.max_fpr is not None or options.threshold is not None):
        raise InputError("--max-fpr and --threshold set a model's threshold, and this scan uses no model.")


@dataclass
class _Scan:
    tree: Tree
    changes: Changes | None
    fixes: "KnownFixes | None"
    model: ScanModel | None
    options: ScanOptions
    summary: Summary
    #: This holds the lines of each function that was examined, and of each region that lacks a fix, by file and offset.
    lengths: dict[tuple[str, int], int] = field(default_factory=dict)

    def run(self, baseline: set[str]) -> Report:
        summary, suspects = self.summary, self._suspects()
        live = [one for one in suspects if not one.place.definition.suppressed]
        held = sorted(baseline.intersection(name for one in live for name in one.ids))
        new = by_rank([rest for one in live if (rest := one.without(baseline)).ids])
        chosen = self._planned(new) if self.options.plans_review else new
        listed, problems = strongest(chosen, self.options.top), problems_of(new)
        findings = self._findings(listed)
        flagged = [one.assessment for one in new if one.assessment and one.is_flagged]

        skipped = {reason: sorted(names) for reason, names in sorted(self.tree.skipped.items()) if names}
        summary.skipped = {reason: len(names) for reason, names in skipped.items()}
        summary.findings = len(chosen)
        if summary.review:
            summary.findings += summary.review.over_budget
            summary.review.listed_lines = sum(one.lines for one in listed)
        summary.omitted, summary.problems = summary.findings - len(findings), len(problems)
        summary.suppressed, summary.in_baseline = len(suspects) - len(live), len(live) - len(new)
        summary.from_windows = sum(not self.model.flags(one.own) for one in flagged) if self.model else 0
        summary.signatures = len(self.fixes.signatures) if self.fixes else 0
        if not summary.files and not summary.unchanged_files:
            log.warning("No C or C++ file was scanned.")
        if summary.lacks_signatures:
            log.warning("The set of signatures is empty, so no missing fix can be found.")
        statement, highest = (
            self.model.statement if self.model else None,
            max((one.strength for one in flagged), default=None),
        )
        return Report(self.tree.root, statement, findings, summary, skipped, held, problems, highest)

    def _planned(self, ranked: list[Suspect]) -> list[Suspect]:
        from fedvul.scan.review import planned  # Other scans do without the mining package.

        chosen, self.summary.review = planned(ranked, sum(self.lengths.values()), self.tree.root, self.options)
        return chosen

    def _suspects(self) -> list[Suspect]:
        suspects: dict[str, Suspect] = {}
        sightings: list[Sighting] = []
        parts, parses = list(self._parts()), CachedValues("scan", "definitions" if self.options.cache else None)
        has_changed = cache(self.changes.test_for) if self.changes else lambda _: lambda _: True
        for part in track(parts, "Scanning", len(parts)):
            sources = list(filter(None, map(self.tree.read, part)))
            parsed = self._parse(sources, parses)
            seen = list(self.fixes.sightings(sources, parsed)) if self.fixes else []
            sightings += seen
            every = [Located.within(source, one) for source, own in zip(sources, parsed, strict=True) for one in own]
            functions = [one for one in every if has_changed(one.file)(one.code)]
            self.summary.functions += len(functions)
            self.summary.unchanged_functions += len(every) - len(functions)
            self.lengths |= {(one.file, one.definition.start): line_count(one) for one in functions}
            matched = {one.place for one in seen}
            for function, assessment in self._assess(functions):
                is_under = self.options.fills_budget and not assessment.is_flagged
                if assessment.is_flagged or is_under or function in matched:
                    suspects[function.id] = Suspect(function, assessment, [], assessment.is_flagged, is_under)
        for place, evidence in self.fixes.evidence(sightings) if self.fixes else ():
            if has_changed(place.file)(place.code):
                suspect = suspects.setdefault(place.id, Suspect(place))
                suspect.known.append(evidence)
                suspect.is_under_threshold = False  # It is listed for its fix.
                self.lengths[place.file, place.definition.start] = suspect.lines
        return [suspect for suspect in suspects.values() if suspect.ids]

    def _parts(self) -> Iterator[list[str]]:
        part: list[str] = []
        filled = 0
        for name, size in self.tree.files().items():
            if self.changes and not self.changes.touches(name):
                self.summary.unchanged_files += 1
                continue
            if filled > _PART_BYTES:
                yield part
                part, filled = [], 0
            part.append(name)
            filled += size
        yield part

    def _parse(self, sources: list[Source], known: CachedValues) -> list[list[Definition]]:
        texts, summary = [source.text for source in sources], self.summary
        found = known.fetch("file", texts, lambda new: track(parallel_map(definitions, new), "Parsing files", len(new)))
        parses = [list(map(Definition._make, parse)) for parse in found]
        for text, own in zip(texts, parses, strict=True):
            summary.files += 1
            summary.files_without_functions += not own
            summary.lines += text.count("\n") + (text[-1:] not in ("", "\n"))
            summary.lines_in_functions += _lines_covered(own)
        return parses

    def _assess(self, functions: list[Located]) -> Iterator[tuple[Located, Assessment]]:
        if self.model:
            assessments = self.model.assess([function.code for function in functions], self.options.windows)
            for function, assessment in zip(functions, assessments, strict=True):
                self.summary.long_functions += assessment.own.cut
                self.summary.partly_read += (assessment.window or assessment.own).cut
                yield function, assessment

    def _findings(self, suspects: list[Suspect]) -> list[Finding]:
        flagged = [(one.place.code, one.assessment) for one in suspects if one.assessment and one.model_ids]
        ranked = self.model.suspicious_lines(flagged, self.options.lines) if self.model else {}
        cwes = cwe_names({evidence.cwe or "" for one in suspects for evidence in one.known})
        return [self._finding(one, ranked.get(one.place.code, []), cwes) for one in suspects]

    def _finding(self, suspect: Suspect, ranked: list[int], cwes: dict[str, str | None]) -> Finding:
        place, assessment, evidence = suspect.place, suspect.assessment, list(suspect.known)
        if self.model and assessment and suspect.model_ids:
            own = self.model.evidence(place, assessment, ranked)
            if suspect.is_under_threshold:
                own = replace(own, id=suspect.model_ids[0], reason=_UNDER_THRESHOLD, cwe=None)
            evidence.append(own)
            cwes = cwes | self.model.statement.cwes
        cwe = next(filter(None, (one.cwe for one in evidence)), None)
        return Finding(
            id=place.id,
            file=place.file,
            function=place.definition.name,
            start_line=place.definition.first_line,
            end_line=place.definition.last_line,
            score=assessment.own.score if assessment else None,
            window_score=assessment.window.score if assessment and assessment.window else None,
            probability=assessment.deciding.probability if assessment else None,
            cwe=cwe,
            cwe_name=cwes.get(cwe or ""),
            head=place.excerpts([0])[0],
            lines=list(dict.fromkeys(line for one in evidence for line in one.lines))[: self.options.lines],
            evidence=evidence,
            priority=suspect.priority,
        )


def _lines_covered(functions: list[Definition]) -> int:
    """Counts each line once, since functions may share a line, or a body after an `#if`."""
    covered = reached = 0
    for function in functions:
        covered += max(0, function.last_line - max(reached, function.first_line - 1))
        reached = max(reached, function.last_line)
    return covered
