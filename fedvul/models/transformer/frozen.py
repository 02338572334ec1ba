"""Under `peft.layers`, the lower layers give a sequence the same activations in every round, so they are kept."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from fedvul.core import tensors
from fedvul.core.cached_bytes import CachedBytes
from fedvul.models import kernels
from fedvul.models.batch import Batch, to_device
from fedvul.models.transformer.families import Family


class FrozenLayers:
    """These are the embeddings and the layers below `depth`. They always run without dropout."""

    def __init__(self, family: Family, depth: int) -> None:
        self.family, self.depth = family, depth
        self._cache: CachedBytes | None = None

    def weights(self) -> dict[str, Tensor]:
        """Returns all that the activations can depend on, which is the body less its top layers and any pooler."""
        top = (f"{self.family.layers_path}.{depth}." for depth in range(self.depth, len(self.family.layers)))
        above = (*top, "pooler.")
        named = self.family.body.state_dict(keep_vars=True).items()
        return {name: tensor for name, tensor in named if torch.is_tensor(tensor) and not name.startswith(above)}

    def keep(self) -> None:
        """Keeps the activations in the cache from now on."""
        config = self.family.config.to_dict()
        shape = {key: config[key] for key in sorted(config.keys() - {"_name_or_path", "id2label", "label2id"})}
        self._cache = CachedBytes("activations", (tensors.sha256([self.weights()]), shape))

    @torch.no_grad()
    def states(self, batch: Batch, offset: int, compute: Callable[[Batch], Tensor]) -> Tensor:
        """Returns the packed activations. `compute` gives those of a batch whose positions start at `offset`."""
        kind = batch.device.type
        dtype = torch.bfloat16 if torch.is_autocast_enabled(kind) else torch.float32
        # The count of FLOPs must not depend on what is kept, and its own way of rounding must not be kept.
        if self._cache is None or is_in_torch_dispatch_mode():
            return self._without_dropout(compute, [batch])[0].to(dtype).float()
        compiled = kind == "cpu" and kernels.library() is not None
        rounding = (dtype, kind, compiled, torch.get_num_threads(), torch.backends.cpu.get_cpu_capability())
        keys = [(ids.tolist(), offset, rounding) for ids in batch.sequences]
        found = [self._cache.get(key) for key in keys]
        if missing := [index for index, content in enumerate(found) if content is None]:
            made = self._made(batch, missing, compute).to(dtype).cpu().view(torch.uint8)
            for index, rows in zip(missing, made.split(batch.lengths[missing].tolist()), strict=True):
                found[index] = content = rows.flatten().numpy().data
                self._cache.put(keys[index], content)
        packed = np.concatenate([np.frombuffer(content, np.uint8) for content in found if content is not None])
        return to_device(packed, batch.device).view(dtype).view(batch.lengths.sum(), -1).float()

    def _made(self, batch: Batch, indices: list[int], compute: Callable[[Batch], Tensor]) -> Tensor:
        """On a CPU each sequence goes alone, so its last bits, and so the model, never depend on what was kept."""
        groups = [[index] for index in indices] if batch.device.type == "cpu" else [indices]
        parts = [Batch([[batch.sequences[at]] for at in group], np.zeros(len(group)), batch.device) for group in groups]
        return torch.cat(self._without_dropout(compute, parts))

    def _without_dropout(self, compute: Callable[[Batch], Tensor], batches: list[Batch]) -> list[Tensor]:
        """Each module gets its own mode back, since DP-SGD sets some apart from the rest."""
        training = [module for module in self.family.model.modules() if module.training]
        try:
            for module in training:
                module.training = False
            return list(map(compute, batches))
        finally:
            for module in training:
                module.training = True
