"""Every training scheme subclasses `Scheme`. The two that add nothing to the model are here too."""

from dataclasses import dataclass
from typing import Any

from fedvul.core.errors import InputError
from fedvul.core.fields import option
from fedvul.core.plugins import Plugin, Registry


@dataclass(frozen=True)
class PeftSettings:
    method: str = option("none", "The training scheme; `fedvul list peft` names them.")
    layers: int = option(
        0, "Adapt only so many top layers, and keep the activations below them in the cache; 0 is all.", at_least=0
    )


class Scheme(Plugin):
    """A scheme is the plug-in that `peft.method` names. It decides which tensors are trained and exchanged."""

    #: These are the `peft.*` keys. They are set after the scheme is built, since it may have its own `__init__`.
    peft: PeftSettings = PeftSettings()

    @property
    def extra_positions(self) -> int:
        """Returns how many positions virtual tokens take from the model's length."""
        return 0

    def apply(self, network: Any) -> None:
        """Leaves `requires_grad` set on just the tensors of a `Classifier` that are to be trained and exchanged."""
        raise NotImplementedError

    def companions(self) -> tuple[str, ...]:
        """Names the methods that join federate.method whenever this scheme's tensors are aggregated."""
        return ()

    def check_client(self, own: "Scheme") -> None:
        """Refuses a client's own variant of this scheme if the two cannot be aggregated."""


SCHEMES = Registry[Scheme]("PEFT scheme", "fedvul.models.peft")
register_peft = SCHEMES.register


@register_peft("none")
class FullTuning(Scheme):
    """Every tensor is trained, or under peft.layers those of the top layers and the head."""

    def apply(self, network: Any) -> None:
        network.requires_grad_(not self.peft.layers)
        if self.peft.layers:
            network.adapted_layers.requires_grad_(True)
            network.train_new_modules()


@register_peft("head")
class HeadOnly(Scheme):
    """A frozen encoder: only the last linear layer is trained."""

    defaults = {"train.optimizer.lr": 1e-3}

    def apply(self, network: Any) -> None:
        if self.peft.layers:
            raise InputError(f"peft.method {self.name} adapts no layer, so it cannot take peft.layers. Unset one.")
        network.requires_grad_(False)
        network.last_linear.requires_grad_(True)
