"""Evidence is recognised again by hashes of its code in which no name, line number or layout has a part.

Baselines store these hashes, so the way in which they are made can never change.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from fedvul.analysis.code import language_in, tokens_of
from fedvul.analysis.facts.fact import Fact
from fedvul.analysis.language import Language
from fedvul.scan.definitions import Located, identity
from fedvul.scan.findings import Trace

_SHORT, _SAMPLE = 8, 16  # digits of a hash, and statements of a function
_ENDS = frozenset(";{}")


def function_trace(place: Located) -> Trace:
    language = language_in(place.code)
    statements = [list(tokens) for is_end, tokens in groupby(tokens_of(place.code), _ENDS.__contains__) if not is_end]
    hashes = [identity(*_nameless(tokens, language))[:_SHORT] for tokens in statements]
    return Trace(identity(*hashes)[: 2 * _SHORT], sorted(set(hashes))[:_SAMPLE], "", "")


def fact_traces(place: Located, facts: Sequence[Fact]) -> Iterator[tuple[str, Trace]]:
    """Yields each fact's pattern, which is its kind and the shape of its statement, and its trace."""
    language, whole = language_in(place.code), function_trace(place)
    outline = language.lower(place.code, place.definition.first_line).outline
    statements = [one.positions for one in outline.statements if one.positions]
    texts = [[], *map(outline.texts, statements), []]
    for fact in facts:
        words = {*re.findall(r"\w+", f"{fact.operation} {fact.variable}"), *fact.operation[:1]}
        on_line = [
            number
            for number, positions in enumerate(statements, start=1)
            if outline.lines[positions[0]] <= fact.line <= outline.lines[positions[-1]]
        ]
        at = max(reversed(on_line), key=lambda number: len(words.intersection(texts[number])), default=0)
        written = identity(*texts[at])[:_SHORT]
        context = identity(*(token for near in texts[max(0, at - 1) : at + 2] for token in near))[:_SHORT]
        shape = identity(*_nameless(texts[at], language))[: 2 * _SHORT]
        operand = identity(fact.kind, fact.operation, fact.variable)[:_SHORT]
        yield f"{fact.kind}:{shape}", Trace(whole.body, whole.sample, written, context, operand, fact.source == "input")


def likeness(one: Trace, other: Trace) -> float:
    """Estimates the share of their statements that two functions have in common."""
    sample = sorted({*one.sample, *other.sample})[:_SAMPLE]
    return len(set(sample).intersection(one.sample, other.sample)) / max(1, len(sample))


def _nameless(tokens: Sequence[str], language: Language) -> Iterator[str]:
    """Numbers each name but that of a library call, and drops the commas, braces and quotes that a formatter moves."""
    numbers: dict[str, int] = {}
    for token, following in zip(tokens, [*tokens[1:], ""], strict=False):
        if language.is_name(token) and not (following == "(" and token in language.library_functions):
            yield f"${numbers.setdefault(token, len(numbers))}"
        elif token not in _ENDS and token != ",":
            yield token.replace("'", '"')
