"""A server's models lie in mapped files in its folder, so that it holds no more than two in memory at a time."""

from pathlib import Path

from fedvul.core.events import on
from fedvul.core.paging import LARGE, release_pages, set_aside
from fedvul.core.tensors import size_in_bytes
from fedvul.handlers.protocol.events import RoundFinished, RoundStarted
from fedvul.handlers.protocol.server_side import ServerRounds
from fedvul.runtime import machine
from fedvul.runtime.deployment.grpc.frames import LARGEST_CHUNK
from fedvul.runtime.federation import Federation
from fedvul.workers.server import Server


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
    def make_room(self, event: RoundFinished | RoundStarted) -> None:
        """Makes room for the checkpoint, and again once the checkpoint has read the models."""
        self.set_models_aside(event.server)

    def set_models_aside(self, server: Server) -> None:
        if size_in_bytes(server.model) >= LARGE:
            for model in (server.model, self._rounds.best.model):  # a file each, since one outlives the other
                set_aside(model.values(), self._folder)
            release_pages()
            machine.keep_freed_memory(largest_block=2 * LARGEST_CHUNK)  # a frame's, but not that of the round's sum
            machine.return_freed_memory()
