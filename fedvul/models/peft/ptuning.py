"""P-tuning trains virtual tokens. peft supplies the networks that produce them, and the classifier places them."""

from dataclasses import dataclass

import torch
from torch import nn

from fedvul.core.errors import InputError
from fedvul.core.fields import option
from fedvul.models.peft.base import Scheme, register_peft
from fedvul.models.transformer.classifier import Classifier


class VirtualTokens(nn.Module):
    def __init__(self, encoder: nn.Module, count: int, layers: int = 0) -> None:
        super().__init__()
        self.encoder, self.count, self.layers = encoder, count, layers

    def forward(self) -> torch.Tensor:
        device = next(self.encoder.parameters()).device
        tokens = self.encoder(torch.arange(self.count, device=device)[None])[0]
        return tokens.view(self.count, self.layers, 2, -1).permute(1, 2, 0, 3) if self.layers else tokens


@dataclass
class PTuning(Scheme):
    virtual_tokens: int = option(20, "How many; they count toward model.max_length.", at_least=1)
    hidden: int = option(0, "The width of the network that produces them; 0 is the model's.", at_least=0)

    defaults = {"train.optimizer.lr": 3e-4}

    @property
    def extra_positions(self) -> int:
        return self.virtual_tokens

    def apply(self, network: Classifier) -> None:
        network.requires_grad_(False)
        network.train_new_modules()
        self.attach(network)

    def attach(self, network: Classifier) -> None:
        raise NotImplementedError


@register_peft("ptuning_v1")
class PromptTuning(PTuning):
    """Virtual tokens from a small network, in front of the input (Liu et al., 2021)."""

    def attach(self, network: Classifier) -> None:
        from peft import PromptEncoder, PromptEncoderConfig

        if network.frozen:
            raise InputError(
                f"peft.method {self.name} trains tokens below every layer, and peft.layers is set. Use ptuning_v2."
            )
        width = network.known_family(f"peft.method {self.name}").model.get_input_embeddings().embedding_dim
        config = PromptEncoderConfig(
            num_virtual_tokens=self.virtual_tokens,
            token_dim=width,
            encoder_hidden_size=self.hidden or width,
            num_transformer_submodules=1,
        )
        network.prompt = VirtualTokens(PromptEncoder(config), self.virtual_tokens)


@register_peft("ptuning_v2")
class PrefixTuning(PTuning):
    """Virtual keys and values from a small network, in each adapted layer's attention (Liu et al., 2022)."""

    def attach(self, network: Classifier) -> None:
        from peft import PrefixEncoder, PrefixTuningConfig

        if network.frozen and not network.fast:
            raise InputError(f"peft.method {self.name} takes peft.layers only with model.fast_path true.")
        family = network.known_family(f"peft.method {self.name}")
        config = PrefixTuningConfig(
            num_virtual_tokens=self.virtual_tokens,
            token_dim=family.key_width,
            num_layers=len(network.adapted_layers),
            encoder_hidden_size=self.hidden or family.key_width,
            prefix_projection=True,
        )
        network.prefixes = VirtualTokens(PrefixEncoder(config), self.virtual_tokens, len(network.adapted_layers))
