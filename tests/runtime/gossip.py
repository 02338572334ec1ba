"""A plug-in with messages of its own: from the server to a client, on to the next client, and back."""

from dataclasses import dataclass, replace

import fedvul
from fedvul import events


@fedvul.wire_type("rumour")
@dataclass(frozen=True)
class Rumour:
    path: tuple[int, ...]


@fedvul.register_method("gossip")
@dataclass
class Gossip(fedvul.Method):
    heard: list = fedvul.server_state(list)

    @fedvul.on(events.RoundStarted)
    def start(self, event):
        event.server.send(1, Rumour(()))

    @fedvul.on(Rumour)
    def pass_on(self, event):
        here = event.worker.address
        rumour = replace(event.payload, path=(*event.payload.path, here))
        if here == fedvul.SERVER:
            self.heard.append([event.round, event.sender, *rumour.path])
        else:
            event.worker.send({1: 2, 2: fedvul.SERVER}[here], rumour)

    @fedvul.on(events.RoundFinished)
    def note(self, event):
        event.record["heard"] = list(self.heard)
