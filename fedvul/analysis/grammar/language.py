"""A language is read through its tree-sitter grammar."""

import re
from collections.abc import Iterable
from functools import lru_cache

from fedvul.analysis.form import Form, Function, Token
from fedvul.analysis.grammar.parsing import Tree, first_excess, parse
from fedvul.analysis.grammar.rules import Grammar
from fedvul.analysis.grammar.statements import GrammarForm
from fedvul.analysis.grammar.tokens import Tokens
from fedvul.analysis.grammar.units import units
from fedvul.analysis.sources import source_text

#: One function may hold a whole module, so the limits of a long form are so many times as high.
_LONG_SCALE = 10
#: A file is minified if lines of this length hold most of it, and they have few spaces.
_LONG_LINE = 500
#: Only the start of a long docstring counts, since the rest may describe code that the file itself generates.
_LEADING_COMMENTS = re.compile(
    r'''(?:\s++|(?:#|//)[^\n]*+|/\*.*?\*/|["']use strict["'];?|""".{0,200}?"""|""".{200})*+''', re.DOTALL
)
#: A comment is a block, a docstring, or a paragraph of line comments. A `#!` or coding line stands alone.
_COMMENT = re.compile(
    r"""\#(?:!|[^\n]*?coding[:=])[^\n]*+ | /\*.*?\*/ | "{3}.*?(?:"{3}|\Z)
      | (?:(?:\#|//)[^\w\n]*+\w[^\n]*+\n?[ \t]*+)++""",
    re.DOTALL | re.VERBOSE,
)
_WARNING = r"(?:(?:warning|note|notice|attention|caution|important|do not (?:edit|modify)(?: this file)?)\W++){0,2}"
_MADE = r"(?:auto(?:matically|)[- ]?|machine[- ]|@)?generated"
_THIS_FILE = rf"this (?:(?:file|code|class|module) (?:is|was|has been) {_MADE}\b|is an? {_MADE} (?:\w+ )?file\b)"
#: A marker with no subject must open its comment. One that names the file may open any line that starts a sentence.
_GENERATED = re.compile(
    rf"""\A\W*+{_WARNING}(?:{_THIS_FILE}|(?:(?:code|file) )?{_MADE}(?: automatically| file| code| content|)"""
    r"""(?: (?:by|from|with)\b|[^\w\n]*+(?:$|do not (?:edit|modify))))"""
    rf"""|^[^\w\n@]*+(?:@generated\b|(?-i:(?=[A-Z])){_WARNING}(?:{_THIS_FILE}|code generated .*do not edit))""",
    re.IGNORECASE | re.MULTILINE,
)


class GrammarLanguage(Grammar):
    """A subclass gives only its `suffixes`, its `grammars` and the tables of `Grammar`."""

    def functions(self, text: str, nested: bool = False) -> list[Function]:
        return units(self, self._file_tree(text), nested)

    def tokenize(self, code: str) -> list[Token]:
        tokens = Tokens(self, parse(self, source_text(code)))
        return list(map(Token, tokens.texts, tokens.lines()))

    def tokens(self, code: str) -> list[str]:
        return Tokens(self, parse(self, source_text(code))).texts

    def token_spans(self, code: str) -> Iterable[tuple[str, int]]:
        return Tokens(self, parse(self, code)).written()

    def lower(self, code: str, first_line: int = 1) -> Form:
        return GrammarForm(self, parse(self, source_text(code)), first_line)

    def lower_long(self, code: str, first_line: int = 1) -> Form:
        return GrammarForm(self, parse(self, source_text(code)), first_line, _LONG_SCALE)

    def uncovered(self, text: str) -> list[range]:
        """The top level holds whatever no function does, so only what lies past a limit is left."""
        read = self._file_tree(text).text
        return [range(read.count("\n") + 1, text.rstrip().count("\n") + 2)] if text[len(read) :].strip() else []

    def reason_to_skip(self, path: str, text: str) -> str:
        if re.search(r"\.min\.[cm]?js$", path) or _is_minified(text):
            return "minified"
        leading = _LEADING_COMMENTS.match(text[:4000])
        comments = _COMMENT.findall(leading[0]) if leading else []
        return "generated" if any(map(_GENERATED.search, comments)) else first_excess(self, text)[1]

    def _file_tree(self, text: str) -> Tree:
        return _last_file_tree(type(self), text)  # type: ignore[arg-type]  # A class can be hashed.


@lru_cache(maxsize=1)
def _last_file_tree(grammar: type[Grammar], text: str) -> Tree:
    """A scan asks for a file's functions, and next for the code outside them."""
    return parse(grammar(), text, is_file=True)


def _is_minified(text: str) -> bool:
    """A long string of data has few spaces too, but no statements."""
    long = "".join(line for line in text.split("\n") if len(line) >= _LONG_LINE)
    return 2 * len(long) > len(text) and 10 * long.count(" ") < len(long) < 100 * sum(map(long.count, ";({"))
