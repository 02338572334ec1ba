"""Fitting the work to this machine: the device, and how many processes and threads train clients."""

import ctypes
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil
import torch

from fedvul.core.errors import InputError
from fedvul.core.progress import log


def choose_device(use_gpu: bool | None, name: str) -> torch.device:
    """A GPU when there is one. Asking for one that is absent warns and gives the CPU."""
    match = re.fullmatch(r"auto|cpu|-1|cuda|(?:cuda:)?(\d+)", name.lower())
    if not match:
        raise InputError(f"device must be auto, cpu, cuda or a GPU's number, not {name!r}.")
    if use_gpu is False or match[0] == "cpu":
        return torch.device("cpu")
    index = int(match[1] or 0)
    if torch.cuda.is_available() and index < torch.cuda.device_count():
        return torch.device("cuda", index)
    if use_gpu or match[0] not in ("auto", "-1"):
        log.warning("use_gpu or device asks for GPU %d, which this machine lacks. Using the CPU.", index)
    return torch.device("cpu")


def emulates_bfloat16(device: torch.device) -> bool:
    return device.type == "cpu" and not any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16", "bf16")))


def usable_cores() -> int:
    from joblib import cpu_count  # unlike os.cpu_count, it respects affinity and a container's quota

    return cpu_count()


def can_fork(device: torch.device) -> bool:
    """Forked workers start at once and share the frozen weights. CUDA and macOS do not survive a fork."""
    return sys.platform == "linux" and device.type == "cpu"


def processes_that_fit(bytes_each: int) -> int:
    # Total memory, not free memory, so that the same machine makes the same choice every time.
    return max(1, int(0.7 * psutil.virtual_memory().total) // (bytes_each + (200 << 20)))


@dataclass(frozen=True)
class Parallelism:
    processes: int
    threads: int


def plan_parallelism(tasks: int, cores: int, most_processes: int, processes: int = 0, threads: int = 0) -> Parallelism:
    """Fills in whichever of `processes` and `threads` is 0, for rounds of `tasks` similar tasks."""
    threads = threads or max(1, cores // min(tasks, processes or min(cores, most_processes)))
    if not processes:
        lanes = min(tasks, max(1, cores // threads), most_processes)
        # Five tasks on two cores would leave one idle for the last third. Three processes sharing the cores do
        # three tasks and then two, with both busy throughout.
        even = (count for count in range(lanes, most_processes + 1) if tasks % count == 0 or tasks % count >= lanes)
        processes = next(even, lanes) if tasks < 4 * lanes else lanes
    return Parallelism(processes, threads)


@contextmanager
def torch_settings(threads: int) -> Iterator[None]:
    """Sets torch's threads for a while, and gives the calling program back its own and its random state."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(before)


def keep_freed_memory(all_of_it: bool = False) -> None:
    """Stops glibc from handing each step's activations back to the system, only to fault them in again.

    A base-size model's activations need `all_of_it`, which suits only a process that does nothing but train.
    """
    trim_threshold, mmap_threshold, mmap_max = -1, -3, -4
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, -1 if all_of_it else 1 << 30)
        if all_of_it:
            mallopt(mmap_max, 0)
