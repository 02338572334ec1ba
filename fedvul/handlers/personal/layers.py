"""These functions find tensors by a part of their name, or by the kind of layer that holds them."""

from collections.abc import Iterable

from torch import nn

from fedvul.core.errors import InputError
from fedvul.models.host import ModelHost
from fedvul.models.lines.settings import HEAD_TENSOR

#: FederatedScope's files select normalisation layers by these words, whatever a model calls them.
_NORM_WORDS = ("bn", "norms")


def named(host: ModelHost, patterns: Iterable[str], key: str) -> set[str]:
    """Returns this stage's tensors with a pattern in their name. A typo is refused, or a layer could be shared."""
    found: set[str] = set()
    for pattern in patterns:
        matches = {name for name in host.own if pattern and pattern in name}
        if not (matches := matches | (normalisation(host) if pattern in _NORM_WORDS else set())):
            names = list(host.own)
            shown = names if len(names) <= 8 else [*names[:4], "...", *names[-4:]]
            raise InputError(f"{key}: no trained tensor has {pattern!r} in its name. They are {', '.join(shown)}.")
        found |= matches
    return found & in_stage(host)


def normalisation(host: ModelHost) -> set[str]:
    """Returns the tensors of the normalisation layers. They have no common base class, but all are called ...Norm."""
    modules = host.network.named_modules()
    layers = {name for name, module in modules if any("Norm" in kind.__name__ for kind in type(module).__mro__)}
    return {name for name in host.own if name.rpartition(".")[0] in layers}


def last_layer(host: ModelHost) -> set[str]:
    """Returns the last linear layer that this stage trains, or the last tensor in a model that has none."""
    linear = {name for name, module in host.network.named_modules() if isinstance(module, nn.Linear)}
    # A line head stands beside the model, and has no part in a function's score.
    layer_of = {name: name.rpartition(".")[0] for name in host.trainable if name != HEAD_TENSOR}
    last = next((layer for layer in reversed(layer_of.values()) if layer in linear), None)
    return {name for name, layer in layer_of.items() if layer == last} or {next(reversed(layer_of))}


def in_stage(host: ModelHost) -> set[str]:
    return {*host.trainable, *host.buffers}
