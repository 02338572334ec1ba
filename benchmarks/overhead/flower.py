"""The workload on Flower's simulator, given every easy win.

Each actor keeps the data, the model and the optimiser. The weights travel as one array, and nothing is logged or saved.
"""

import logging
import time
from functools import partial

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from benchmarks.overhead.workload import TRAIN, resident_model, train
from fedvul.core.pool import usable_cores

WARM_UP = 10


def packed_weights() -> ArrayRecord:
    return ArrayRecord([parameters_to_vector(resident_model()[1]).detach().numpy()])


def answer(clients: int, message: Message, context: Context) -> Message:
    torch.set_num_threads(1)  # a second thread only slows so small a model
    vector_to_parameters(torch.from_numpy(message.content["arrays"].to_numpy_ndarrays()[0]), resident_model()[1])
    metrics = MetricRecord({"num-examples": TRAIN, "loss": train(int(context.node_config["partition-id"]), clients)})
    return Message(RecordDict({"arrays": packed_weights(), "metrics": metrics}), reply_to=message)


class TimedFedAvg(FedAvg):
    """The first round has few clients and is not timed: it only lets the actors start."""

    def __init__(self, clients: int) -> None:
        super().__init__(1.0, 0.0, min_train_nodes=clients, min_available_nodes=clients)
        self.seconds: list[float] = []

    def configure_train(self, server_round, *arguments, **options):
        self.started = time.perf_counter()
        messages = list(super().configure_train(server_round, *arguments, **options))
        return messages if server_round > 1 else messages[:WARM_UP]

    def aggregate_train(self, server_round, replies):
        replies = list(replies)
        aggregate = super().aggregate_train(server_round, replies)
        if server_round > 1 and sum(reply.has_content() for reply in replies) == self.min_train_nodes:
            self.seconds.append(time.perf_counter() - self.started)
        return aggregate


def run(clients: int, rounds: int, cores_an_actor: int) -> dict:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    client, server, strategy = ClientApp(), ServerApp(), TimedFedAvg(clients)
    client.train()(partial(answer, clients))

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        strategy.start(grid, packed_weights(), num_rounds=1 + rounds)

    backend = {
        "client_resources": {"num_cpus": cores_an_actor, "num_gpus": 0.0},
        "init_args": {"num_cpus": usable_cores(), "include_dashboard": False, "log_to_driver": False},
    }
    run_simulation(server, client, clients, backend_config=backend)
    assert len(strategy.seconds) == rounds, "a client failed"
    return {"rounds": strategy.seconds}
