"""The server sums one round's updates, and then steps the global model."""

from collections import Counter
from typing import Any

from fedvul.core.errors import RunError
from fedvul.core.paging import release_pages
from fedvul.core.progress import log
from fedvul.core.tensors import RunningMean, Tensors, non_finite, zeros_like
from fedvul.handlers.method import Needs
from fedvul.handlers.protocol import events
from fedvul.handlers.protocol.events import Contribution, Task
from fedvul.handlers.protocol.messages import Update
from fedvul.workers.server import Server


class Aggregation:
    def __init__(self) -> None:
        self.clients: list[int] = []  #: the sender of each update that was added
        self.totals: Counter[str] = Counter()
        self.rejections: list[str] = []
        self._loss_sum = 0.0
        self._updates: list[Contribution] = []
        self._deltas, self._buffers = RunningMean(), RunningMean()

    def reject(self, server: Server, client: int, fault: object, has_come: bool = True) -> None:
        self.rejections.append(f"{server.name_of(client)}: {fault}")
        log.warning("%s update from %s.", "Rejected an" if has_come else "Going on with no", self.rejections[-1])

    def take_over(self, earlier: "Aggregation") -> None:
        """Adds the traffic and the rejections that were noted while no round was open."""
        self.totals.update(earlier.totals)
        self.rejections += earlier.rejections

    def fold(self, server: Server, task: Task, update: Update) -> None:
        weight = server.ask(events.Weigh(server, task, update.weight))
        self.include(server, Contribution(task, update.parts, weight), update)

    def include(self, server: Server, contribution: Contribution, update: Update) -> None:
        server.tell(events.UpdateReceived(server, contribution))
        if any(Needs.INDIVIDUAL_UPDATES in method.needs for method in server.methods):
            self._updates.append(contribution)
        else:
            self._deltas.include(contribution.delta, contribution.weight)
        self._buffers.include(contribution.parts["buffers"], contribution.weight)
        self.clients.append(contribution.task.client)
        self.totals.update(samples=update.samples, steps=update.steps)
        self._loss_sum += update.loss_sum
        release_pages()  # of this update, if it lies in a file

    def step(self, server: Server) -> dict[str, Any]:
        """Steps the global model, and returns the round's record."""
        previous = server.model
        delta = _new_tensors(server, events.Aggregate(server, self._updates, self._deltas))
        self._updates, self._deltas = [], RunningMean()  # to make room for the new model
        stepped = _new_tensors(server, events.StepGlobal(server, delta))
        if broken := non_finite(stepped):
            raise RunError(f"Round {server.round} made {broken} non-finite. Lower the server's learning rate.")
        server.model, server.buffers = stepped, self._buffers.result()
        return self._announce(server, previous, delta)

    def skip_step(self, server: Server) -> dict[str, Any]:
        """Leaves the model as it is, and returns the record of a round that came to nothing."""
        return self._announce(server, server.model, zeros_like(server.model))

    def _announce(self, server: Server, previous: Tensors, delta: Tensors) -> dict[str, Any]:
        totals = self.totals
        record = {
            "round": server.round,
            "clients": self.clients,
            "train_samples": totals["samples"],
            "train_steps": totals["steps"],
            "train_avg_loss": self._loss_sum / totals["samples"] if totals["steps"] else None,
            "bytes_up": totals["bytes_up"],
            "bytes_down": totals["bytes_down"],
        }
        if len(server.stages) > 1:
            record["stage"] = server.stages[server.stage].name
        if self.rejections:
            record["rejected"] = self.rejections
        server.tell(events.ModelStepped(server, previous, delta, record))
        return record


def _new_tensors(server: Server, question: events.Aggregate | events.StepGlobal) -> Tensors:
    """Asks the question, and refuses a change to the model in place: the best round and the open tasks hold it too."""

    def versions() -> list[tuple[int, int]]:
        # A tensor made under torch.inference_mode counts no versions.
        return [(id(tensor), 0 if tensor.is_inference() else tensor._version) for tensor in server.model.values()]

    before, answer = versions(), server.ask(question)
    if not isinstance(answer, dict) or versions() != before:
        raise RunError(
            f"The handler of {type(question).__name__} must return a dict of tensors, and leave server.model as it is."
        )
    return answer
