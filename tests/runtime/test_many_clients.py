"""No step grows with the square of the clients. These tests count operations, as the clients are multiplied by four.

An operation is a line of fedvul that runs, or a comparison or hash of a client's number, which shows a loop inside a
built-in function. Each line is judged alone, so that a small quadratic term cannot hide behind the training.
"""

import math
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

import fedvul
from fedvul import events
from fedvul.core.messages import SERVER, Lost, Start
from fedvul.handlers.protocol import samplers
from fedvul.handlers.protocol.messages import Update
from fedvul.runtime import training
from fedvul.runtime.checkpoint import Checkpoint
from fedvul.runtime.simulation.communicator import LocalCommunicator
from tests.handlers.quadratic import federate

PACKAGE = str(Path(fedvul.__file__).parent)
OPERATIONS = Counter()
FEW = 16
ASYNCHRONOUS = {"asyn.use": True, "asyn.staleness_toleration": 999, "asyn.broadcast_manner": "after_receiving"}


def counted(operation):
    def count(*numbers):
        caller = sys._getframe(1)
        OPERATIONS[caller.f_code.co_filename, caller.f_lineno] += 1
        return operation(*numbers)

    return count


class Number(int):
    __eq__, __lt__, __hash__ = map(counted, (int.__eq__, int.__lt__, int.__hash__))


class Counting(LocalCommunicator):
    def run(self, server):
        server.roster = list(map(Number, server.roster))
        super().run(server)


class Returning(Counting):
    """Every third client is lost in place of its first update, and then joins again."""

    def send(self, message):
        if isinstance(message.payload, Update) and message.round == 1 and message.sender % 3 == 0:
            super().send(replace(message, payload=Lost(message.sender)))
            message = replace(message, sender=SERVER, receiver=message.sender, payload=Start())
        super().send(message)


def operations_of(play, clients):
    def count_line(frame, event, argument):
        OPERATIONS[frame.f_code.co_filename, frame.f_lineno] += 1
        return count_line

    OPERATIONS.clear()
    before = sys.gettrace()
    sys.settrace(lambda frame, *_: count_line if frame.f_code.co_filename.startswith(PACKAGE) else None)
    try:
        play(clients)
    finally:
        sys.settrace(before)
    return OPERATIONS.copy()


def quadratic_lines(play):
    """Returns the lines that grow nearer to 16 times than to 4, and run several times for each client."""
    few, many = (operations_of(play, clients) for clients in (FEW, 4 * FEW))
    return {line: (few[line], count) for line, count in many.items() if count > max(9 * few[line], 12 * FEW)}


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    """Dozens of clients then take the paths of thousands."""
    monkeypatch.setattr(samplers, "MOST_LOOKS", 4)
    monkeypatch.setattr(training, "CLIENTS_A_TASK", 2)
    monkeypatch.setattr(training, "SECONDS_UNSAVED", math.inf)
    monkeypatch.setattr("fedvul.runtime.simulation.communicator._BUNDLE_TASKS", 1)


@pytest.mark.integration
@pytest.mark.parametrize("scan", [lambda clients: [one + 1 for one in clients], set])
def test_a_look_at_every_client_for_each_update_is_noticed(scan, monkeypatch):
    class Scanning(fedvul.Method):
        name = "scanning"

        @fedvul.on(events.UpdateReceived)
        def look(self, event):
            scan(event.server.clients)

    monkeypatch.setitem(globals(), "PACKAGE", __file__)
    assert quadratic_lines(lambda clients: federate([1] * clients, plugins=[Scanning], communicator=Counting))


@pytest.mark.integration
@pytest.mark.parametrize(
    ("keys", "communicator"),
    [
        ({"federate.method": "scaffold"}, Counting),
        ({"clock.slow_clients_rate": 0.3, "federate.round_deadline": 0.25, "federate.total_round_num": 3}, Counting),
        ({"federate.total_round_num": 2}, Returning),
        (ASYNCHRONOUS | {"federate.method": "scaffold"}, Returning),
        (ASYNCHRONOUS | {"federate.sampler": "group"}, Counting),
        (ASYNCHRONOUS | {"federate.sampler": "group", "federate.sample_client_rate": 0.5}, Counting),
        (ASYNCHRONOUS | {"federate.sampler": "responsiveness", "federate.sample_client_rate": 0.5}, Counting),
    ],
)
def test_rounds_are_linear(keys, communicator):
    def play(clients):
        goal = {"asyn.min_received_num": clients} if "asyn.use" in keys else {}
        federate([1] * clients, {"clock.use": True} | keys | goal, communicator=communicator)

    assert not quadratic_lines(play)


def brief_rounds(clients, outdir):
    """Two updates make a round, and there are about as many updates as clients."""
    keys = {"data.type": "toy", "toy.rows": 10, "federate.client_num": clients, "federate.process_num": 1}
    keys |= {"federate.method": "scaffold", "federate.total_round_num": clients // 2, "eval.freq": 0}
    return keys | {"outdir": outdir, "use_gpu": False, "verbose": False, "report.html": False}


@pytest.mark.integration
def test_a_whole_run_of_brief_rounds_is_linear(tmp_path):
    def play(clients):
        fedvul.run(brief_rounds(clients, tmp_path / str(clients)) | ASYNCHRONOUS | {"report.html": True})

    play(4)  # This imports everything.
    assert not quadratic_lines(play)


@pytest.mark.integration
@pytest.mark.parametrize("method", ["local", "ditto"])
def test_exporting_a_model_for_each_client_is_linear(tmp_path, method):
    def play(clients):
        keys = {"federate.method": method, "federate.total_round_num": 1}
        fedvul.run(brief_rounds(clients, tmp_path / str(clients)) | keys)

    play(4)
    assert not quadratic_lines(play)


def test_brief_rounds_share_a_checkpoint_and_a_run_resumes_from_it(tmp_path):
    failing, stops = [6], [7]

    @fedvul.register_method("failing_once")
    class FailingOnce(fedvul.Method):
        @fedvul.on(events.ModelStepped)
        def fail(self, event):
            if event.server.round in failing:
                raise fedvul.RunError("Round 6 has failed.")

        @fedvul.on(events.ShouldStop)
        def stop(self, event):
            return event.server.round in stops

    keys = {"federate.sample_client_num": 2, "federate.method": ["scaffold", "failing_once"]}
    with pytest.raises(fedvul.RunError, match="Rounds 1 to 4 are saved"):
        fedvul.run(brief_rounds(16, tmp_path / "broken") | keys)
    failing.clear()
    resumed, whole = fedvul.resume(tmp_path / "broken"), fedvul.run(brief_rounds(16, tmp_path / "whole") | keys)
    assert resumed.model_sha256 == whole.model_sha256
    assert [line["round"] for line in resumed.history] == [1, 2, 3, 4, 5, 6, 7]
    assert Checkpoint(resumed.outdir / "checkpoint").round == 7
    stops[:] = [9]  # No round has been validated, so the latest is exported each time.
    assert (resumed.best_round, fedvul.resume(resumed.outdir, {"federate.total_round_num": 20}).best_round) == (7, 9)
