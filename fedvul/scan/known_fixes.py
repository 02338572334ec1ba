"""Known fixes are evidence that a function is code which a named fix repaired, and that the fix is not in it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache, cached_property
from pathlib import Path

from fedvul.analysis.code import language_in
from fedvul.analysis.languages.c.regions import region_spans
from fedvul.core.cache import CachedValues
from fedvul.core.pool import parallel_map
from fedvul.core.progress import track
from fedvul.data.fixes.fix_pair import FixPair
from fedvul.data.fixes.index import SignatureIndex
from fedvul.data.fixes.matching import Match, Unit
from fedvul.data.fixes.signature import Signature, outlines_of
from fedvul.data.fixes.signature_set import SignatureSet
from fedvul.data.fixes.sources import read_fixes
from fedvul.scan.definitions import Definition, Located, region_definitions
from fedvul.scan.findings import Evidence, Fix, evidence_id
from fedvul.scan.inner_functions import idle_top_level, inner_definitions
from fedvul.scan.options import KNOWN_FIX
from fedvul.scan.sightings import Sighting, flaws_among
from fedvul.scan.tree import Source

_LONGEST_CHANGE = 60  # lines


class KnownFixes:
    def __init__(self, files: Sequence[Path], use_cache: bool) -> None:
        parts = [read_fixes(file, use_cache=use_cache) for file in files]
        self.signatures = SignatureSet.joined([part.signatures for part in parts])
        self._families = self.signatures.families
        self._pairs: dict[tuple[str, str, str], list[FixPair]] = defaultdict(list)
        for pair in (pair for part in parts for pair in part.pairs):
            self._pairs[pair.project, pair.commit, pair.path].append(pair)
        self._shapes_of = cache(lambda pair: outlines_of(pair)[0].keys)
        self._cache = CachedValues("scan", [part.signatures.digest for part in parts] if use_cache else None)

    def sightings(self, sources: Sequence[Source], parses: Sequence[list[Definition]]) -> Iterator[Sighting]:
        """Takes files, and the functions of each."""
        both = zip(sources, parses, strict=True)
        wanted = [(source, parse) for source, parse in both if language_in(source.text).family in self._families]
        keys = [f"{language_in(source.text).name} {source.text}" for source, _ in wanted]
        files = {key: (source.text, parse) for key, (source, parse) in zip(keys, wanted, strict=True)}

        def match_all(new: list[str]) -> Iterator[list[tuple[Definition, int, Match]]]:
            index = self._index  # It is built before the workers are forked, and they share it.
            matches = parallel_map(lambda at: _matches(index, *files[new[at]]), range(len(new)))
            return track(matches, "Matching known fixes", len(new))

        found = self._cache.fetch("matches", keys, match_all)
        for (source, _), matches in zip(wanted, found, strict=True):
            for definition, row, match in matches:
                yield Sighting(Located.within(source, Definition(*definition)), self.signatures[row], Match(*match))

    def evidence(self, sightings: Sequence[Sighting]) -> Iterator[tuple[Located, Evidence]]:
        """Takes the sightings of a whole scan, since one function's fix can speak for another's."""
        return ((flaw.place, self._evidence(flaw)) for flaw in flaws_among(sightings))

    def _evidence(self, sighting: Sighting) -> Evidence:
        place, signature, match = sighting
        origin = (signature.project or None, signature.commit or None, signature.path or None)
        fix = Fix(signature.problem, *origin, round(match.closeness, 3), self._missing_change(signature))
        reason = f"This is a {match.closeness:.0%} match of code that {_named(signature)} repaired, without that fix."
        lines, cwe = place.excerpts(line - 1 for line in match.lines), next(iter(signature.cwes), None)
        return Evidence(
            evidence_id(place.id, fix.problem), KNOWN_FIX, reason, cwe, list(signature.ids), None, lines, fix
        )

    @cached_property
    def _index(self) -> SignatureIndex:
        return SignatureIndex(self.signatures)

    def _missing_change(self, signature: Signature) -> list[str] | None:
        for pair in self._pairs.get((signature.project, signature.commit, signature.path), ()):
            if pair.ids[:1] == signature.ids[: len(pair.ids[:1])] and self._shapes_of(pair) == signature.shapes:
                return _change(pair)
        return None


def _change(pair: FixPair) -> list[str]:
    """Gives the fix as a diff, with `@@` between its parts, and without the indentation that all its lines have."""
    before, after = ([line.expandtabs(4).rstrip() for line in text.splitlines()] for text in (pair.flawed, pair.fixed))
    old, new = (["".join(line.split()) for line in side] for side in (before, after))
    lines = []
    for group in SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes(1):
        lines.append(("@@", ""))
        for operation, start, end, new_start, new_end in group:
            lines += [(" " if operation == "equal" else "-", line) for line in before[start:end]]
            lines += [("+", line) for line in after[new_start:new_end] if operation != "equal"]
    indent = min((len(line) - len(line.lstrip()) for _, line in lines if line), default=0)
    shown = [mark + line[indent:] for mark, line in lines[1:]]
    rest = len(shown) - _LONGEST_CHANGE
    return [*shown[:_LONGEST_CHANGE], f"@@ {rest:,} more lines"] if rest > 1 else shown


def _matches(index: SignatureIndex, text: str, functions: list[Definition]) -> list[tuple[Definition, int, Match]]:
    if language_in(text).family != "c":
        places = [*functions, *inner_definitions(text, functions), *idle_top_level(text, functions)]
        return _closest_of_nested(index, text, places)
    spans = region_spans(text, [(one.name, one.start, one.end) for one in functions]) if index.has_regions else []
    wanted = [span for span in spans if index.has_region(span[0])]
    places = [*functions, *(region_definitions(text, wanted) if wanted else ())]
    units = [Unit(one.name, text[one.start : one.end], at >= len(functions)) for at, one in enumerate(places)]
    return [(places[at], row, match) for at, row, match in index.matches(units)]


def _closest_of_nested(
    index: SignatureIndex, text: str, places: list[Definition]
) -> list[tuple[Definition, int, Match]]:
    """A function resembles one that is little more than a shell around it, so only the likelier of the two is kept."""
    units = [Unit(one.name, one.code_in(text)) for one in places]
    found = [(places[at], row, match) for at, row, match in index.matches(units)]
    kept: dict[int, list[tuple[Definition, int, Match]]] = defaultdict(list)
    for place, row, match in sorted(found, key=lambda one: (-one[2].closeness, one[0].end - one[0].start)):
        others = (other for other, _, _ in kept[row] if not (other.gaps or place.gaps))
        if not any(other.start < place.end and place.start < other.end for other in others):
            kept[row].append((place, row, match))
    return [one for own in kept.values() for one in own]


def _named(signature: Signature) -> str:
    project = f" in {signature.project}" if signature.project else ""
    if signature.ids:
        return f"the fix of {signature.problem}{project}"
    return f"the change {signature.problem}{project}" if signature.commit else f"a known fix{project}"
