"""Outside C, an outline is made from the one form, so any language that is lowered to it has one."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from fedvul.analysis.form import Form, Term
from fedvul.analysis.language import Language
from fedvul.analysis.names import is_word
from fedvul.data.fixes.outlines.base import CALL, VARIABLE, Outline, key_of, roles_of
from fedvul.data.fixes.outlines.heads import Head, head_of
from fedvul.data.mining.spelling import respelled
from fedvul.data.mining.top_level import is_import

#: An outline with decorators starts with this statement, by which a signature shows that it was made from one.
_DECORATED = "decorated"
_BRACES = frozenset(("{", "}"))
_DROPPED = frozenset(("const", "let", "var", "final", "static", *_BRACES))
_BRANCHES = {"if": "if", "for": "for", "foreach": "for", "while": "while", "switch": "switch"}
#: A longer statement is most often a table, and each of its entries counts as a statement.
_LONGEST = 60


class Word(NamedTuple):
    text: str
    shape: str
    wording: str
    line: int


class LoweredOutline(Outline):
    """A function's head is only its parameters, since tables and files differ in what they put around them."""

    def __init__(
        self, statements: list[list[Word]], language: Language, marks: Sequence[list[Word]] = (), name: str = ""
    ) -> None:
        self._statements, self._language, self._marks = statements, language, marks
        self.salt = key_of([language.family])
        self.name = name

    @classmethod
    def of(cls, code: str, language: Language) -> "LoweredOutline":
        form = language.lower(code)
        head = head_of(form, language)
        words = _words(form, head, language)
        body = _body(form, words, head.end)
        if not head.end:
            outline = cls(
                [_as_written(words) if is_import([word.text for word in words]) else words for words in body], language
            )
            outline.is_top_level = True
            return outline
        line = words[min(head.parameters.start, head.end - 1)].line
        first = [_fixed(CALL, line), _fixed("(", line), *(words[at] for at in head.parameters if words[at].text)]
        first.append(_fixed(")", first[-1].line))
        marks = [[words[at] for at in mark if words[at].text] for mark in head.marks]
        marks = [[_fixed(_DECORATED, line)], *filter(None, marks)]
        return cls([first, *body], language, marks, head.name)

    @cached_property
    def decorated(self) -> Outline:
        return LoweredOutline([*self._marks, *self._statements], self._language) if self._marks else self

    @cached_property
    def shapes(self) -> list[list[str]]:
        return [[word.shape for word in words if word.shape not in _DROPPED] for words in self._statements]

    @cached_property
    def wordings(self) -> list[list[str]]:
        return [[word.wording for word in words if word.shape not in _DROPPED] for words in self._statements]

    @cached_property
    def texts(self) -> list[list[str]]:
        return [[word.text for word in words] for words in self._statements]

    @cached_property
    def roles(self) -> list[list[str]]:
        every = [word for words in self._statements for word in words]
        roles = iter(roles_of([word.text for word in every], [word.shape for word in every]))
        return [[next(roles) for _ in words] for words in self._statements]

    @cached_property
    def lines(self) -> list[range]:
        unbraced = ([word for word in words if word.text not in _BRACES] or words for words in self._statements)
        return [range(words[0].line, words[-1].line + 1) for words in unbraced]


def invented(shapes: str, language: Language) -> Outline:
    """Returns the outline that has these shapes. Spaces set its words apart, and semicolons its statements."""
    return LoweredOutline([[_fixed(word, 1) for word in shape.split()] for shape in shapes.split(";")], language)


def _fixed(text: str, line: int) -> Word:
    return Word(text, text, text, line)


def _as_written(words: list[Word]) -> list[Word]:
    """An import says nothing without its names."""
    return [_fixed(word.text, word.line) for word in words]


def _words(form: Form, head: Head, language: Language) -> list[Word]:
    """Members, keys, types, constants and the library's names are kept, unless the function binds that name itself."""
    terms = [term for own in form.terms() for whole in own for term in whole.walk()]
    bound = {name for term in terms if term.kind in ("assign", "declare") for name in _targets(term.parts[0])}
    keys = {term.start for term in terms if term.kind == "keyword"}
    spellings = getattr(language, "spellings", {})
    texts = [
        spellings[text] if is_word(text) and spellings.get(text) in ("&&", "||", "!") else text
        for text in respelled(form.outline.tokens)
    ]
    words = []
    for at, (before, text, after) in enumerate(zip(["", *texts], texts, [*texts[1:], ""], strict=False)):
        shape = wording = text
        if text and language.is_name(text) and before not in (".", "?.", "::") and at not in keys:
            if text in bound:
                shape = wording = VARIABLE
            elif after == "(" and text not in language.library_functions and text not in language.library_names:
                shape, wording = CALL, CALL if text == head.name else text
            elif not (text[0].isupper() or text in language.library_names or before == "@" or after == "("):
                shape, wording = VARIABLE, text if after == "." and text != head.name else VARIABLE
        words.append(Word("" if text == ";" else text, shape, wording, form.outline.lines[at]))
    return words


def _targets(target: Term) -> Iterator[str]:
    """Yields the names in a pattern such as `a, (b, c)`."""
    waiting = [target]
    while waiting:
        if (term := waiting.pop()).kind == "name":
            yield term.text
        elif term.kind in ("list", "keyword", "other"):
            waiting += term.parts


def _body(form: Form, words: list[Word], start: int) -> list[list[Word]]:
    """Tokens that no statement of the form holds, such as `else`, are statements too. Braces join the one before."""
    starts, kinds = {start, len(words)}, dict[int, str | None]()
    for statement in form.outline.statements[1:]:
        if span := statement.span:
            starts.update((span[0], span[-1] + 1))
            kinds[span[0]] = _BRANCHES.get(statement.kind) or kinds.get(span[0])
    statements: list[list[Word]] = []
    for first, end in pairwise(sorted(at for at in starts if at >= start)):
        run = [word for word in words[first:end] if word.text]
        if run and (kind := kinds.get(first)):
            run = _branch(kind, run)
        for is_braces, group in groupby(_entries(run), lambda entry: all(word.text in _BRACES for word in entry)):
            if not is_braces:
                statements += group
            elif statements:
                statements[-1] += [word for entry in group for word in entry]
    return statements


def _branch(keyword: str, run: list[Word]) -> list[Word]:
    """Writes `elif a:` and `if (a)` alike."""
    test = run[1 : len(run) - (run[-1].text == ":")]
    if test and (test[0].text, test[-1].text) == ("(", ")"):
        depths = accumulate((word.text == "(") - (word.text == ")") for word in test[:-1])
        test = test[1:-1] if all(depths) else test
    return [_fixed(keyword, run[0].line), *test]


def _entries(run: list[Word]) -> list[list[Word]]:
    """Sets apart the braces at the start, since they close the statement before."""
    start = next((at for at, word in enumerate(run) if word.text not in _BRACES), 0)
    commas = [at + 1 for at, word in enumerate(run) if word.text == ","] if len(run) > _LONGEST else []
    return [run[first:end] for first, end in pairwise(sorted({0, start, *commas, len(run)}))]
