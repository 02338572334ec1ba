"""Flow evidence says that a value comes from here, reaches that operation, and is checked by nothing on the way."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedvul.analysis.code import language_in
from fedvul.analysis.facts.fact import Fact, Step
from fedvul.analysis.facts.habits import in_file
from fedvul.analysis.facts.library import built_in_library, load_library
from fedvul.analysis.facts.weights import Weights
from fedvul.analysis.form import Function
from fedvul.core.pool import in_background, parallel_map
from fedvul.core.progress import quiet, track
from fedvul.data.flow_weights import LearnedWeights
from fedvul.scan.definitions import Located, excerpt
from fedvul.scan.findings import Evidence, Flow, FlowStep, Trace
from fedvul.scan.options import FLOW
from fedvul.scan.parsing import CodeCache, Parsed
from fedvul.scan.traces import fact_traces

if TYPE_CHECKING:
    from fedvul.analysis.facts.file import File

Found = tuple[Located, Evidence]
#: For each unit of a file, this has its facts, and whether a limit cut its analysis.
_Stored = list[list[Any]]


class Flows:
    """The cache holds the facts and not their weights, so it serves every model."""

    def __init__(self, weights: Weights, wrappers: Sequence[Path], use_cache: bool) -> None:
        self._weights, self._library = weights, load_library(wrappers) if wrappers else built_in_library()
        self._guess = isinstance(weights, LearnedWeights)  # Only those can make evidence of a guess.
        self._cache = CodeCache([path.read_bytes() for path in wrappers], use_cache)
        #: It waits for the facts that `ahead` finds, which go by the id of their file.
        self._ahead: Callable[[], dict[int, _Stored]] = dict

    @contextmanager
    def ahead(self, files: Sequence[Parsed], former: Sequence[Parsed]) -> Iterator[None]:
        """Analyses a few files in another process, and their former versions if those could account for a flaw."""

        def work() -> dict[int, _Stored]:
            with quiet():
                found = self._stored(files)
                facts = (_restored(row) for stored in found.values() for rows, _ in stored for row in rows)
                return found | self._stored(former) if any(map(self._weights.is_evidence, facts)) else found

        with in_background(work) as self._ahead:
            yield

    def evidence(self, parsed: Sequence[Parsed], partly_analysed: list[Located]) -> Iterator[Found]:
        """Adds the functions that a limit cut to the list. An id is only a pattern, until `with_ids` has seen all."""
        found = self._ahead() | self._stored([file for file in parsed if id(file) not in self._ahead()])
        for file in parsed:
            lines: list[str] = []
            for unit, (rows, is_cut) in zip(file.units, found[id(file)], strict=True):
                if is_cut:
                    partly_analysed.append(Located.within(file.source, unit))
                placed = (in_file(_restored(row), file.source.name) for row in rows)
                if facts := sorted(filter(self._weights.is_evidence, placed), key=lambda one: one.line):
                    place, lines = Located.within(file.source, unit), lines or file.source.text.split("\n")
                    for fact, (pattern, trace) in zip(facts, fact_traces(place, facts), strict=True):
                        yield place, self._evidence(fact, pattern, trace, lines)

    @staticmethod
    def with_ids(found: Sequence[Found]) -> Iterator[Found]:
        """Numbers the patterns within each function. The function is in the id only if another has the same pattern."""
        functions = defaultdict(set)
        for place, evidence in found:
            functions[evidence.id].add(place.id)
        twins: Counter[str] = Counter()
        for place, evidence in found:
            stem = evidence.id if len(functions[evidence.id]) == 1 else f"{evidence.id}:{place.id}"
            twins[stem] += 1
            yield place, replace(evidence, id=f"{stem}:{twins[stem]}")

    def _stored(self, parsed: Sequence[Parsed]) -> dict[int, _Stored]:
        by_text = {id(file.source.text): file for file in parsed}

        def analyse(texts: list[str]) -> Iterator[_Stored]:
            # Its many modules wait for a miss in the cache, and are imported once for all the workers.
            from fedvul.analysis.facts.file import File

            facts = parallel_map(lambda at: self._facts(by_text[id(texts[at])], File), range(len(texts)))
            return track(facts, "Following values", len(texts))

        found = self._cache.fetch(f"facts {self._guess}", [file.source.text for file in parsed], analyse)
        return dict(zip(map(id, parsed), found, strict=True))

    def _facts(self, file: Parsed, analyse: type["File"]) -> _Stored:
        text = file.source.text
        units = [Function(unit.name, unit.first_line, unit.last_line, unit.code_in(text)) for unit in file.units]
        analysis = analyse(text, language_in(text).name, units, self._library, self._guess)
        found = zip(analysis.facts(), analysis.flows, strict=True)
        return [[list(map(astuple, facts)), flow in analysis.partly_analysed] for facts, flow in found]

    def _evidence(self, fact: Fact, pattern: str, trace: Trace, texts: list[str]) -> Evidence:
        lines = {number: excerpt(number, texts[number - 1]) for number in (*(s.line for s in fact.steps), fact.line)}
        steps = [FlowStep(lines[step.line], step.note) for step in fact.steps]
        chance = round(self._weights.probability(fact), 4)
        flow = Flow(fact.kind, fact.operation, fact.source, list(fact.features), chance, lines[fact.line], steps)
        path = list(lines.values())
        return Evidence(pattern, FLOW, fact.reason, f"CWE-{fact.cwe}", [], fact.variable, path, None, flow, trace)


def _restored(row: list[Any]) -> Fact:
    fact = Fact(*row)
    return replace(fact, steps=tuple(Step(*step) for step in fact.steps), features=tuple(fact.features))
