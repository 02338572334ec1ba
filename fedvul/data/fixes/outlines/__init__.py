"""An outline is code as a flat list of statements, in forms that layout, comments and renaming do not change.

Signature files hold hashes of these forms, so any change to them needs a new version of that format.
"""

from fedvul.analysis.code import language_in
from fedvul.data.fixes.outlines.base import CALL, Outline, key_of
from fedvul.data.fixes.outlines.c import COutline
from fedvul.data.fixes.outlines.lowered import LoweredOutline

__all__ = ["CALL", "Outline", "key_of", "outline_of"]


def outline_of(code: str, is_region: bool = False) -> Outline:
    """Reads a `Code` in its own language, and any other text as C."""
    language = language_in(code)
    return COutline(code, is_region) if language.family == "c" else LoweredOutline.of(code, language)
