# step_size.py: federate.method step_size
"""A method can send messages of its own. A payload is a dataclass with a wire name.

One sender's messages arrive in order, so this one reaches the server before the update that follows it. Simulated
clients share one network, so send copies of its tensors: another client may train before the message is read.
"""

from dataclasses import dataclass

import fedvul
from fedvul import events


@fedvul.wire_type("step_size")
@dataclass(frozen=True)
class StepSize:
    norm: float


@fedvul.register_method("step_size")
@dataclass
class ReportStepSize(fedvul.Method):
    """Logs how far each client moved."""

    norms: dict[int, float] = fedvul.scratch(dict)

    @fedvul.on(events.UpdateReady)
    def measure(self, event: events.UpdateReady) -> None:
        square = sum(float(delta.square().sum()) for delta in event.parts["delta"].values())
        event.client.send(fedvul.SERVER, StepSize(square**0.5))

    @fedvul.on(StepSize)
    def note(self, event: fedvul.Received) -> None:
        self.norms[event.sender] = event.payload.norm

    @fedvul.on(events.ModelStepped)
    def log(self, event: events.ModelStepped) -> None:
        event.record["step_sizes"], self.norms = self.norms, {}
