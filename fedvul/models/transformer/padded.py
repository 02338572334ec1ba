"""The stock forward pass runs transformers' own code on padded rows, and pools by mask and position."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fedvul.models.batch import Batch
from fedvul.models.transformer.families import Family


class PrefixSlots:
    """Each layer gets its prefix through blank leading positions, whose keys and values are overwritten.

    Unlike peft's route through the generation cache, this reaches encoders, survives gradient checkpointing and depends
    on nothing inside transformers.
    """

    def __init__(self, family: Family) -> None:
        self.prefixes: Tensor | None = None
        for depth, layer in enumerate(family.layers):
            for kind, (module, column) in enumerate(family.key_value_outputs(layer)):
                module.register_forward_hook(partial(self._overwrite, depth, kind, column))

    def _overwrite(self, depth: int, kind: int, column: int, module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        if self.prefixes is None:
            return output
        count, width = self.prefixes.shape[2:]
        output = output.clone(memory_format=torch.contiguous_format)
        output.flatten(2)[:, :count, column : column + width] = self.prefixes[depth, kind]
        return output


def pooled_states(family: Family, batch: Batch, virtual: Tensor | None) -> Tensor:
    """Returns one state for each sequence, with `virtual` embeddings in front of its tokens."""
    ids, mask = batch.padded(family.config.pad_token_id)
    words, attended = family.model.get_input_embeddings()(ids), mask
    if virtual is not None:
        words = torch.cat([virtual.to(words.dtype).expand(len(ids), -1, -1), words], dim=1)
        attended = nn.functional.pad(mask, (len(virtual), 0), value=True)
    states = family.body(inputs_embeds=words, attention_mask=attended.long())[0][:, -ids.shape[1] :]
    if family.pooling == "mean":
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    return states[:, 0] if family.pooling == "first" else last_states(states, mask)


def last_states(states: Tensor, mask: Tensor) -> Tensor:
    return states[torch.arange(len(states), device=states.device), mask.sum(1) - 1]
