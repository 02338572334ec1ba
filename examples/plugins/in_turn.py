# in_turn.py: federate.method in_turn federate.sample_client_num 2
"""A method chooses each round's clients by answering `SelectClients`."""

import fedvul
from fedvul import events


@fedvul.register_method("in_turn")
class InTurn(fedvul.Method):
    """Takes the clients in turn."""

    @fedvul.on(events.SelectClients)
    def select(self, event: events.SelectClients) -> list[int]:
        clients, first = event.server.clients, (event.server.round - 1) * event.count
        return [clients[(first + offset) % len(clients)] for offset in range(event.count)]
