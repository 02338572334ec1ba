from fedvul.core import tensors
from fedvul.core.events import on
from fedvul.core.tensors import Tensors
from fedvul.handlers.method import Method, register_method
from fedvul.handlers.protocol.events import (
    Aggregate,
    Dispatch,
    Evaluate,
    ModelToValidate,
    SelectClients,
    ShouldStop,
    StepGlobal,
    Weigh,
)


@register_method("fedavg")
class FedAvg(Method):
    """The mean of the clients' models, weighted by their data (McMahan et al., 2017)."""


class DefaultAnswers:
    """FedAvg's answer to each of the server's questions. Every other method replaces only some of them."""

    @on(SelectClients)
    def sample_uniformly(self, event: SelectClients) -> list[int]:
        return sorted(event.rng.choice(event.idle, event.count, replace=False).tolist())

    @on(Dispatch)
    def send_global_model(self, event: Dispatch) -> Tensors:
        return event.server.model

    @on(Weigh)
    def weigh_by_data(self, event: Weigh) -> float:
        return 1.0 if event.server.settings.ignore_weight else event.samples

    @on(Aggregate)
    def average(self, event: Aggregate) -> Tensors:
        return event.mean_delta()

    @on(StepGlobal)
    def apply_delta(self, event: StepGlobal) -> Tensors:
        return tensors.add(event.server.model, event.delta)

    @on(Evaluate)
    def validate_everywhere(self, event: Evaluate) -> list[int]:
        return event.server.clients if event.due else []

    @on(ModelToValidate)
    def validate_global_model(self, event: ModelToValidate) -> Tensors:
        return event.model

    @on(ShouldStop)
    def stop_when_stale(self, event: ShouldStop) -> bool:
        return event.out_of_patience
