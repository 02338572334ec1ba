"""The workload as a whole `fedvul.run`, with its checks, checkpoints, validation, export and report."""

import logging
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import fedvul
from benchmarks.overhead import workload


@fedvul.register_reader("teacher")
class Teacher(fedvul.DataSet):
    """The workload's examples."""

    generates = synthetic = True

    def load(self, root: Path, seed: int, clients: int) -> fedvul.Items:
        inputs, labels = workload.examples(clients)
        splits = ["train"] * workload.TRAIN + ["val"] * workload.VAL + ["test"] * workload.TEST
        owners = [f"client-{client:06}" for client in range(clients) for _ in splits]
        return fedvul.Items(inputs.reshape(-1, workload.FEATURES), labels.ravel(), owners, splits * clients)


RECIPE = {
    "use_gpu": False,
    "data.type": "teacher",
    "data.task": "classification",
    "data.splitter": "column",
    "model.type": "mlp",
    "mlp.hidden": workload.HIDDEN,
    "criterion.class_weight": "none",
    "dataloader.batch_size": workload.BATCH_SIZE,
    "train.optimizer.type": "SGD",
    "train.optimizer.lr": workload.LEARNING_RATE,
    "train.optimizer.weight_decay": 0,
    "eval.freq": 0,
}


class RoundEnds(logging.Handler):
    """A round's log line follows its checkpoint, so the time from one to the next leaves nothing out."""

    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.msg.startswith("round %d/%d"):
            self.times.append(time.perf_counter())


def run(clients: int, rounds: int, processes: int) -> dict:
    """A further round follows the `rounds` that are timed, because the last one ends with a validation."""
    logging.getLogger("fedvul").addHandler(ends := RoundEnds())
    own = {"federate.client_num": clients, "federate.total_round_num": rounds + 1, "federate.process_num": processes}
    with tempfile.TemporaryDirectory() as scratch:
        history = fedvul.run(RECIPE | own | {"outdir": scratch}).history
    assert all(line["train_samples"] == clients * workload.TRAIN for line in history), "a client was left out"
    first = ends.times[0] - history[0]["train_seconds"]
    return {"rounds": [end - start for start, end in pairwise([first, *ends.times[:-1]])]}
