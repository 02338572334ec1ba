"""Seeded edits change a function as a fork would: its names, its layout, and statements that no fix concerns."""

import random
from itertools import groupby

from fedvul.analysis.languages.c.functions import function_spans
from fedvul.analysis.languages.c.lexer import tokenize
from fedvul.analysis.languages.c.vocabulary import LIBRARY_FUNCTIONS, LIBRARY_NAMES, is_macro, is_name
from fedvul.analysis.names import is_word

_UNRELATED = ("trace_event({});", "counter{}++;", 'log_debug("step {}", state);', "if (verbose) log_step({});")
_NO_TYPES = ("return", "goto", "else", "struct", "case", "sizeof")


def edited(code: str, rng: random.Random, rename_itself: bool, rename_callees: bool) -> str:
    """Renames the locals, drops comments and indentation, and adds a statement for every ten, up to three."""
    tokens = tokenize(code)
    words = [token.text for token in tokens]
    triples = list(zip(["", *words], words, [*words[1:], ""], strict=False))
    own = next((name.rpartition("::")[2] for name, _, _ in function_spans(code)), "")
    names = {word for before, word, after in triples if _declares(before, word, after)}
    if rename_callees:
        names |= {
            word for _, word, after in triples if after == "(" and _is_own(word) and word not in LIBRARY_FUNCTIONS
        }
    names = names | {own} if rename_itself and _is_own(own) else names - {own}
    new = {name: f"v{rng.getrandbits(32):x}" for name in sorted(names)}
    words = [word if before in (".", "->", "struct") else new.get(word, word) for before, word, _ in triples]
    by_line = groupby(zip(tokens, words, strict=True), lambda both: both[0].line)
    lines = [" ".join(word for _, word in line) for _, line in by_line]
    spots = [
        at
        for at, line in enumerate(lines[:-1])
        if line.endswith(";") and line.count("(") == line.count(")")
        if not line.startswith("#") and not lines[at + 1].startswith("else")
    ]
    for at in rng.sample(spots, min(len(spots), 3, 1 + len(spots) // 10)):
        lines[at] += " " + rng.choice(_UNRELATED).format(at)
    return "\n".join(lines)


def _is_own(word: str) -> bool:
    return is_name(word) and word not in LIBRARY_NAMES and not (is_macro(word) and len(word) > 2)


def _declares(before: str, word: str, after: str) -> bool:
    follows_type = before == "*" or (is_word(before) and before not in _NO_TYPES)
    return _is_own(word) and follows_type and after in ("=", ";", ",", ")", "[")
