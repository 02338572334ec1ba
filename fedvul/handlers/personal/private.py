"""Each client can train some layers for itself. They are neither sent nor overwritten."""

from fedvul.core.errors import InputError
from fedvul.handlers.method import Needs, register_method
from fedvul.handlers.personal import layers
from fedvul.handlers.personal.base import Personal
from fedvul.models.host import ModelHost


@register_method("private_layers")
class PrivateLayers(Personal):
    """Keeps the named tensors at each client (Arivazhagan et al., 2019). Joins by personalization.local_param."""

    is_companion = is_defence = True
    switches = {"personalization.local_param": bool, "personalization.share_non_trainable_para": False}
    needs = {Needs.LOCAL_STEPS}

    @property
    def label(self) -> str:
        return f"personalization.{'local_param' if self.settings.local_param else 'share_non_trainable_para'}"

    def private_names(self, host: ModelHost) -> set[str]:
        statistics = set() if self.settings.share_non_trainable_para else set(host.buffers)
        return layers.named(host, self.settings.local_param, "personalization.local_param") | statistics


@register_method("fedbn")
class FedBn(Personal):
    """Keeps every normalisation layer at each client, with its statistics (Li et al., 2021)."""

    is_defence = True
    needs = {Needs.LOCAL_STEPS}

    def private_names(self, host: ModelHost) -> set[str]:
        if not (found := layers.normalisation(host)):
            raise InputError(
                f"{self.label}: this model.type and peft.method train no normalisation layer. Choose a model that "
                "does, or name other tensors in personalization.local_param."
            )
        return found & layers.in_stage(host)
