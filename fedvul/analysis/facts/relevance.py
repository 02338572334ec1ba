"""Most C functions hold no operation that can be a flaw. Their tokens show that, so they are neither parsed nor run."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fedvul.analysis.facts import types
from fedvul.analysis.facts.counts import COUNT_NAME
from fedvul.analysis.facts.declarations import LENGTH_NAME
from fedvul.analysis.flow import Flow
from fedvul.analysis.names import is_word, words

if TYPE_CHECKING:
    from fedvul.analysis.facts.file import File

_OPERATIONS = words("new delete main throw cin wcin ifstream")
_SHORT = 5  # So short a function that takes a reference may exist to assign it.
_NOTHING = words("NULL nullptr 0 0.0 0.0F 0.0f")
_BEFORE_EXPRESSION = words("return else case sizeof")


def matters(file: "File", flow: Flow) -> bool:
    tokens = flow.outline.tokens
    names = set(tokens)
    return (
        not names.isdisjoint(_OPERATIONS)
        or any(_name_matters(file, name) for name in names)
        or ("[" in names and (_declares_array(tokens) or _decodes_bytes(file, flow, names)))
        or _uses_nothing(flow)
        or not names.isdisjoint(file.fallible)
        or ("[" in names and _exceeds_count(tokens))
        or (len(flow.statements) <= _SHORT and "&" in flow.outline.texts(flow.statements[0].positions))
    )


def _name_matters(file: "File", name: str) -> bool:
    if name in file.types.arrays:
        return True
    if known := file.globals.values.get(name):
        if known.block or name.endswith("_MAX"):
            return True
        name = known.label or name
    if function := file.function(name):
        return file.summary(function).gives or file.summary(function).exposes
    entry = file.library.find(name)
    return bool(entry and entry.has_effect)


def _declares_array(tokens: list[str]) -> bool:
    """Finds `char name[` and `*name[`, the second of which may also be an expression."""
    befores = (tokens[at - 2] for at in range(2, len(tokens)) if tokens[at] == "[")
    return any(token == "*" or (is_word(token) and token not in _BEFORE_EXPRESSION) for token in befores)


def _exceeds_count(tokens: list[str]) -> bool:
    """Finds `index > count` and `index > table->count`, where the same index is also in brackets."""
    indexes = {tokens[at - 1] for at, token in enumerate(tokens) if token == "]"}
    tests = (at for at, token in enumerate(tokens) if token == ">" and tokens[at - 1] in indexes)
    return any(COUNT_NAME.fullmatch(token) for at in tests for token in tokens[at + 1 : at + 10])


def _decodes_bytes(file: "File", flow: Flow, names: set[str]) -> bool:
    """Says whether it is given bytes, and has their length, divides or copies."""
    head = flow.outline.texts(flow.statements[0].positions)
    pointers = (" ".join(head[max(at - 2, 0) : at]) for at, token in enumerate(head) if token == "*")
    if not any(types.is_unsigned(file.types.resolved(pointee)) for pointee in pointers):
        return False
    copies = any(entry and entry.count for entry in map(file.library.find, names))
    return copies or "/" in names or "%" in names or any(map(LENGTH_NAME.fullmatch, head))


def _uses_nothing(flow: Flow) -> bool:
    """Says whether a variable is set to null or zero, or tested for it, and is next dereferenced or divided by."""
    tokens, until = [*flow.outline.tokens, "", "", ""], dict[str, int]()
    ends = dict(_nulls(tokens))
    for at, token in enumerate(tokens[:-3]) if ends else ():
        is_used = tokens[at + 1] in ("->", "[") or tokens[at - 1] in ("*", "/", "%", "/=", "%=")
        is_passed = (
            tokens[at - 1] in ("(", ",", "=", "return") and tokens[at + 1] in (")", ",", ";") and tokens[at - 2] != "if"
        )
        if token in until and at < until.pop(token) and (is_used or is_passed):
            return True
        if at in ends:
            until[token] = ends[at]
    return False


def _nulls(tokens: list[str]) -> Iterator[tuple[int, int]]:
    """Yields the position of each variable that is null or zero, and a position up to which it may stay so."""
    for at, token in enumerate(tokens[:-3]):
        if token == "=" and tokens[at + 1] in _NOTHING and tokens[at + 2] == ";":
            yield at - 1, len(tokens)
        elif token in ("==", "!=") and tokens[at + 1] in _NOTHING:
            yield at - 1, at + _reach(tokens, at)
        elif token == "!" and tokens[at + 2] in (")", "&&"):
            yield at + 1, at + _reach(tokens, at)


def _reach(tokens: list[str], at: int) -> int:
    following = tokens[at : at + 40]
    return following.index(";") if ";" in following else len(following)
