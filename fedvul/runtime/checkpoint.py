"""A checkpoint is a folder of safetensors files, with a manifest that is written last."""

import os
import zlib
from collections.abc import Collection, Iterable, Iterator, MutableMapping
from pathlib import Path
from typing import Any

from fedvul.core.codec import decode_file, pieces
from fedvul.core.errors import InputError
from fedvul.core.storage import remove, replacing, writing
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
        self._unflushed: set[Path] = set()

    def server_state(self) -> dict[str, Any]:
        if not self._server:
            return {}
        with self._checked(self._server).open("rb") as file:
            return decode_file(file)

    def commit(self, round: int, server_state: dict[str, Any]) -> None:
        server = self._write_server(pieces(server_state))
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
        """The manifest does not name this file yet, so it need not reach the disk before the next manifest does."""
        path = self._next_path(f"client-{client}")
        with writing(path):
            self._folder.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # Some file systems flush a file that is written over.
            path.write_bytes(record)
        self._clients[client] = _File(file=path.name, crc32=zlib.crc32(record))
        self._unflushed.add(path)

    def __delitem__(self, client: int) -> None:
        del self._clients[client]

    def __iter__(self) -> Iterator[int]:
        return iter(self._clients)

    def __len__(self) -> int:
        return len(self._clients)

    def _write_manifest(self, round: int, server: _File) -> None:
        while self._unflushed:
            with writing(path := self._unflushed.pop()), path.open("rb+") as file:
                os.fsync(file.fileno())
        _Manifest(round=round, identity=self.identity, server=server, clients=self._clients).write(self._manifest)

    def _next_path(self, stem: str) -> Path:
        return self._folder / f"{stem}-round-{self.round + 1}.safetensors"

    def _write_server(self, blob: Iterable[bytes | memoryview]) -> _File:
        path, crc32 = self._next_path("server"), 0
        with replacing(path) as side, side.open("wb") as file:
            for piece in blob:
                file.write(piece)
                crc32 = zlib.crc32(piece, crc32)
        return _File(file=path.name, crc32=crc32)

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
