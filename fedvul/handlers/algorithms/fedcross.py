from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Literal

import numpy as np

from fedvul.core import tensors
from fedvul.core.errors import RunError
from fedvul.core.events import on
from fedvul.core.fields import option, scratch, server_state
from fedvul.core.tensors import Tensors
from fedvul.handlers.method import Method, Needs, register_method
from fedvul.handlers.protocol.events import Aggregate, Dispatch


@register_method("fedcross")
@dataclass
class FedCross(Method):
    """Trains a pool of models, and after each round mixes each with a partner (Hu et al., 2024)."""

    alpha: float = option(0.9, "The share of itself that a model keeps.", at_least=0.5, at_most=1)
    partner: Literal["in_order", "lowest", "highest"] = option(
        "in_order", "Each in turn, or the one of lowest or highest cosine similarity."
    )
    warmup_rounds: int = option(0, "Rounds at the start in which the whole pool is reset to its mean.", at_least=0)
    pool: list[Tensors] = server_state(list)
    member_of_slot: list[int] = scratch(list)

    needs = {Needs.SYNCHRONOUS_ROUNDS, Needs.INDIVIDUAL_UPDATES, Needs.LOCAL_STEPS, Needs.PLAIN_STEP}

    @on(Dispatch)
    def send_pool_member(self, event: Dispatch) -> Tensors:
        server = event.server
        # Sized for the whole roster, so that there is a member for a client that joins late.
        self.pool = self.pool or [server.model] * max(event.tasks, server.settings.clients_a_round(len(server.roster)))
        if event.tasks > len(self.pool):
            raise RunError(f"fedcross has a pool of {len(self.pool)} models, too few for {event.tasks} clients.")
        if event.slot == 0:  # shuffled, or a client would meet the same member in every round
            self.member_of_slot = server.stream("fedcross").permutation(len(self.pool)).tolist()
        return self.pool[self.member_of_slot[event.slot]]

    @on(Aggregate)
    def cross_pool(self, event: Aggregate) -> Tensors:
        trained = list(self.pool)  # a member whose client failed stays as it was
        for update in event.updates:
            trained[self.member_of_slot[update.task.slot]] = update.trained_model()
        mean = tensors.mean((model, 1.0) for model in trained)
        if event.server.round <= self.warmup_rounds or len(trained) == 1:
            self.pool = [mean] * len(trained)
        else:
            partners = self.partners(trained, event.server.round - 1)
            self.pool = [
                {name: trained[other][name].lerp(own, self.alpha) for name, own in model.items()}
                for model, other in zip(trained, partners, strict=True)
            ]
        return tensors.subtract(mean, event.server.model)  # the mean is evaluated, but never sent out to train

    def partners(self, models: list[Tensors], turn: int) -> list[int]:
        size = len(models)
        if self.partner == "in_order":
            return [(own + 1 + turn % (size - 1)) % size for own in range(size)]
        products = np.empty((size, size))
        for one, other in combinations_with_replacement(range(size), 2):
            products[one, other] = products[other, one] = tensors.dot(models[one], models[other])
        norms = np.sqrt(products.diagonal()).clip(min=1e-30)
        appeal = products / np.outer(norms, norms) * (1 if self.partner == "highest" else -1)
        np.fill_diagonal(appeal, -np.inf)
        return appeal.argmax(axis=1).tolist()
