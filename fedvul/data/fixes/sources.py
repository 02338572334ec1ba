"""Signatures come from a signature file, from a folder that holds one, or from any table of fix pairs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from fedvul.core.cache import cached, code_digest, digest
from fedvul.core.errors import InputError, needing_full_install
from fedvul.core.progress import log
from fedvul.data.fixes import signature_files_at
from fedvul.data.fixes.fix_pair import FixPair
from fedvul.data.fixes.signature import MOST_STATEMENTS, signatures_of
from fedvul.data.fixes.signature_set import SignatureSet, is_signature_file, refuse_to_overwrite

_WHY_NONE = f"A pair must do more than tidy code or adapt a test, and have at most {MOST_STATEMENTS:,} statements."


class Fixes(NamedTuple):
    signatures: SignatureSet
    pairs: Sequence[FixPair] = ()  # Only a table has them.


def read_fixes(path: Path, columns: Mapping[str, str] | None = None, use_cache: bool = True) -> Fixes:
    """Takes a run folder and an exported model too. The signatures of a table are made once, and then cached."""
    for file in signature_files_at(path):
        if is_signature_file(file) or (file.suffix == ".safetensors" and file.is_file()):  # It may be damaged.
            return Fixes(SignatureSet.read(file))
    if any((folder / "model.json").is_file() for folder in (path, path / "model")):
        raise InputError(f"{path} holds no signatures. A run exports them only if a site sets fixes.share.")
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Give a table of fix pairs, or a signature file.")
    remedy = f"Make one with the full fedvul: `fedvul fixes build {path} --out fixes.safetensors`."
    with needing_full_install(f"{path} is no signature file, and reading a table", remedy):
        from fedvul.data.fixes.pairs import read_pairs
    pairs = read_pairs(path, columns)

    def make() -> SignatureSet:
        made = list(filter(None, signatures_of(pairs)))
        if not made:
            raise InputError(f"No fix of {path} gives a signature. {_WHY_NONE}")
        if left_out := len(pairs) - len(made):
            log.info(
                "No signature for %s of the %s pairs of %s. %s", f"{left_out:,}", f"{len(pairs):,}", path, _WHY_NONE
            )
        return SignatureSet.of(made)

    def write(file: IO[bytes]) -> None:
        file.write(make().as_bytes)

    if not use_cache:
        return Fixes(make(), pairs)
    content = cached("signatures", list(map(digest, pairs)), write, code_digest())
    return Fixes(SignatureSet.read(path, bytes(content)), pairs)


def build_signatures(sources: Sequence[Path], out: Path, columns: Mapping[str, str]) -> SignatureSet:
    """Writes the signatures of all the sources, each once. `out` may be one of the signature files among them."""
    refuse_to_overwrite(out)
    parts = [read_fixes(source, columns).signatures for source in sources]
    merged = parts[0] if len(parts) == 1 else SignatureSet.of(SignatureSet.joined(parts))
    merged.write(out)
    return merged
