"""FedAvg is the default, and every other method replaces only some of its answers."""

from fedvul.core import tensors
from fedvul.core.events import on
from fedvul.core.tensors import Tensors
from fedvul.handlers.method import Method, register_method
from fedvul.handlers.protocol import events


@register_method("fedavg")
class FedAvg(Method):
    """The mean of the clients' models, weighted by their data (McMahan et al., 2017)."""


def drawn_uniformly(event: events.SelectClients) -> list[int]:
    """Draws positions, since making an array of all the idle clients would take longer than drawing a few."""
    return sorted(event.idle[place] for place in event.rng.choice(len(event.idle), event.count, replace=False))


class DefaultAnswers:
    """These handlers give FedAvg's answer to each of the server's questions."""

    @on(events.SelectClients)
    def sample_uniformly(self, event: events.SelectClients) -> list[int]:
        return drawn_uniformly(event)

    @on(events.Dispatch)
    def send_global_model(self, event: events.Dispatch) -> Tensors:
        return event.server.model

    @on(events.Weigh)
    def weigh_by_data(self, event: events.Weigh) -> float:
        return 1.0 if event.server.settings.ignore_weight else event.samples

    @on(events.Aggregate)
    def average(self, event: events.Aggregate) -> Tensors:
        return event.mean_delta()

    @on(events.StepGlobal)
    def apply_delta(self, event: events.StepGlobal) -> Tensors:
        return tensors.add(event.server.model, event.delta)

    @on(events.Evaluate)
    def validate_everywhere(self, event: events.Evaluate) -> list[int]:
        return event.server.clients if event.due else []

    @on(events.ModelToValidate)
    def validate_global_model(self, event: events.ModelToValidate) -> Tensors:
        return event.model

    @on(events.ShouldStop)
    def stop_when_stale(self, event: events.ShouldStop) -> bool:
        return event.out_of_patience
