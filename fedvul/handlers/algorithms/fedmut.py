from dataclasses import dataclass

import numpy as np

from fedvul.core import tensors
from fedvul.core.events import on
from fedvul.core.fields import option, scratch, server_state
from fedvul.core.tensors import RunningMean, Tensors
from fedvul.handlers.method import Method, Needs, register_method
from fedvul.handlers.protocol.events import Aggregate, Dispatch, ModelStepped, UpdateReceived, Weigh
from fedvul.workers.server import Server


@register_method("fedmut")
@dataclass
class FedMut(Method):
    """Sends each client the global model pushed along or against its last step, tensor by tensor (Hu et al., 2024)."""

    radius: float = option(2.0, "The size of a mutation, in global steps.", at_least=0)
    acceleration: float = option(0.3, "How much shorter backward mutations are at first.", at_least=0, at_most=1)
    acceleration_rounds: int = option(50, "The rounds over which that fades to nothing.", at_least=0)
    last_step: Tensors = server_state(dict)
    signs: dict[str, np.ndarray] = scratch(dict)
    mutations: RunningMean = scratch(RunningMean)

    needs = {Needs.SYNCHRONOUS_ROUNDS, Needs.LOCAL_STEPS, Needs.STABLE_COORDINATES}
    content_with_mean = True

    @on(Dispatch)
    def send_mutant(self, event: Dispatch) -> Tensors:
        model = event.server.model
        if not self.last_step:
            return model
        if event.slot == 0:
            self.signs = self.draw_signs(event.server, event.tasks)
        return {
            name: tensor.add(self.last_step[name], alpha=self.radius * self.signs[name][event.slot])
            for name, tensor in model.items()
        }

    def draw_signs(self, server: Server, tasks: int) -> dict[str, np.ndarray]:
        """Sends half the tasks forward and half back, for each tensor. An odd one out gets the model itself."""
        stepped_in = server.round - 2  # the paper counts from 0, and mutates at the end of the round before
        fading = max(0.0, 1 - stepped_in / self.acceleration_rounds) if self.acceleration_rounds else 0.0
        balanced = np.repeat([1.0, -1.0 + self.acceleration * fading], tasks // 2)
        rng = server.stream("fedmut")
        order = rng.permutation(tasks)  # so that the odd one out is not always the same client
        return {name: np.pad(rng.permutation(balanced), (0, tasks % 2))[order] for name in sorted(server.model)}

    @on(Weigh)
    def weigh_equally(self, event: Weigh) -> float:
        return 1.0  # or the mutations would not cancel

    @on(UpdateReceived)
    def count_mutation(self, event: UpdateReceived) -> None:
        self.mutations.include(tensors.subtract(event.update.task.base, event.server.model))

    @on(Aggregate)
    def average_trained_mutants(self, event: Aggregate) -> Tensors:
        return tensors.add(event.mean_delta(), self.mutations.result())

    @on(ModelStepped)
    def remember_step(self, event: ModelStepped) -> None:
        self.last_step, self.mutations = tensors.subtract(event.server.model, event.previous), RunningMean()
