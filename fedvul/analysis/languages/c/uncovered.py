"""Code that would run but lies in no function is found, so that a scan can say what it did not read.

Only the text between functions is looked at. It is cut at braces and semicolons, and a piece counts if no declaration
could look like it.
"""

import re
from collections.abc import Iterator, Sequence

from fedvul.analysis.languages.c import heads
from fedvul.analysis.languages.c.directives import bare_code
from fedvul.analysis.languages.c.lexer import token_texts
from fedvul.analysis.languages.c.vocabulary import INPUT_CALLS, LIBRARY_FUNCTIONS, is_macro, is_name
from fedvul.analysis.names import matches

#: Only so many characters at the end of a head are read, which keeps the time linear.
_MAX_HEAD = 1000

_PIECE = re.compile(r"\s*+([^{};]*+)([{};]|\Z)")
_BRACE = re.compile(r"[{}]")
_CONTROL = re.compile(
    r"""(?<![\w$.>]) (?: (?:if|for|while|switch|catch) \s*+ (?:\(|constexpr\b)
      | (?:return|co_return|goto|case|else) \b (?!\s*+[,)]) | (?:break|continue|do|try) \s*+ \Z )""",
    re.VERBOSE,
)
#: This matches the start of `p->n = 1`, `*p++ = c`, `++n`, `a.b(c)`, `cout << x`, `k<<<1, 1>>>()` and `delete p`.
_EXPRESSION = re.compile(
    r"""(?:delete|throw) \s++ [\w\[] | \+\+ | -- | \(void\) \s*+ \w
      | [*(]*+ (?:\w++::)*+ (?!operator\b) [A-Za-z_]\w*+ \)? \s*+ (?:\[[^]]*+\]\s*+)*+
        (?: [-+*/%|&^]?= | -> | \.\w | \+\+ | -- | << | >> )""",
    re.VERBOSE,
)
_CALL = re.compile(r"(?:\w*+::)*+(\w++)\s*+(?=\()")
_REQUIREMENTS = re.compile(r"\brequires\s*+\Z|(?:[=&|!(<,]|\brequires)\s*+requires\s*+\(.*\)\s*+\Z", re.DOTALL)
_SCOPE_AS_ARGUMENT = re.compile(r'\(\s*+(?:struct|union|class|namespace|extern)\b[\w\s"]*+\Z')  # `PACKED(struct a {`
_NOT_A_CLASS = re.compile(r'\bnamespace\b|\bextern\s*+"|\bexport\s*+\Z')
_AFTER_VALUE = re.compile(r"\s*+[;,)]")
_TYPE = "T "  # It stands for a body before a declarator, so that `enum { A } kind = A;` is no assignment.
_VALUE = frozenset(("=", "(", "enum"))


def uncovered_lines(text: str, functions: Sequence[tuple[str, int, int]]) -> list[range]:
    """Returns the lines, from 1 and in order, of the statements and bodies that are in none of `functions`.

    The text is from `source_text`. A lone call at the margin, such as `module_init(start);`, is taken for a macro
    that registers something, unless it is to a library function.
    """
    ranges: list[range] = []
    scopes: list[bool] = []  # for each open brace, whether it is a class's
    line, counted = 1, 0
    for start, end in _gaps(len(text), functions):
        if not text[start:end].strip():
            continue
        line, counted = line + text.count("\n", counted, start), start
        code = bare_code(text[start:end])
        own_line, position = line, 0
        for first, last in _running(code, scopes):
            first_line = own_line + code.count("\n", position, first)
            own_line, position = first_line + code.count("\n", first, last), last
            if ranges and ranges[-1].stop >= first_line:
                first_line = ranges.pop().start
            ranges.append(range(first_line, own_line + 1))
    return ranges


def _gaps(length: int, functions: Sequence[tuple[str, int, int]]) -> Iterator[tuple[int, int]]:
    position = 0
    for start, end in sorted(function[1:] for function in functions):
        if start > position:
            yield position, start
        position = max(position, end)
    yield position, length


def _running(code: str, scopes: list[bool]) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each run of statements. A doubtful piece counts only in a run with a sure one."""
    start, end, is_sure = -1, 0, False
    for first, last, verdict in (*_pieces(code, scopes), (0, 0, False)):
        if verdict is False:
            if is_sure:
                yield start, end
            start, is_sure = -1, False
        else:
            start, end, is_sure = first if start < 0 else start, last, is_sure or bool(verdict)


def _pieces(code: str, scopes: list[bool]) -> Iterator[tuple[int, int, bool | None]]:
    """Yields each declaration's or statement's start and end, and whether it runs, or None if it may."""
    position, previous = 0, False
    carried = ""  # the start of a declaration that goes on after braces
    while (piece := _PIECE.match(code, position)) and piece[0].strip():
        (words, mark), start, position = piece.groups(), piece.start(1), piece.end()
        verdict: bool | None = False
        words, carried = carried + words if words or mark == "{" else "", ""
        if mark == "{":
            position, verdict, carried = _after_brace(code, words[-_MAX_HEAD:], position, scopes)
        elif mark == "}" and scopes:
            carried = _TYPE if scopes.pop() else ""
        elif mark == "}":  # It closes nothing, so what came before was the end of a body.
            verdict = previous and "(" not in words
        elif mark == ";":
            verdict = _runs(words, code[start - 1 : start] in (" ", "\t"), scopes) if words else previous and None
        if mark:
            yield start, position, verdict
        previous = verdict is not False


def _runs(statement: str, is_indented: bool, scopes: list[bool]) -> bool | None:
    if _CONTROL.search(statement) or _EXPRESSION.match(statement):
        return True
    if any(scopes[-1:]):
        return False
    is_inner = is_indented and not scopes
    if (call := _CALL.match(statement)) and is_name(name := call[1]) and _is_one_group(statement[call.end() :]):
        is_known = name in LIBRARY_FUNCTIONS or matches(name, INPUT_CALLS)
        return True if not is_macro(name) and (is_inner or is_known or "->" in statement) else None
    return None if is_inner else False


def _is_one_group(code: str) -> bool:
    return heads.outline(token_texts(code)) == ["()"]


def _after_brace(code: str, head: str, position: int, scopes: list[bool]) -> tuple[int, bool, str]:
    """Enters a namespace or a class, or passes any other braces.

    Returns where to go on, whether the braces hold code that runs, and what the next piece continues.
    """
    items = heads.outline(token_texts(head))
    is_control = not heads.CONTROL.isdisjoint(items) or items == ["try"]
    is_value = not _VALUE.isdisjoint(items) or items[-1:] in ([], [","], ["[]"])
    has_parameters = ("()" in items and not heads.ends_in_name(items)) or ")" in items
    is_scope = heads.scope_name(items) is not None or not (is_value or has_parameters)
    are_requirements = _REQUIREMENTS.search(head)
    continues = heads.continues(items)
    if _SCOPE_AS_ARGUMENT.search(head) or (is_scope and not (is_control or are_requirements or continues)):
        scopes.append(not _NOT_A_CLASS.search(head))
        return position, False, ""
    end = _closing(code, position)
    is_body = has_parameters and not is_value and not _AFTER_VALUE.match(code, end)
    runs = not are_requirements and (is_control or is_body or code.find(";", position, end) >= 0)
    return end, runs, "" if runs else f"{head}{{}}" if continues else _TYPE if "enum" in items else ""


def _closing(code: str, position: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(code, position):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    return len(code.rstrip())
