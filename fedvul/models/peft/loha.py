from dataclasses import dataclass

from fedvul.core.fields import option
from fedvul.models.peft.adapters import TARGETS_HELP, inject, untranspose
from fedvul.models.peft.base import Scheme, register_peft
from fedvul.models.transformer.classifier import Classifier


@register_peft("loha")
@dataclass
class Loha(Scheme):
    """Updates that are the element-wise product of two low-rank matrices (Hyeon-Woo et al., 2022)."""

    r: int = option(8, "The rank of each of the two matrices.", at_least=1)
    alpha: float = option(8.0, "The update is scaled by alpha / r.", above=0)
    targets: tuple[str, ...] = option((), TARGETS_HELP)

    defaults = {"train.optimizer.lr": 1e-3}

    def apply(self, network: Classifier) -> None:
        from peft import LoHaConfig

        targets = self.targets
        if not targets:
            usual = network.known_family(self.name).targets
            targets = usual.key_value + usual.outputs
        untranspose(network)
        inject(network, LoHaConfig(r=self.r, alpha=self.alpha, target_modules=list(targets)), "loha.targets")

    def companions(self) -> tuple[str, ...]:
        return ("factor_error",)
