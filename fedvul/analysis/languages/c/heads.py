"""The head of a `{`, which is the tokens since the last declaration, says what it opens.

tree-sitter reads a head that is valid C++. Macros make many invalid, and those are read by their outline.
"""

import re
from collections.abc import Sequence

import tree_sitter

from fedvul.analysis.languages.c.lexer import token_texts
from fedvul.analysis.languages.c.syntax import grammar
from fedvul.analysis.languages.c.vocabulary import BASIC_TYPES, is_macro, is_name
from fedvul.analysis.names import is_word

#: This limit on tokens keeps the time linear. Real heads are far shorter.
MAX_HEAD = 2000
_MAX_BRACES = 16  # in the arguments of its templates
#: This matches the start of `f ( a , b ) int a ; ...`, with its tokens one space apart.
OLD_STYLE = re.compile(r".*\w \( \w+(?: , \w+)* \)(?= \w+ [\w*(]| \w+ \[)", re.DOTALL)
CONTROL = frozenset(("if", "else", "for", "while", "do", "switch", "case", "return", "catch"))
_SCOPES = frozenset(("namespace", "class", "struct", "union"))
#: These take parentheses in a head without being its name.
_SPECIFIERS = frozenset(
    ("__attribute__", "__attribute", "__declspec", "alignas", "_Alignas", "asm", "__asm__", "decltype", "typeof")
) | {"__typeof__", "noexcept", "throw", "requires", "explicit", "_Pragma", "__pragma"}
_GROUPS = {")": "()", "]": "[]", "}": "{}"}
#: In a template's arguments, a value can start after these.
_BEFORE_VALUE = frozenset(("<", ",", "=", "!", "&&", "||", "==", "!=", "+", "-", "?", "not", "and", "or", "requires"))
_TYPES = BASIC_TYPES | {"const"}
_OPERATOR = re.compile(r"operator\W*")
_DECLARATORS = ("_declarator", "identifier", "operator_name")
_SPACING = re.compile(r"(?<!\w) | (?!\w)")


def outline(head: Sequence[str]) -> list[str]:
    """Folds each bracketed group into one item: `()`, `[]`, `{}` or `<>`. An open one ends the list with `(`."""
    items: list[str] = []
    depth = angles = opening = 0
    for index, token in enumerate(head):
        previous = items[-1] if items else ""
        if token in ("(", "[", "{"):
            # In `void (*handler(int))(int)`, the name is inside the group.
            wraps_name = token == "(" and previous in (*_TYPES, "*") and head[index + 1 : index + 2] == ["*"]
            opening = opening if depth else index
            depth += 0 if wraps_name and not depth else 1
        elif depth:
            depth -= token in _GROUPS
            if not depth and not angles and not head[opening] == head[opening + 1] == "[":  # `[[nodiscard]]`
                items.append(_GROUPS[token])
        elif token == "<" and (angles or (is_word(previous) and previous != "operator")):
            angles += 1
        elif angles:
            angles = max(0, angles - len(token)) if token in (">", ">>") else angles
            if not angles:
                items.append("<>")
        elif _OPERATOR.fullmatch(previous) and (not is_word(token) or previous.endswith('"')):
            items[-1] += token
        else:
            items.append(token)
    return [*items, "("] if depth or (angles and head.count("{") < _MAX_BRACES and _awaits_value(head)) else items


def try_length(tokens: Sequence[str]) -> int:
    """Counts the tokens of the `try` that these start with, which include a constructor's `: a(1), b{2}`."""
    bodies = (at for at in range(2, len(tokens)) if tokens[at] == "{" and tokens[at - 1] in (")", "}", "..."))
    return next(bodies, 1) if ":" in tokens[1:2] else 1


def _awaits_value(head: Sequence[str]) -> bool:
    """Tells `enable_if_t<is_integral<T>` before its `{}` from a whole head in which a `<` was a comparison."""
    angles = 0
    end = len(head) - 2 * (list(head[-2:]) == ["[", "]"])  # a lambda
    for index in reversed(range(end)):
        token = head[index]
        if token in (">", ">>"):
            angles += len(token)
        elif angles:
            angles -= token == "<"
        elif token in _BEFORE_VALUE:
            return True
        elif token not in ("::", "typename") and not (
            is_word(token) and (index + 1 == end or head[index + 1] in ("::", "<"))
        ):
            break
    return False


def continues(items: list[str]) -> bool:
    """Says whether a `{` after this outline is still part of the head, as in `Point() : x{0} {`."""
    last = items[-1] if items else ""
    initialises = "()" in items and ":" in items[items.index("()") :] and not _SCOPES.intersection(items)
    # The first `requires` starts a clause. One that is an operand in it starts an expression, which has braces.
    is_operand = items[-2:] == ["requires", "()"] and "requires" in items[:-2] and items[-3] in _BEFORE_VALUE
    constrains = last == "requires" or is_operand
    return last == "(" or constrains or (initialises and (is_word(last) or last == "<>"))


def scope_name(items: list[str]) -> str | None:
    """Names the namespace or class that an outline opens. Returns "" if it is unnamed, and None if it is neither."""
    start = max((index for index, item in enumerate(items) if item in _SCOPES), default=None)
    if start is None or "=" in items[start:]:
        return None
    rest = [item for item in items[start + 1 :] if item != "<>"]
    rest = rest[: rest.index(":")] if ":" in rest else rest
    calls = [index for index in range(len(rest)) if rest[index] == "()" and rest[index - 1] not in _SPECIFIERS]
    if calls and (following := rest[calls[-1] + 1 :]) and is_name(following[0]) and not is_macro(following[0]):
        calls = []  # `class EXPORT ALIGNED(8) Arena`
    if calls and (calls[0] == 0 or (items[start] != "namespace" and calls[-1] > 1)):
        return None  # a function that returns a struct
    words = [index for index, item in enumerate(rest) if is_word(item) and item != "final"]
    words = [index for index in words if rest[index + 1 : index + 2] != ["()"]]
    names = [index for index in words if not is_macro(rest[index])] or words
    return _qualified(rest, names[-1]) if names else ""


def function_name(head: Sequence[str], items: list[str]) -> str | None:
    """Names the function that a head opens, if any, without template arguments."""
    if "(" not in head or "=" in items or CONTROL.intersection(items) or head[-1] == "," or ends_in_name(items):
        return None
    definition = _parsed([token for token in head if token != "try"])
    name = _declared_name(definition) if definition else _outlined_name(items)
    if not name and "()" not in items and ">" in head:  # A `<` that compares hid the rest, as in `If<N < 3> f()`.
        name = _outlined_name(outline(head[len(head) - head[::-1].index(">") :]))
    if not name or not is_macro(name) or name.startswith("__"):
        return name
    # The macro may wrap the parameters, as in `f PARAMS((int a))`, or follow them, as in `Box() NOEXCEPT_IF(x)`.
    at = head.index(name) if name in head else 0
    if at and list(head[at + 1 : at + 3]) == ["(", "("] and is_name(head[at - 1]) and not is_macro(head[at - 1]):
        return head[at - 1]
    return (_outlined_name(items) if definition else None) or name


def ends_in_name(items: list[str]) -> bool:
    """Says whether only macros have arguments, and a class's or a variable's name follows, as in `PACKED(8) Box`."""
    calls = [index for index, item in enumerate(items) if item == "()"]
    if not calls or not all(items[index - 1].isupper() for index in calls):
        return False
    rest = [item for item in items[calls[-1] + 1 :] if item != "final"]
    return {"->", ":", "requires"}.isdisjoint(rest) and any(is_name(item) and not is_macro(item) for item in rest)


def _parsed(head: Sequence[str]) -> tree_sitter.Node | None:
    """Parses the head with an empty body, and returns the definition if it is valid."""
    text = " ".join(head).replace("[ ]", "[]").replace("( )", "()")  # single tokens, after `operator`
    root = tree_sitter.Parser(grammar("cpp")).parse(f"{text} {{}}".encode(errors="replace")).root_node
    if root.has_error or root.child_count != 1:
        return None
    node = root.children[0]
    while node.type == "template_declaration":
        node = node.children[-1]
    # The grammar keeps the parameters of a conversion operator inside its name.
    return node if node.type == "function_definition" and "operator_cast" not in str(node) else None


def _declared_name(definition: tree_sitter.Node) -> str | None:
    node, kind = definition.child_by_field_name("declarator"), ""
    while node and node.type.endswith("_declarator"):
        # The innermost declarator decides: `(*callback)(int) {nullptr}` is a pointer, with its initial value.
        kind = kind if node.type in ("parenthesized_declarator", "attributed_declarator") else node.type
        inner = (child for child in node.named_children if child.type.endswith(_DECLARATORS))
        node = node.child_by_field_name("declarator") or next(inner, None)
    if node and node.text and kind == "function_declarator":
        return _joined(outline(token_texts(node.text.decode())))
    return None


def _outlined_name(items: list[str]) -> str | None:
    items = [item for item in items if item != "<>"]
    items = items[: items.index(":")] if ":" in items else items  # the rest initialises members
    for start, item in enumerate(items):
        if item.startswith('operator"'):
            return _qualified(items, start)
        if _OPERATOR.fullmatch(item) and "()" in items[start:]:
            end = items.index("()", start + 1 + (items[start + 1 : start + 3] == ["()", "()"]))
            return _joined([_qualified(items, start), *items[start + 1 : end]])
    calls = [index for index in range(len(items) - 1) if items[index + 1] == "()" and is_word(items[index])]
    calls = [index for index in calls if items[index] not in _SPECIFIERS | _TYPES]
    if plain := [index for index in calls if not is_macro(items[index])]:
        return _qualified(items, plain[-1])
    # Every candidate looks like a macro. Attributes follow the name's parameters directly.
    unattached = [index for index in calls if index == 0 or items[index - 1] not in ("()", "const")]
    return _qualified(items, (unattached or calls)[-1]) if calls else None


def _qualified(items: list[str], index: int) -> str:
    """Returns the name at `index`, with any `~` and `Outer::` before it."""
    start = index - (items[index - 1 : index] == ["~"])
    while start >= 2 and items[start - 1] == "::" and items[start - 2] not in _TYPES:
        start -= 2
    return _joined(items[start : index + 1])


def _joined(items: Sequence[str]) -> str:
    return _SPACING.sub("", " ".join(item for item in items if item != "<>"))
