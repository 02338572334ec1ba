"""A checkpoint is a folder of safetensors files, with a manifest that is written last."""

import zlib
from collections.abc import Collection, Iterable, Iterator, MutableMapping
from pathlib import Path
from typing import Any

from fedvul.core.codec import decode_file, pieces
from fedvul.core.errors import InputError
from fedvul.core.storage import remove, replacing
from fedvul.core.validation import Record, Stored


class _File(Record):
    file: str
    crc32: int


class _Manifest(Stored):
    round: int = 0
    identity: dict[str, Any] = {}
    server: _File | None = None
    clients: dict[int, _File] = {}


class Checkpoint(MutableMapping[int, bytes]):
    """A checkpoint also keeps the clients' records between their tasks, so that idle clients take no memory.

    A file that the manifest names is never rewritten, so a kill at any moment leaves the last round whole.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._manifest = folder, folder / "manifest.json"
        saved = _Manifest.read(self._manifest) if self._manifest.exists() else _Manifest()
        self.round, self._server, self._clients = saved.round, saved.server, saved.clients
        #: The run was started on these settings, and hashes of the data and the backbone.
        self.identity = saved.identity

    def server_state(self) -> dict[str, Any]:
        if not self._server:
            return {}
        with self._checked(self._server).open("rb") as file:
            return decode_file(file)

    def commit(self, round: int, server_state: dict[str, Any]) -> None:
        server = self._write("server", pieces(server_state))
        self._write_manifest(round, server)
        self.round, self._server = round, server
        current = {self._manifest.name, *(entry.file for entry in (server, *self._clients.values()))}
        for path in self._folder.iterdir():
            if path.name not in current:
                remove(path)

    def release(self, keys: Collection[str]) -> None:
        """Lets the run go on with other values for these config keys."""
        if self._server:
            self.identity = {name: value for name, value in self.identity.items() if name not in keys}
            self._write_manifest(self.round, self._server)

    def __getitem__(self, client: int) -> bytes:
        return self._checked(self._clients[client]).read_bytes()

    def __setitem__(self, client: int, record: bytes) -> None:
        self._clients[client] = self._write(f"client-{client}", [record])

    def __delitem__(self, client: int) -> None:
        del self._clients[client]

    def __iter__(self) -> Iterator[int]:
        return iter(self._clients)

    def __len__(self) -> int:
        return len(self._clients)

    def _write_manifest(self, round: int, server: _File) -> None:
        _Manifest(round=round, identity=self.identity, server=server, clients=self._clients).write(self._manifest)

    def _write(self, stem: str, blob: Iterable[bytes | memoryview]) -> _File:
        name, crc32 = f"{stem}-round-{self.round + 1}.safetensors", 0
        with replacing(self._folder / name) as side, side.open("wb") as file:
            for piece in blob:
                file.write(piece)
                crc32 = zlib.crc32(piece, crc32)
        return _File(file=name, crc32=crc32)

    def _checked(self, entry: _File) -> Path:
        path = self._folder / Path(entry.file).name
        if not path.is_file() or _crc32_of(path) != entry.crc32:
            raise InputError(f"{path} is missing or damaged. Restore it from a copy, or start the run again.")
        return path


def _crc32_of(path: Path) -> int:
    crc32 = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc32 = zlib.crc32(block, crc32)
    return crc32
