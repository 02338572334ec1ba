"""A server keeps each site's signatures in a file, so that it has them even while that site is away."""

import re
from collections.abc import Iterator, MutableMapping
from pathlib import Path

from fedvul.core.storage import remove
from fedvul.data.fixes import in_either_format
from fedvul.data.fixes.signature import Signature
from fedvul.data.fixes.signature_set import SignatureSet, as_set


class SignatureFiles(MutableMapping[int, list[Signature]]):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def __getitem__(self, site: int) -> list[Signature]:
        if site not in self:
            raise KeyError(site)
        return list(SignatureSet.read(self._path(site)))

    def __setitem__(self, site: int, signatures: list[Signature]) -> None:
        as_set(signatures).write(path := self._path(site).with_suffix(".safetensors"))
        remove(path.with_suffix(".parquet"))

    def __delitem__(self, site: int) -> None:
        remove(self._path(site))

    def __contains__(self, site: object) -> bool:
        return self._path(site).is_file()

    def __iter__(self) -> Iterator[int]:
        names = (re.fullmatch(r"site-(\d+)\.(safetensors|parquet)", path.name) for path in self._folder.glob("*"))
        return iter(sorted({int(name[1]) for name in names if name}))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def _path(self, site: object) -> Path:
        return in_either_format(self._folder / f"site-{site}.safetensors")
