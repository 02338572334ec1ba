"""Known fixes are read as pairs, turned into signatures, and matched against code."""

import re

#: An exported model keeps its signatures in a file of this name.
SIGNATURE_FILE = "fixes.parquet"


def short_commit(commit: str) -> str:
    """Shortens a hash, and leaves the name of a patch as it is."""
    return re.sub(r"^([0-9a-f]{12})[0-9a-f]+$", r"\1", commit)
