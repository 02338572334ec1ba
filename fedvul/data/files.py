"""Files are read through folders, archives and compression. Nothing is ever unpacked under its own name."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, TextIO

from fedvul.analysis.encodings import text_stream
from fedvul.analysis.sources import well_formed
from fedvul.core.errors import InputError, first_line
from fedvul.core.progress import log
from fedvul.core.storage import writing

#: This limits the characters in a row or a source file. Big-Vul's longest function has 237,593.
MAX_RECORD = 16 << 20
#: Archives and compression may nest so deep; `.tar.gz` is two.
MAX_LAYERS = 6
#: A file may unpack to this many times its size, or to MIN_UNPACKED bytes if that is more.
MAX_EXPANSION = 200
MIN_UNPACKED = 256 << 20

_COMPRESSION: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
_PACKED_SUFFIXES = re.compile(r"(\.(gz|xz|bz2|tgz|txz|tar|zip))+$", re.IGNORECASE)
_DOCUMENTS = (".xlsx", ".ods", ".docx", ".pptx", ".jar")
# zipfile raises RuntimeError for a password and for a method that it lacks.
_DAMAGE = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)


@dataclass(frozen=True)
class File:
    name: str  # from the root, with `/`; an archive inside it counts as a folder, and `.gz` or `.xz` is left off
    where: str  # for messages
    start: bytes  # the first bytes, decompressed
    _open: Callable[[ExitStack], IO[bytes]]

    @property
    def path(self) -> PurePosixPath:
        return PurePosixPath(self.name)

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        with _reading(self.where), ExitStack() as stack:
            yield self._open(stack)

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """Opens the file for random access. Packed content is first copied to a temporary file."""
        with self.binary() as stream:
            if stream.seekable():
                yield stream
                return
            with ExitStack() as stack:
                with writing(Path(tempfile.gettempdir())):
                    copy = stack.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(stream, copy)
                    copy.seek(0)
                yield copy

    @contextmanager
    def text(self) -> Iterator[TextIO]:
        """Opens the file in any encoding, with `\\n` line ends."""
        with self.binary() as stream:
            yield text_stream(stream, self.start)

    def head(self, characters: int = 1 << 16) -> str:
        with self.text() as stream:
            return stream.read(characters)

    def read_text(self) -> str:
        text = self.head(MAX_RECORD + 1)
        if len(text) > MAX_RECORD:
            raise too_long(self.where)
        return text

    def lines(self) -> Iterator[str]:
        with self.text() as stream:
            for number, line in enumerate(iter(partial(stream.readline, MAX_RECORD + 1), ""), 1):
                if len(line) > MAX_RECORD:
                    raise too_long(f"{self.where}, line {number}")
                yield line


def too_long(where: str) -> InputError:
    return InputError(f"{where}: A record is over the limit of {MAX_RECORD:,} characters. Remove or shorten it.")


def unpacking_allowance(size: int) -> int:
    return max(MIN_UNPACKED, MAX_EXPANSION * size)


def too_big(where: str, allowance: int) -> InputError:
    return InputError(
        f"{where} unpacks to more than {allowance >> 20:,} MiB, over {MAX_EXPANSION} times its size. "
        "If that is as it should be, give it unpacked, or as CSV."
    )


def disk_files(root: Path) -> list[Path]:
    """Lists the files at or under `root` in a fixed order, without hidden ones. A linked folder is entered once."""
    with _reading(str(root)):
        if root.is_file():
            return [root]
        if not root.is_dir():
            cause = "is not a regular file or a folder" if root.exists() else "does not exist"
            raise InputError(f"{root} {cause}. Give the path of a data file or folder.")
        found, entered = [], set()
        for folder, folders, names in os.walk(root, onerror=_raise, followlinks=True):
            if (real := Path(folder).resolve()) in entered:
                folders.clear()
                continue
            entered.add(real)
            folders[:] = sorted(name for name in folders if not _hidden(name))
            found += [Path(folder, name) for name in sorted(names) if not _hidden(name)]
        return [path for path in found if path.is_file()]


@contextmanager
def open_files(root: Path) -> Iterator[list[File]]:
    """Gives every file at or under `root`, sorted by name and with archives opened, until the block ends."""
    with ExitStack() as archives:
        files: list[tuple[File, str]] = []
        for path in disk_files(root):
            name = well_formed(path.name if path == root else path.relative_to(root).as_posix())
            with _reading(str(path)):
                unpacker = _Unpacker(str(path), unpacking_allowance(path.stat().st_size), archives)
            file = _file(name, well_formed(str(path)), partial(_enter, partial(path.open, "rb")))
            archive, folder = _PACKED_SUFFIXES.sub("", name) + "/", name[: name.rfind("/") + 1]
            for inner in unpacker.contents(file, is_root=path == root):
                files.append((inner, inner.name if path == root else inner.name.replace(archive, folder, 1)))
        yield _without_copies(files)


def _without_copies(files: list[tuple[File, str]]) -> list[File]:
    """Keeps one of `a.csv` and `a.csv.gz`, or of an archive and what was unpacked beside it.

    Each file comes with the name that it would have if its archive were unpacked where it lies.
    """
    by_name = {file.name: file for file, _ in reversed(files)}
    kept, copies = [], []
    for file, unpacked in files:
        first, beside = by_name[file.name], by_name.get(unpacked, file)
        if first is file and beside.start == file.start:
            first = beside
        if first is file:
            kept.append(file)
        else:
            copies.append((file.where, first.where))
    if copies:
        more = f", and {len(copies) - 1:,} more like it" if copies[1:] else ""
        log.warning("Skipping %s as a copy of %s%s.", *copies[0], more)
    return sorted(kept, key=lambda file: file.name)


@dataclass
class _Unpacker:
    """An unpacker opens one file on disk, with one size limit for all that it holds."""

    where: str
    allowance: int
    archives: ExitStack
    spent: int = 0

    def contents(self, file: File, is_root: bool = False, layer: int = 0) -> Iterator[File]:
        if layer > MAX_LAYERS:
            raise InputError(f"{self.where} is packed more than {MAX_LAYERS} layers deep. Unpack it first.")
        stem = _PACKED_SUFFIXES.sub("", file.name)
        if opener := next((_COMPRESSION[magic] for magic in _COMPRESSION if file.start.startswith(magic)), None):
            inner = self._packed(stem, file.where, lambda stack: stack.enter_context(opener(file._open(stack))))
            yield from self.contents(inner, is_root, layer + 1)
        elif file.start[257:262] == b"ustar" or (file.start.startswith(b"PK\3\4") and file.suffix not in _DOCUMENTS):
            with _reading(file.where):
                members = self._members(file)
            for name, open_member in members:
                parts = [part for part in re.split(r"[/\\]", well_formed(name)) if part not in ("", ".", "..")]
                if parts and not any(map(_hidden, parts)):
                    inside = "/".join(parts if is_root else [stem, *parts])
                    member = self._packed(inside, f"{file.where}/{'/'.join(parts)}", partial(_enter, open_member))
                    yield from self.contents(member, layer=layer + 1)
        else:
            if layer:
                _unpack_if_repetitive(file)
            yield file

    def _members(self, file: File) -> list[tuple[str, Callable[[], Any]]]:
        stream = self.archives.enter_context(file.seekable())
        if file.start.startswith(b"PK\3\4"):
            zipped = self.archives.enter_context(zipfile.ZipFile(stream))
            return [(item.filename, partial(zipped.open, item)) for item in zipped.infolist() if not item.is_dir()]
        tar = self.archives.enter_context(tarfile.open(fileobj=stream, mode="r:"))  # noqa: SIM115
        return [(item.name, partial(tar.extractfile, item)) for item in tar if item.isfile()]  # links are skipped

    def _packed(self, name: str, where: str, opener: Callable[[ExitStack], IO[bytes]]) -> File:
        furthest = 0

        def reach(position: int) -> None:  # reading the same bytes again costs nothing
            nonlocal furthest
            self.spent += max(0, position - furthest)
            furthest = max(furthest, position)
            if self.spent > self.allowance:
                raise too_big(self.where, self.allowance)

        return _file(name, where, lambda stack: io.BufferedReader(_Metered(opener(stack), where, reach), 1 << 16))


class _Metered(io.RawIOBase):
    def __init__(self, stream: IO[bytes], where: str, reach: Callable[[int], None]) -> None:
        self._stream, self._where, self._reach = stream, where, reach
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _reading(self._where):
            chunk = self._stream.read(len(buffer))
        buffer[: len(chunk)] = chunk
        self._position += len(chunk)
        self._reach(self._position)
        return len(chunk)


def _file(name: str, where: str, opener: Callable[[ExitStack], IO[bytes]]) -> File:
    with _reading(where), ExitStack() as stack:
        return File(name, where, opener(stack).read(512), opener)


def _unpack_if_repetitive(file: File) -> None:
    """Lets a likely decompression bomb hit its limit in seconds. Parsing its rows would take many minutes."""
    with file.binary() as stream:
        start = stream.read(1 << 16)
        if len(start) == 1 << 16 and len(zlib.compress(start, 1)) < len(start) / 20:
            while stream.read(1 << 20):
                pass


def _enter(opener: Callable[[], Any], stack: ExitStack) -> IO[bytes]:
    return stack.enter_context(opener())


def _hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name == "__MACOSX"


def _raise(error: OSError) -> None:
    raise error


@contextmanager
def _reading(where: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise InputError(f"Cannot read {where}: {first_line(error)}. Check that it is whole and readable.") from error
