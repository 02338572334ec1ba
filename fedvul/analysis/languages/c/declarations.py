"""A declaration outside any function is named from its tokens, in which `{}` stands for a whole body."""

import re
from collections.abc import Sequence

from fedvul.analysis.languages.c.heads import MAX_HEAD, outline
from fedvul.analysis.languages.c.vocabulary import BASIC_TYPES, is_macro, is_name

_TYPE_WORDS = frozenset(("struct", "union", "enum", "class"))
#: A declaration with one of these only refers to something, unless it gives a value.
_REFERRING = frozenset(("extern", "using", "friend", "namespace", "template", "return"))
_ATTRIBUTES = frozenset(("__attribute__", "__attribute", "__declspec", "alignas", "_Alignas", "asm", "__asm__"))
#: This matches `int (*name)(` and `int (*name[4])(`, with the tokens one space apart.
_POINTER = re.compile(r"[^(=]*+\( (?:[\w:]++ )*+(?:\* |const )++(\w++) (?:\[[^]]*+\] )*+\) [(\[]")


def opened_scope(head: Sequence[str]) -> str | None:
    """Names the namespace that a brace opens. Returns "" for an unnamed one or `extern "C"`, and otherwise None."""
    if "namespace" in head:
        words = [item for item in _items(head[head.index("namespace") :]) if is_name(item) or "::" in item]
        return words[0] if words else ""
    return "" if len(head) > 1 and head[-2] == "extern" and head[-1].startswith('"') else None


def type_name(tokens: Sequence[str]) -> str | None:
    """Names the type whose body comes first. Returns "" if it is unnamed, and None if the body is not a type's."""
    items = _before(_items(tokens), "{}", ":")
    if "=" in items or _TYPE_WORDS.isdisjoint(items):
        return None
    start = max(index for index, item in enumerate(items) if item in _TYPE_WORDS)
    names = [item for item in items[start:] if is_name(item) and item != "final"]
    return ([name for name in names if not is_macro(name)] or names or [""])[-1]


def declared_name(tokens: Sequence[str]) -> str:
    """Names the type, table or variable that is declared. A prototype or a mere reference has no name."""
    if not tokens or tokens[-1] in ("default", "delete") or "virtual" in tokens or "operator" in tokens:
        return ""
    if "{}" in tokens and (tag := type_name(tokens)) is not None:
        name = _declarator(tokens[tokens.index("{}") + 1 :], is_defined=True)
        is_attribute = is_macro(name) and tag and "typedef" not in tokens and "=" not in tokens
        return tag if is_attribute else name or tag
    is_defined = "=" in tokens or "{}" in tokens or "typedef" in tokens
    if not is_defined and (len(tokens) < 2 or tokens[-2] in _TYPE_WORDS or not _REFERRING.isdisjoint(tokens)):
        return ""
    return _declarator(tokens, is_defined)


def _declarator(tokens: Sequence[str], is_defined: bool) -> str:
    if pointer := _POINTER.match(" ".join(tokens[:MAX_HEAD])):
        return pointer[1]
    whole = _items(tokens)
    items = _before(whole, "=", "{}", ",", "[]")
    if "()" in items or "(" in items:
        if "typedef" in items:
            items = _before(items, "()")
        elif is_defined and ("=" in whole or "{}" in whole):  # A macro wraps the name, as in `ALIGNED(16, int, x)`.
            items = _before(list(tokens[:MAX_HEAD]), "=", "{}", "[")[::-1]
            return next(filter(is_name, items), "")
        else:
            return ""
    # What follows a pointer or a basic type is the name, and any other words after it are attributes.
    typed = [index for index, item in enumerate(items) if item == "*" or item in BASIC_TYPES]
    names = [item for item in items[typed[-1] if typed else 0 :] if is_name(item)]
    names = [name for name in names if not name.startswith("__")] or names
    return names[0 if typed else -1] if names else ""


def _items(tokens: Sequence[str]) -> list[str]:
    """Returns the outline without attributes or template arguments, and with each qualified name as one item."""
    items: list[str] = []
    for item in outline(tokens[:MAX_HEAD]):
        previous = items[-1] if items else ""
        if item == "()" and previous in _ATTRIBUTES:
            items.pop()
        elif previous.endswith("::") or (item == "::" and is_name(previous)):
            items[-1] += item
        elif item not in ("<>", "::") and not (item == "[]" and not is_name(previous) and previous != "()"):
            items.append(item)
    return items


def _before(items: list[str], *ends: str) -> list[str]:
    return items[: next((index for index, item in enumerate(items) if item in ends), len(items))]
