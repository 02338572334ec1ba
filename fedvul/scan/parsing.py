"""Files are cut into their units in the pool, and each result is cached by the file's language and text."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from fedvul.analysis.code import language_in
from fedvul.analysis.language import LANGUAGES
from fedvul.core.cache import CachedValues, code_digest
from fedvul.core.pool import parallel_map
from fedvul.core.progress import track
from fedvul.scan.definitions import Definition, definitions, uncovered_definitions
from fedvul.scan.tree import Source


class Parsed(NamedTuple):
    source: Source
    functions: list[Definition]
    uncovered: list[Definition]

    @property
    def units(self) -> list[Definition]:
        return self.functions + self.uncovered


class CodeCache:
    """The same text can be code in two languages, and a plug-in's own code decides how it is read."""

    def __init__(self, scope: object, is_kept: bool) -> None:
        self._values = CachedValues("scan", (scope, code_digest(*LANGUAGES.entries().values())) if is_kept else None)

    def fetch(self, kind: str, codes: Sequence[str], compute: Callable[[list[str]], Iterable[Any]]) -> list[Any]:
        """Returns a value for each text. `compute` gets those that are not known."""
        keys = [f"{language_in(code).name} {code}" for code in codes]
        by_key = dict(zip(keys, codes, strict=True))
        return self._values.fetch(kind, keys, lambda new: compute([by_key[key] for key in new]))


def parse(sources: Sequence[Source], cache: CodeCache) -> list[Parsed]:
    texts = [source.text for source in sources]
    found = cache.fetch("file", texts, lambda new: track(parallel_map(_units, new), "Parsing files", len(new)))
    return [
        Parsed(source, list(map(Definition._make, functions)), list(map(Definition._make, uncovered)))
        for source, (functions, uncovered) in zip(sources, found, strict=True)
    ]


def _units(text: str) -> tuple[list[Definition], list[Definition]]:
    functions = definitions(text)
    return functions, uncovered_definitions(text, functions)
