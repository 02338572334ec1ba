"""Functions are compared before and after a commit as tokens, so layout and comments never count."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property
from itertools import product

from fedvul.analysis.code import language_in
from fedvul.analysis.form import Function, Token
from fedvul.data.mining.spelling import plain_tokenize, plain_tokens

#: A function must keep this share of its statements to be recognised under another name.
_SAME_FUNCTION = 0.6
#: Beyond these, a search takes time that is out of proportion to what it finds.
_MAX_CANDIDATES = 10_000
_MAX_EXACT_STATEMENTS = 2000


@dataclass(eq=False)
class Definition:
    function: Function
    path: str
    file: int  # the same before and after the commit, even if the file was renamed
    sharing: int = 0  # the functions before it that start on its line

    @property
    def family(self) -> str:
        return language_in(self.function.code).family

    @cached_property
    def fingerprint(self) -> bytes:
        return hashlib.sha256("\0".join([self.family, *plain_tokens(self.function.code)]).encode()).digest()

    @cached_property
    def statements(self) -> list[list[Token]]:
        statements: list[list[Token]] = [[]]
        for token in plain_tokenize(self.function.code):
            statements[-1].append(token)
            if token.text in (";", "{", "}"):
                statements.append([])
        return list(filter(None, statements))

    @cached_property
    def texts(self) -> list[tuple[str, ...]]:
        """Gives the statements with the function's name blanked, so that renaming it changes none."""
        name = self.function.name.rpartition("::" if self.family == "c" else ".")[2]
        return [tuple("" if token.text == name else token.text for token in tokens) for tokens in self.statements]

    def lines(self, start: int, end: int) -> set[int]:
        return {token.line for tokens in self.statements[start:end] for token in tokens}


@dataclass
class Comparison:
    changed: list[tuple[Definition, Definition]] = field(default_factory=list)
    untouched: list[Definition] = field(default_factory=list)  # as they are after the commit


def compare(before: list[Definition], after: list[Definition]) -> Comparison:
    """Pairs each function with its later version. One that was only added or deleted is in neither list."""
    # The keys run from the surest to the weakest, each with the similarity that it needs.
    keys: list[tuple[Callable[[Definition], object], float]] = [
        (lambda each: (each.file, each.function.name, each.fingerprint), 0),
        (lambda each: (each.function.name, each.fingerprint), 0),
        (lambda each: (each.file, each.function.name), 0),
        (lambda each: (each.family, each.function.name), _SAME_FUNCTION),
        (lambda each: each.file, _SAME_FUNCTION),
    ]
    later: dict[Definition, Definition] = {}
    for key, needed in keys:
        taken = set(later.values())
        groups: dict[object, tuple[list[Definition], list[Definition]]] = defaultdict(lambda: ([], []))
        for side, definitions in enumerate((before, after)):
            for definition in definitions:
                if definition not in later and definition not in taken:
                    groups[key(definition)][side].append(definition)
        for olds, news in groups.values():
            later.update(_closest(olds, news, needed))

    comparison = Comparison()
    for old in filter(later.__contains__, before):
        if old.fingerprint == later[old].fingerprint or old.texts == later[old].texts:
            comparison.untouched.append(later[old])
        else:
            comparison.changed.append((old, later[old]))
    return comparison


def changed_lines(old: Definition, new: Definition) -> tuple[list[int], list[int]]:
    """Returns the lines of each that the other lacks. If the fix only adds, `old` gets the lines that follow it."""
    removed, added, guarded = set(), set(), set()
    matcher = SequenceMatcher(None, old.texts, new.texts, autojunk=len(new.texts) > _MAX_EXACT_STATEMENTS)
    for operation, start, end, new_start, new_end in matcher.get_opcodes():
        if operation != "equal":
            removed |= old.lines(start, end)
            added |= new.lines(new_start, new_end)
            guarded.add(old.statements[min(start, len(old.statements) - 1)][0].line)
    return sorted(removed or guarded), sorted(added)


def _closest(olds: list[Definition], news: list[Definition], needed: float) -> Iterator[tuple[Definition, Definition]]:
    """Pairs off overloads, `#if` variants or renamed functions, the most alike first."""
    if not needed and (len(olds) == len(news) == 1 or len(olds) * len(news) > _MAX_CANDIDATES):
        yield from zip(olds, news, strict=False)
    elif len(olds) * len(news) <= _MAX_CANDIDATES:
        scores = {pair: _similarity(*pair) for pair in product(olds, news)}
        paired: set[Definition] = set()
        for pair in sorted(scores, key=lambda pair: -scores[pair]):
            if scores[pair] >= needed and paired.isdisjoint(pair):
                paired.update(pair)
                yield pair


def _similarity(old: Definition, new: Definition) -> float:
    """Returns the share of statements in common, lone braces aside."""
    olds, news = (Counter(text for text in each.texts if len(text) > 1) for each in (old, new))
    return 2 * (olds & news).total() / max(1, (olds + news).total())
