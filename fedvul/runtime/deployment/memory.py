"""A server keeps in memory only its model, the round's sum and one update. What is idle lies in its folder."""

from pathlib import Path

from fedvul.core.events import on
from fedvul.core.paging import LARGE, release_pages, set_aside
from fedvul.core.tensors import size_in_bytes
from fedvul.handlers.protocol.events import RoundFinished, RoundStarted
from fedvul.handlers.protocol.server_side import ServerRounds
from fedvul.runtime import machine
from fedvul.runtime.federation import Federation


def set_network_aside(federation: Federation, folder: Path) -> None:
    """The server never runs its network, and needs the first weights for one round."""
    set_aside(federation.host.own.values(), folder)
    set_aside((tensor for stage in federation.stages for tensor in stage.initial.values()), folder)
    machine.return_freed_memory()


class IdleMemory:
    def __init__(self, rounds: ServerRounds, folder: Path) -> None:
        self._rounds, self._folder = rounds, folder

    @on(RoundFinished)
    @on(RoundStarted)
    def set_best_aside(self, event: RoundFinished | RoundStarted) -> None:
        """Makes room for the checkpoint and the export, and again once the checkpoint has read the best model."""
        if size_in_bytes(model := event.server.model) >= LARGE:
            earlier = (tensor for name, tensor in self._rounds.best.model.items() if tensor is not model.get(name))
            set_aside(earlier, self._folder)
            release_pages()
            machine.return_freed_memory()
