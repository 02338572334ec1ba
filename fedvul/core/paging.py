"""Large tensors that are seldom read can lie in mapped files, where they take memory only while they are in use."""

import mmap
import sys
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import torch

from fedvul.core.storage import writing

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
        for mapping in list(_MAPPINGS):
            mapping.madvise(mmap.MADV_DONTNEED)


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
        entries = torch.frombuffer(mapping, dtype=tensor.dtype, count=tensor.numel(), offset=start)
        tensor.data = entries.view(tensor.shape)


def _is_mapped(tensor: torch.Tensor) -> bool:
    return any(0 <= tensor.data_ptr() - start < len(mapping) for mapping, start in list(_MAPPINGS.items()))
