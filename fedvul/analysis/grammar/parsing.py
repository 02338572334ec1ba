"""Any text gets a syntax tree, up to the first place where it passes a limit."""

import re
import time
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import accumulate, islice, product
from typing import NamedTuple

import tree_sitter
from tree_sitter import Node

from fedvul.analysis.grammar.rules import Frame, Grammar
from fedvul.core.errors import InputError, first_line

#: No code that a person wrote comes near these limits.
MAX_LINE = 100_000
MAX_NESTING = 500
#: Python's grammar overflows a buffer past about 380 levels of indentation.
MAX_INDENTS = 200
#: A broken chain of operators at the end of a text takes quadratic time, in one step that cannot be interrupted.
MAX_CHAIN = 1000
#: Recovery from errors can take quadratic time, so a parse gets one CPU second, and one more for so many characters.
#: Valid code is parsed about ten times as fast.
CHARACTERS_A_SECOND = 100_000

_CHUNK = 512
_HUGE_LINE = re.compile(rf"^[^\n]{{{MAX_LINE + 1}}}", re.MULTILINE)
_INDENT = re.compile(r"\n(?:[^\S\n]|\\\n)++(?!#)")
#: These are a rough guess at strings and comments, since the limits apply before any parse. The apostrophe in a word
#: starts no string. What spans lines is matched to the end of the text if it is open, so that it is scanned only once.
_STRING = r"""(?P<long>"{3}|'{3}) (?:\\.|[^\\])*? (?:(?P=long)|(?P<open>\\?\Z))
    | "(?:\\.|[^"\\\n])*+" | (?<!\w)[rbfuRBFU]{0,2}'(?:\\.|[^'\\\n])*+' | \\."""
_HASH_PROSE = re.compile(rf"(?P<comment>\#[^\n]*+) | {_STRING}", re.VERBOSE | re.DOTALL)
_SLASH_PROSE = re.compile(
    rf"(?P<comment>(?<!:)//[^\n]*+ | /\*.*?(?:\*/|(?P<unclosed>\Z))) | `(?:\\.|\$(?!\{{)|[^`\\$])*+` | {_STRING}",
    re.VERBOSE | re.DOTALL,
)
#: A statement ends without a semicolon where the next line starts with a word, and so does an element of JSX.
_UNMARKED_END = re.compile(r"(?:[\w)\]]|(?<=\+)\+|(?<=-)-)(?=[ \t]*+\n\s*+(?!(?:in|instanceof)\b)[\w$])|<(?=/)|/(?=>)")
_BRACKET = re.compile(r"[()\[\]{}]")
_STEPS = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)
_RUN_ON = re.compile(rf"(?<![^;{{}},])[^;{{}},]{{{2 * MAX_CHAIN},}}+")
_LINE_END = re.compile(r"\n++")
_OPERATOR = re.compile(r"[=?>!~]+")
#: Where indentation has a meaning, such a chain is a run of lines that each end in an operator.
_UNFINISHED_LINES = re.compile(r"^(?:.*+(?:(?<=[-+*/%@&|^~<>=:])|(?<=\bnot)|(?<=\bawait))\n++)++", re.MULTILINE)
_NOT_ASCII = re.compile(r"[^\x01-\x7f]")


class Tree(NamedTuple):
    root: Node
    text: str  # what was parsed, without its frame
    shift: int  # the length of the frame before it
    cut: bool

    def start(self, node: Node) -> int:
        return max(0, node.start_byte - self.shift)

    def end(self, node: Node) -> int:
        return max(0, min(len(self.text), node.end_byte - self.shift))

    def source(self, node: Node) -> str:
        return self.text[self.start(node) : self.end(node)]


def first_excess(grammar: Grammar, text: str) -> tuple[int, str]:
    """Returns where a text first passes a limit, and which one, or else its length and the empty string."""
    end, reason = len(text), ""
    if _is_too_small_for_limits(grammar, text):
        return end, reason
    code = (_HASH_PROSE if grammar.indented else _SLASH_PROSE).sub(_blanked, text)
    if end > MAX_LINE and (line := _HUGE_LINE.search(code)):
        end, reason = line.start(), f"with a line of over {MAX_LINE:,} characters"
    if grammar.indented and text.count("\n") > MAX_INDENTS:
        indents = set()
        for indent in _INDENT.finditer(text, 0, end):
            indents.add(indent[0])
            if len(indents) > MAX_INDENTS:
                end, reason = indent.start(), f"indented in over {MAX_INDENTS} ways"
                break
    stretches, links = (_UNFINISHED_LINES, _LINE_END) if grammar.indented else (_RUN_ON, _OPERATOR)
    statements = code if grammar.indented else _UNMARKED_END.sub(";", code)
    for stretch in stretches.finditer(statements, 0, end):
        if operator := next(islice(links.finditer(code, *stretch.span()), MAX_CHAIN, None), None):
            end, reason = operator.start(), f"with a chain of over {MAX_CHAIN:,} operators"
            break
    if sum(map(code.count, "([{")) > MAX_NESTING:
        depths = list(accumulate(_STEPS[bracket] for bracket in _BRACKET.findall(code, 0, end)))
        if MAX_NESTING + 1 in depths:
            matches = zip(depths, _BRACKET.finditer(code), strict=False)
            end = next(match.start() for depth, match in matches if depth > MAX_NESTING)
            reason = f"nested over {MAX_NESTING} deep"
    return end, reason


def _is_too_small_for_limits(grammar: Grammar, text: str) -> bool:
    """Most functions have too few brackets, operators and lines to reach a limit, even with those in their strings."""
    has_few_links = text.count("\n") <= MAX_INDENTS if grammar.indented else sum(map(text.count, "=?>!~")) <= MAX_CHAIN
    is_plain = has_few_links and len(text) <= MAX_LINE and sum(map(text.count, "([{")) <= MAX_NESTING
    return is_plain or len(text) <= MAX_NESTING


def _blanked(prose: re.Match[str]) -> str:
    """Turns a comment into line feeds and a string into zeros, so that every offset stays as it is."""
    if prose["open"] is not None or prose.groupdict().get("unclosed") is not None:
        return prose[0]
    return "\n" * len(prose[0]) if prose["comment"] else "\n".join("0" * len(line) for line in prose[0].split("\n"))


def parse(grammar: Grammar, text: str, is_file: bool = False) -> Tree:
    """Returns the first tree with no error, or else the one with the least text in errors."""
    kept = text[: first_excess(grammar, text)[0]]
    plain = _NOT_ASCII.sub(_stand_in, kept)
    deadline = time.thread_time() + 1 + len(kept) / CHARACTERS_A_SECOND
    attempts: list[Tree] = []
    for path, (before, after, _), body in _readings(grammar, plain, is_file):
        source = _Source(f"{before}{body}\n{after}".encode(), deadline)
        root = tree_sitter.Parser(_loaded(path)).parse(source.read).root_node
        source.deadline = float("inf")  # A node reads its text through the same function.
        read = kept[: max(0, source.end - len(before))]
        if len(read) < len(kept) and attempts:
            break
        attempts.append(Tree(root, read, len(before), len(read) < len(text)))
        if not root.has_error or len(read) < len(kept):
            return attempts[-1]
    return min(attempts, key=lambda tree: _damage(tree.root))


def _readings(grammar: Grammar, text: str, is_file: bool) -> Iterator[tuple[str, Frame, str]]:
    frames = [Frame("", "")] if is_file else grammar.frames_for(text)
    yield from product(grammar.grammars, frames, [text])
    for pattern, character in grammar.repairs:
        repaired = _overwritten(text, pattern, character)
        yield from product(grammar.grammars, frames, [repaired] if repaired != text else [])
        text = repaired


def _overwritten(text: str, pattern: str, character: str) -> str:
    return re.sub(pattern, lambda match: character * len(match[0]), text)


class _Source:
    """The parser takes its text in chunks, and finds the end of it once its time is up."""

    def __init__(self, data: bytes, deadline: float) -> None:
        self._data = data
        self.deadline, self.end = deadline, len(data)

    def read(self, offset: int, _: object) -> bytes:
        if time.thread_time() > self.deadline:
            self.end = min(self.end, offset)
            return b""
        return self._data[offset : offset + _CHUNK]


def _stand_in(character: re.Match[str]) -> str:
    """One byte stands for each character, so that the tree's offsets are those of the text."""
    if character[0] in "\u2028\u2029":  # These end a comment in JavaScript.
        return "\r"
    return " " if character[0].isspace() else "Z"


@cache
def _loaded(path: str) -> tree_sitter.Language:
    module, _, function = path.rpartition(".")
    try:
        return tree_sitter.Language(getattr(import_module(module), function)())
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"The grammar {path} cannot be loaded ({first_line(error)}). Install its package.") from error


def _damage(root: Node) -> int:
    total, waiting = 0, [root]
    while waiting:
        node = waiting.pop()
        if node.is_error or node.is_missing:
            total += 1 + node.end_byte - node.start_byte
        else:
            waiting += [child for child in node.children if child.has_error]
    return total
