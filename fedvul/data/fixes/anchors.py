"""Code at the top level has no name, so a signature knows it by one statement as it is written, which is its anchor."""

from fedvul.data.fixes.outlines import Outline, key_of
from fedvul.data.mining.top_level import is_import

_UNSAID = frozenset(("const", "let", "var", "export", "final", "static", "public", "private", "protected", "{", "}"))


def anchors_of(outline: Outline) -> dict[int, int]:
    """Gives the hash of each statement at the top level, with its position. A function has none."""
    texts = outline.texts if outline.is_top_level else []
    return {key_of([word for word in text if word not in _UNSAID], outline.salt): at for at, text in enumerate(texts)}


def anchor_of(flawed: Outline, fixed: Outline) -> int:
    """Takes the longest statement that the fix changes, or the longest of all if it only adds. Imports come last."""
    own, kept = anchors_of(flawed), anchors_of(fixed)

    def rank(key: int) -> tuple[bool, bool, int]:
        words = flawed.texts[own[key]]
        return key not in kept, not is_import(words), sum(map(len, words))

    return max(own, key=rank, default=0)
