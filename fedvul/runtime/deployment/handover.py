"""At the end of a run, the server keeps a receipt from each site that has the final model."""

from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import Any

from fedvul.core.codec import decode_untrusted, encode
from fedvul.core.errors import InputError, Refused
from fedvul.core.messages import SERVER
from fedvul.core.storage import remove, write_bytes
from fedvul.models.tasks.problem import Counts


class Handover(MutableMapping[int, Counts]):
    """The sites' receipts for the final model are saved, so that a restarted server serves only those who lack it.

    They lie in `checkpoint/`, whose next round clears them away if the run is extended.
    """

    def __init__(self, checkpoint: Path) -> None:
        self._folder = checkpoint

    def trainers(self) -> dict[int, tuple[int, bool]]:
        """Returns, for each site that took part, its number of training samples and whether they were synthetic."""
        return self._read(SERVER, dict[int, tuple[int, bool]]) if self._path(SERVER).exists() else {}

    def begin(self, trainers: dict[int, tuple[int, bool]]) -> None:
        write_bytes(self._path(SERVER), encode(trainers))

    def __getitem__(self, site: int) -> Counts:
        if not self._path(site).exists():
            raise KeyError(site)
        return self._read(site, Counts)

    def __setitem__(self, site: int, counts: Counts) -> None:
        write_bytes(self._path(site), encode(counts))

    def __delitem__(self, site: int) -> None:
        remove(self._path(site))

    def __iter__(self) -> Iterator[int]:
        numbers = (int(path.stem.partition("-")[2]) for path in self._folder.glob("handover-*.safetensors"))
        return iter(sorted(number for number in numbers if number != SERVER))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def _path(self, party: int) -> Path:
        return self._folder / f"handover-{party}.safetensors"

    def _read(self, party: int, kind: Any) -> Any:
        try:
            return decode_untrusted(self._path(party).read_bytes(), kind)
        except Refused as error:
            raise InputError(f"{self._path(party)} is damaged. Restore it from a copy, or delete it.") from error
