"""The C files of this folder are built on first use, for this processor. Without a compiler, torch does their work.

The library is kept beside Python's own compiled files. fedvul's cache holds data alone, since CI jobs and users share
it, and whoever could write to it could otherwise run code here.
"""

import ctypes
import hashlib
import os
import platform
import shlex
import struct
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from fedvul.core.errors import RunError, first_line
from fedvul.core.progress import log

_FOLDER = Path(__file__).parent
_FLAGS = ("-O3", "-std=gnu11", "-shared", "-fPIC", "-ffp-contract=fast")
_INSTRUCTIONS = {
    "AVX2": ("-mavx2", "-mfma"),
    "AVX512": ("-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mfma", "-mprefer-vector-width=512"),
}
_WITHOUT = "Going on without the compiled kernels (%s). Networks are faster if cc, or CC, is GCC or Clang."
#: For fewer numbers than this, waking another thread costs more than it saves.
_WORK_A_THREAD = 1 << 16


@cache
def library() -> ctypes.CDLL | None:
    """Returns the kernels. If they cannot be had, it says why, once."""
    try:
        _parallel_for()
        return load(_FOLDER / "__pycache__", torch.backends.cpu.get_cpu_capability())
    except (AttributeError, OSError, RunError, ValueError) as error:
        log.warning(_WITHOUT, first_line(error))
        return None


def load(folder: Path, capability: str) -> ctypes.CDLL:
    """Loads the library from `folder`, and builds it if it is not there. A folder that is read-only keeps nothing."""
    command = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS, *_INSTRUCTIONS.get(capability, ())]
    sources = [path.read_bytes() for path in sorted(_FOLDER.glob("*.[ch]"))]
    identity = repr((command, sources, sys.platform, platform.machine())).encode()
    kept = folder / f"kernels-{hashlib.sha256(identity).hexdigest()[:16]}.so"
    with suppress(OSError):
        return ctypes.CDLL(str(kept))
    try:
        folder.mkdir(exist_ok=True)
        scratch = TemporaryDirectory(dir=folder)
    except OSError:
        scratch = TemporaryDirectory()
    with scratch:
        built = Path(scratch.name, kept.name)
        command += [*map(str, sorted(_FOLDER.glob("*.c"))), "-o", str(built)]
        if (compiler := subprocess.run(command, capture_output=True, text=True, errors="replace")).returncode:
            raise RunError(f"{command[0]} failed: {compiler.stderr.strip() or f'exit status {compiler.returncode}'}")
        with suppress(OSError):
            built = built.replace(kept)  # in one step, since other processes may be loading or building it
        return ctypes.CDLL(str(built))


def cover(tensor: Tensor) -> bool:
    """Returns whether the kernels can take this tensor."""
    return tensor.is_cpu and tensor.dtype == torch.float32 and library() is not None


def workers_for(work: int) -> int:
    return max(1, min(torch.get_num_threads(), work // _WORK_A_THREAD))


def run(name: str, workers: int, *arguments: Tensor | int | float | None) -> None:
    """Calls a kernel once for each worker, on torch's threads. `arguments` are the fields of its struct, in order.

    A tensor, or None for none, becomes its address and the strides of its first and last axes.
    """
    kernels = library()
    layout, fields, filled = "Pq", [_address(kernels, name), workers], []
    for argument in arguments:
        if isinstance(argument, int | float):
            layout += "q" if isinstance(argument, int) else "d"
            fields.append(argument)
        elif argument is None:
            layout += "Pqq"
            fields += 0, 0, 0
        else:
            if argument._is_zerotensor():  # Autograd gives some gradients of zeros no memory.
                filled.append(argument := argument.new_zeros(argument.shape))
            layout += "Pqq"
            strides = argument.stride() or (0,)
            fields += argument.data_ptr(), strides[0], strides[-1]
    if _parallel_for()(0, workers, 1, _address(kernels, "share_out"), struct.pack(layout, *fields)):
        raise RunError(f"torch could not run the kernel {name} on its threads.")


@cache
def _address(kernels: ctypes.CDLL, name: str) -> Any:
    return ctypes.cast(getattr(kernels, name), ctypes.c_void_p).value


@cache
def _parallel_for() -> Any:
    """Returns the function of torch's stable C interface that shares a range out among its threads."""
    function = ctypes.CDLL(torch._C.__file__).torch_parallel_for
    function.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 2
    return function
