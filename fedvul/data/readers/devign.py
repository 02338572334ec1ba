"""Devign is by Zhou et al. (2019), and its split is from CodeXGLUE (Lu et al., 2021)."""

from collections.abc import Iterator
from pathlib import Path

from fedvul.core.cache import cache_folder
from fedvul.core.errors import InputError, first_line
from fedvul.core.progress import log
from fedvul.core.storage import replacing
from fedvul.data.files import File
from fedvul.data.readers import Source, register_reader
from fedvul.data.readers.table import Table
from fedvul.data.samples import Rejected, Sample
from fedvul.data.tables.columns import are_split_by_name, split_in_name

HUB_NAME = "google/code_x_glue_cc_defect_detection"
_INDEX_FILES = ("train.txt", "valid.txt", "test.txt")


@register_reader("devign")
class Devign(Table):
    """Functions from FFmpeg and QEMU: upstream's array, CodeXGLUE's JSON Lines or the hub's Parquet."""

    specificity = 2
    signature = ("project", "commit_id", "target", "func")

    def recognises(self, keys: set[str]) -> bool:
        return super().recognises(keys) and "cwe" not in keys  # DiverseVul and PrimeVul add that

    def choose(self, tables: list[File]) -> list[File]:
        # CodeXGLUE's script leaves its three files beside the array that they came from.
        parts = [file for file in tables if file.path.stem != "function"]
        return parts if are_split_by_name(file.name for file in parts) else tables

    def read_file(self, file: File, source: Source) -> Iterator[Sample | Rejected]:
        splits = {} if split_in_name(file.path.name) else _index_files(file, source)
        rows = 0
        for rows, row in enumerate(super().read_file(file, source), 1):
            if isinstance(row, Sample):
                row = row._replace(split=splits.get(rows - 1, row.split), language=row.language or "c")
            yield row
        if splits and max(splits) >= rows:
            raise InputError(
                f"The index files beside {file.where} name position {max(splits)}, but it has only {rows:,} rows. "
                "Use the array and the index files of the same release."
            )

    def download(self) -> Path:
        folder = cache_folder("downloads") / "devign"
        if not folder.is_dir():
            from huggingface_hub import snapshot_download

            log.info("Downloading Devign from %s.", HUB_NAME)
            with replacing(folder) as side:
                try:
                    snapshot_download(HUB_NAME, repo_type="dataset", allow_patterns="*.parquet", local_dir=side)
                    if not any(side.rglob("*.parquet")):
                        raise FileNotFoundError("no Parquet file arrived")
                except Exception as error:  # the hub client lets its HTTP library's errors through
                    raise InputError(
                        f"Cannot download {HUB_NAME} ({first_line(error)}). Check the network and HF_ENDPOINT, "
                        "or set data.root to a copy of Devign."
                    ) from error
        return folder


def _index_files(array: File, source: Source) -> dict[int, str]:
    """Reads the split of each position from the `train.txt`, `valid.txt` and `test.txt` beside the array."""
    splits: dict[int, str] = {}
    for file in source.files:
        if file.path.parent != array.path.parent or file.path.name.lower() not in _INDEX_FILES:
            continue
        split = split_in_name(file.path.name)
        for number, line in enumerate(map(str.strip, file.lines()), 1):
            if line and not (line.isdecimal() and len(line) < 12):
                raise InputError(f"{file.where}, line {number}: {line[:40]!r} is not a row's position. Correct it.")
            if line and splits.setdefault(int(line), split) != split:
                raise InputError(f"{file.where}, line {number}: Row {line} is in another split too. Keep one of them.")
    return splits
