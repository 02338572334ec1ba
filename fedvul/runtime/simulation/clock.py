"""A simulation's virtual clock says how long each client would take to compute and to transfer."""

from collections.abc import Mapping

from fedvul.config.sections import ClockSettings
from fedvul.core.codec import payload_bytes
from fedvul.core.events import on
from fedvul.core.messages import Message
from fedvul.core.streams import stream
from fedvul.handlers.protocol.events import ModelStepped
from fedvul.handlers.protocol.messages import Join, Update, Validation


class Clock:
    """Joining and validating are free, so that measuring a run more often does not make it look slower."""

    def __init__(self, settings: Mapping[int, ClockSettings], seed: int) -> None:
        self._settings = settings
        count = round(next(iter(settings.values())).slow_clients_rate * len(settings))
        self.slow = set(stream(seed, "slow clients").choice(sorted(settings), count, replace=False).tolist())
        self._busy_until = dict.fromkeys(settings, 0.0)

    def arrival(self, cause: Message, replies: list[Message]) -> float:
        """Returns the time at which the replies reach the server. A client does one thing at a time."""
        client, own = cause.receiver, self._settings[cause.receiver]
        if not replies or any(isinstance(reply.payload, Join | Validation) for reply in replies):
            return cause.time
        examples = sum(reply.payload.samples for reply in replies if isinstance(reply.payload, Update))
        seconds = 3 * examples * own.seconds_per_example + payload_bytes([cause, replies]) / own.bandwidth
        start = max(cause.time, self._busy_until[client])
        self._busy_until[client] = start + seconds * (own.slowdown if client in self.slow else 1)
        return self._busy_until[client]

    @on(ModelStepped)
    def note_time(self, event: ModelStepped) -> None:
        event.record["simulated_seconds"] = event.server.time
