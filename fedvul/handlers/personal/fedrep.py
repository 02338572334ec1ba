from dataclasses import dataclass, replace

from fedvul.core.events import on
from fedvul.core.fields import scratch
from fedvul.handlers.method import Needs, register_method
from fedvul.handlers.personal import layers
from fedvul.handlers.personal.base import Frozen, OwnTraining, train_own_model, with_rate
from fedvul.handlers.protocol.events import TaskReceived
from fedvul.models.host import ModelHost
from fedvul.trainer.context import TrainContext
from fedvul.trainer.hooks import hook


@register_method("fedrep")
@dataclass
class FedRep(OwnTraining):
    """Each client trains a private head on the shared body, and then the body under it (Collins et al., 2021)."""

    head: set[str] = scratch(set)

    denies = {Needs.PLAIN_GRADIENTS}

    def private_names(self, host: ModelHost) -> set[str]:
        patterns = self.settings.local_param
        return layers.named(host, patterns, "personalization.local_param") if patterns else layers.last_layer(host)

    @on(TaskReceived)
    def train_head(self, event: TaskReceived) -> None:
        client, own = event.client, self.settings
        private, trainable = self.private_names(client.host), client.host.trainable.keys()
        self.head = private & trainable
        if self.head:  # a stage can leave the head alone
            settings = with_rate(client.settings, own.lr_linear)
            settings = replace(settings, local_update_steps=own.epoch_linear, batch_or_epoch="epoch")
            body = trainable - self.head
            trained = train_own_model(client, event.model, settings, "personalization.lr_linear", frozen=body)
            event.model.update({name: trained[name] for name in private})

    @hook("on_fit_start", before="plan_batches")
    def plan_body(self, ctx: TrainContext) -> None:
        ctx.settings = with_rate(ctx.settings, self.settings.lr_feature)
        if (epochs := self.settings.epoch_feature) is not None:
            ctx.settings = replace(ctx.settings, local_update_steps=epochs, batch_or_epoch="epoch")

    @hook("on_batch_end", before="clip")
    def hold_head(self, ctx: TrainContext) -> None:
        Frozen(self.head).hold(ctx)
