"""A fix often tidies as well. Code that lacks only the tidying has no flaw, so signatures leave it out."""

import re

from fedvul.data.fixes.outlines import Outline

_UNSAID = frozenset(("const", "static", "inline", "register", "{", "}", ";"))
_ACTS = frozenset(("(", "++", "--", "return", "goto", "break", "continue", "else", "delete", "throw", "<<", ">>"))
_NULL_TEST = re.compile(r"(\w+(?: (?:->|\.) \w+)*) ([=!])= (?:NULL|nullptr)\b")
_CONVERSION = re.compile(r"%[-+#.*\w]+")


def only_renames(flawed: Outline, fixed: Outline) -> bool:
    """Says whether the two differ only in names of variables, each replaced throughout by one that is new."""
    before, after = ([word for text in side.texts for word in text] for side in (flawed, fixed))
    if flawed.wordings != fixed.wordings or len(before) != len(after):
        return False
    changed = {(old, new) for old, new in zip(before, after, strict=True) if old != new}
    return all(old not in after and new not in before and before.count(old) > 1 for old, new in changed)


def only_tidies(before: list[list[str]], after: list[list[str]]) -> bool:
    """Takes the statements that an edit removes and adds, as they are written."""
    if not (before and after):
        return all(map(_does_nothing, before + after))
    return list(map(_meaning, before)) == list(map(_meaning, after))


def _does_nothing(words: list[str]) -> bool:
    """Recognises a label, a directive, and a declaration with no initial value."""
    return words[:1] == ["#"] or not any(word in _ACTS or word.endswith("=") for word in words)


def _meaning(words: list[str]) -> str:
    """Drops qualifiers, braces and the words of a message, and spells each test for NULL in one way."""
    said = ("".join(_CONVERSION.findall(word)) if " " in word else word for word in words if word not in _UNSAID)
    return _NULL_TEST.sub(lambda test: f"! {test[1]}" if test[2] == "=" else test[1], " ".join(filter(None, said)))
