"""Nested values to and from one safetensors blob, with the structure as JSON in its header. Never pickle."""

import json
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np
import safetensors.torch
import torch

from fedvul.core.errors import InputError
from fedvul.core.tensors import Tensors

C = TypeVar("C", bound=type)

_TYPES: dict[str, type] = {}
_NAMES: dict[type, str] = {}


def wire_type(name: str) -> Callable[[C], C]:
    """Lets a dataclass travel in messages and rest in checkpoints under a name that outlives refactoring."""

    def add(cls: C) -> C:
        if name in _TYPES:
            raise InputError(f"The wire name {name!r} already belongs to {_TYPES[name].__name__}. Choose another.")
        _TYPES[name], _NAMES[cls] = cls, name
        return cls

    return add


def encode(value: Any) -> bytes:
    arrays: dict[int, tuple[str, Any]] = {}
    tree = _flatten(value, arrays)
    tensors: Tensors = {}
    storages = set()
    for name, array in arrays.values():
        tensor = torch.tensor(array) if isinstance(array, np.ndarray) else array.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        tensors[name] = tensor.clone() if storage in storages else tensor  # safetensors refuses shared memory
        storages.add(storage)
    return safetensors.torch.save(tensors, {"tree": json.dumps(tree)})


def decode(blob: bytes) -> Any:
    header = json.loads(blob[8 : 8 + int.from_bytes(blob[:8], "little")])
    return _rebuild(json.loads(header["__metadata__"]["tree"]), safetensors.torch.load(blob))


def payload_bytes(value: Any) -> int:
    """The bytes of every tensor and array inside `value`: what sending it costs, headers aside."""
    return sum(array.nbytes for array in _arrays(value))


def _arrays(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor | np.ndarray):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _arrays(item)
    elif isinstance(value, dict):
        yield from _arrays(list(value.values()))
    elif is_dataclass(value):
        yield from _arrays(vars(value))


def _flatten(value: Any, arrays: dict[int, tuple[str, Any]]) -> Any:
    """Scalars and lists stand for themselves; anything else becomes a one-entry object, {kind: content}."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, torch.Tensor | np.ndarray):
        name, _ = arrays.setdefault(id(value), (str(len(arrays)), value))
        return {"array" if isinstance(value, np.ndarray) else "tensor": name}
    if isinstance(value, list):
        return [_flatten(item, arrays) for item in value]
    if isinstance(value, tuple):
        return {"tuple": [_flatten(item, arrays) for item in value]}
    if isinstance(value, dict):
        return {"dict": [[_flatten(key, arrays), _flatten(item, arrays)] for key, item in value.items()]}
    if type(value) in _NAMES:
        content = {item.name: _flatten(getattr(value, item.name), arrays) for item in fields(value)}
        return {"record": [_NAMES[type(value)], content]}
    raise InputError(
        f"A {type(value).__name__} cannot be sent or saved. Use tensors, arrays, numbers, text, lists, tuples, "
        "dicts, or a dataclass marked with @wire_type."
    )


def _rebuild(tree: Any, tensors: Tensors) -> Any:
    match tree:
        case list():
            return [_rebuild(item, tensors) for item in tree]
        case {"tensor": name}:
            return tensors[name]
        case {"array": name}:
            return tensors[name].numpy()
        case {"tuple": items}:
            return tuple(_rebuild(item, tensors) for item in items)
        case {"dict": pairs}:
            return {_rebuild(key, tensors): _rebuild(item, tensors) for key, item in pairs}
        case {"record": [name, content]}:
            return _TYPES[name](**{key: _rebuild(item, tensors) for key, item in content.items()})
    return tree
