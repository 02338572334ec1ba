from dataclasses import dataclass, replace

from fedvul.core.errors import InputError
from fedvul.core.events import on
from fedvul.core.fields import section
from fedvul.handlers.method import register_method
from fedvul.handlers.personal import layers
from fedvul.handlers.personal.base import FinetuneOptimizerSettings, FinetuneSettings, Personal, train_own_model
from fedvul.handlers.protocol.events import Validating
from fedvul.models.host import ModelHost
from fedvul.trainer.settings import OptimizerSettings


@register_method("finetuning")
@dataclass
class FineTuning(Personal):
    """Each client tunes a copy of its model on its training data before validating. Joins by finetune.before_eval."""

    finetune: FinetuneSettings = section("finetune")
    changes: FinetuneOptimizerSettings = section("finetune.optimizer")
    optimizer: OptimizerSettings = section("train.optimizer")

    is_companion = True
    switches = {"finetune.before_eval": True}

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self.changes).items() if value is not None}
        self.optimizer = replace(self.optimizer, **given)
        if self.changes.momentum and self.optimizer.type != "SGD":
            raise InputError("finetune.optimizer.momentum needs finetune.optimizer.type SGD.")

    def private_names(self, host: ModelHost) -> set[str]:
        """Keeps nothing private, but refuses a bad freeze_param here, before any work is done."""
        if self._frozen(host) == host.trainable.keys():
            raise InputError("finetune.freeze_param matches every trained tensor, so nothing is left to tune.")
        return set()

    @on(Validating)
    def tune(self, event: Validating) -> None:
        client, finetune = event.client, self.finetune
        settings = replace(
            client.settings,
            local_update_steps=finetune.local_update_steps,
            batch_or_epoch=finetune.batch_or_epoch,
            optimizer=self.optimizer,
        )
        frozen = self._frozen(client.host)
        event.model.update(train_own_model(client, event.model, settings, "finetune.optimizer.lr", frozen=frozen))

    def _frozen(self, host: ModelHost) -> set[str]:
        return layers.named(host, self.finetune.freeze_param, "finetune.freeze_param") & host.trainable.keys()
