"""`use_gpu` and `device` choose the CPU or some GPUs, and the workers of a pool take those GPUs in turn."""

import re

import torch

from fedvul.core.errors import InputError
from fedvul.core.progress import log

_ANY = ("auto", "-1", "cuda")
_NUMBER = r"(?:cuda:)?\d{1,4}"

#: A worker that does whole runs has a turn among each run's GPUs, unless Ray has given it a GPU.
_turn: int | None = None
_given_by_ray = False


def take_turn(worker: int) -> None:
    """Leaves every later run in this process just one of the GPUs that it chooses."""
    global _turn
    _turn = worker


def take_rays_gpu() -> None:
    """Has every later run in this process ignore the numbers in `device`, since Ray shows an actor only its own GPU."""
    global _given_by_ray
    _given_by_ray = True


def numbered_gpus(name: str) -> list[int]:
    """Returns the GPUs that `device` names by number, whether or not this machine has them."""
    if (name := name.lower()) in ("cpu", *_ANY):
        return []
    if not re.fullmatch(rf"{_NUMBER}(, *{_NUMBER})*", name):
        raise InputError(f"device must be auto, cpu, cuda, a GPU's number or several, as in 2,3, and not {name!r}.")
    return list(dict.fromkeys(map(int, re.findall(r"\d+", name))))


def allows_gpu(use_gpu: bool | None, name: str) -> bool:
    return use_gpu is not False and name.lower() != "cpu"


def chosen_devices(use_gpu: bool | None, name: str) -> list[torch.device]:
    """Returns the chosen GPUs that this machine has, or else the CPU."""
    numbers = numbered_gpus(name)
    present = range(torch.cuda.device_count() if allows_gpu(use_gpu, name) and torch.cuda.is_available() else 0)
    gpus = [number for number in present[:1] if _given_by_ray] or [one for one in numbers or present if one in present]
    if gpus and _turn is not None:
        gpus = [gpus[_turn % len(gpus)]]
    return [torch.device("cuda", number) for number in gpus] or [torch.device("cpu")]


def choose_device(use_gpu: bool | None, name: str) -> torch.device:
    """Returns the first of the chosen devices. Asking for a GPU that is absent warns."""
    first = chosen_devices(use_gpu, name)[0]
    if allows_gpu(use_gpu, name) and not (_given_by_ray and first.type == "cuda"):
        asked = numbered_gpus(name) or ([0] if use_gpu or name.lower() == "cuda" else [])
        if absent := [number for number in asked if first.type == "cpu" or number >= torch.cuda.device_count()]:
            instead = "the CPU" if first.type == "cpu" else "the others"
            log.warning("use_gpu or device asks for GPU %d, which this machine lacks. Using %s.", absent[0], instead)
    return first


def precision_on(device: torch.device, asked: str) -> str:
    """Returns what `train.precision` comes to on a device."""
    if asked != "auto":
        return asked
    if device.type != "cuda":
        return "float32"
    with torch.cuda.device(device):
        return "bfloat16" if torch.cuda.is_bf16_supported(False) else "float32"
