"""Known fixes are read as pairs, turned into signatures, and matched against code."""

import re
from pathlib import Path

#: An exported model keeps its signatures in a file of this name.
SIGNATURE_FILE = "fixes.safetensors"


def in_either_format(path: Path) -> Path:
    """Returns the path of a signature file, or that of its Parquet form if an earlier fedvul wrote only that."""
    former = path.with_suffix(".parquet")
    return former if former.is_file() and not path.is_file() else path


def signature_files_at(path: Path) -> list[Path]:
    """Lists where a path may have signatures: it may name their file, an exported model or a run folder."""
    return [path, *(in_either_format(folder / SIGNATURE_FILE) for folder in (path, path / "model"))]


def short_commit(commit: str) -> str:
    """Shortens a hash, and leaves the name of a patch as it is."""
    return re.sub(r"^([0-9a-f]{12})[0-9a-f]+$", r"\1", commit)
