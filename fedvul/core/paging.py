"""Large tensors that are seldom read can lie in mapped files, where they take memory only while they are in use."""

import mmap
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, TypeVar

import torch

from fedvul.core.storage import writing

T = TypeVar("T")

#: Fewer bytes than this are not worth a file.
LARGE = 16 << 20
_ALIGNMENT = 64
#: Each open mapping is here, with the address at which it begins.
_MAPPINGS: weakref.WeakKeyDictionary[mmap.mmap, int] = weakref.WeakKeyDictionary()


def mapped(file: IO[bytes]) -> mmap.mmap:
    """Maps a file that is open for writing too, since a change to the bytes goes to it. It can then be closed."""
    file.flush()
    mapping = mmap.mmap(file.fileno(), 0)
    _MAPPINGS[mapping] = torch.frombuffer(mapping, dtype=torch.uint8).data_ptr()
    return mapping


def release_pages() -> None:
    """Gives back the memory of every mapping. Nothing is lost: what is read again comes from its file."""
    if sys.platform != "win32":
        for reference in _MAPPINGS.keyrefs():  # a copy, since another thread may add a mapping
            if mapping := reference():
                mapping.madvise(mmap.MADV_DONTNEED)


def releasing_pages(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[T]:
    """Yields the items and releases pages on the way, so that a pass over a mapped model never holds all of it."""
    used = 0
    for item in items:
        yield item
        if (used := used + size_of(item)) >= LARGE:
            used = 0
            release_pages()


def set_aside(tensors: Iterable[torch.Tensor], folder: Path) -> None:
    """Moves the tensors' entries into a nameless file in `folder`. Whoever holds one of them notices no change."""
    moving = [tensor for tensor in set(tensors) if tensor.numel() and tensor.is_contiguous() and not _is_mapped(tensor)]
    if sum(tensor.nbytes for tensor in moving) < LARGE:
        return
    with writing(folder), tempfile.TemporaryFile(dir=folder) as file:
        starts = []
        for tensor in moving:
            starts.append(file.tell())
            file.write(tensor.detach().as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data)
            file.write(bytes(-tensor.nbytes % _ALIGNMENT))
        mapping = mapped(file)
    for tensor, start in zip(moving, starts, strict=True):
        with torch.inference_mode(tensor.is_inference()):  # or it would claim a version counter that it lacks
            entries = torch.frombuffer(mapping, dtype=tensor.dtype, count=tensor.numel(), offset=start)
            tensor.data = entries.view(tensor.shape)


def _is_mapped(tensor: torch.Tensor) -> bool:
    return any(0 <= tensor.data_ptr() - start < len(mapping) for mapping, start in list(_MAPPINGS.items()))
