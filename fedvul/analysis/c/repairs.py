"""Repairs make a statement valid when a macro or a compiler's extension keeps it from parsing."""

from collections.abc import Iterator

from fedvul.analysis.c.vocabulary import BASIC_TYPES

#: A shape is a statement's tokens, with every name as `a`, every number as `0` and every string as `""`.
Shape = tuple[str, ...]

_TYPE_WORDS = BASIC_TYPES | {"struct", "union", "enum", "const"}


def repairs(shape: Shape) -> Iterator[list[str]]:
    """A token that a repair leaves out becomes empty, so that the others keep their places."""
    for repair in (_attributes, _type_arguments, _trailing_macros, _leading_macro, _gnu_jumps):
        if (repaired := repair(shape)) != list(shape):
            yield repaired


def _attributes(shape: Shape) -> list[str]:
    """Drops the macros in `static av_cold int f()`, `AVFrame av_unused *frame` and `char __user *p`."""
    tokens, previous = [], ""
    for token, following in zip(shape, (*shape[1:], ""), strict=True):
        before_type = following in _TYPE_WORDS or following in ("static", "inline")
        after_type = previous in BASIC_TYPES or previous == "a"
        between = (after_type and following in ("a", "*")) or (previous == "*" and following == "a")
        tokens.append("" if token == "a" and (before_type or between) else token)
        previous = tokens[-1] or previous
    return tokens


def _type_arguments(shape: Shape) -> list[str]:
    """Replaces the types in `va_arg(list, char *)` and `container_of(p, struct item, link)`."""
    tokens = list(shape)
    for start in range(2, len(shape)):
        if shape[start - 1] == "," or shape[start - 2 : start] == ("a", "("):
            end = start
            while end < len(shape) - 1 and (shape[end] in _TYPE_WORDS or shape[end] in ("a", "*")):
                end += 1
            if end > start and shape[end] in (",", ")") and (shape[start] in _TYPE_WORDS or shape[end - 1] == "*"):
                tokens[start:end] = [""] * (end - start - 1) + ["a"]
    return tokens


def _trailing_macros(shape: Shape) -> list[str]:
    """Drops the macro in `parse(count TSRMLS_CC, text)`."""
    threes = zip(("", *shape), shape, (*shape[1:], ""), strict=False)
    return [
        "" if token == "a" and previous in ("a", "0", ")", "]") and following in (",", ")") else token
        for previous, token, following in threes
    ]


def _leading_macro(shape: Shape) -> list[str]:
    """Drops the macro in `START_TIMER total += n;`."""
    return ["", *shape[1:]] if shape[:2] == ("a", "a") else list(shape)


def _gnu_jumps(shape: Shape) -> list[str]:
    """Repairs `case 1 ... 9:` and `goto *address;`."""
    if shape[:2] == ("goto", "*"):
        return ["", *shape[1:]]
    return ["-" if token == "..." and shape[0] == "case" else token for token in shape]
