import operator
import os
import time
from contextlib import closing

import psutil
import pytest
import torch

from fedvul import InputError
from fedvul.cli import main
from fedvul.core.pool import ProcessPool, WorkerDied, parallel_map
from tests.conftest import SMALL_RUN


def work(item):
    match item:
        case "die":
            os._exit(7)
        case "refuse":
            raise InputError("Not that.")
        case "slip":
            raise KeyError("x")
        case "unsendable":
            return lambda: None
        case "too large":
            return torch.empty(1 << 60, dtype=torch.uint8)
    return os.getpid()


def test_each_failure_is_told_apart_and_the_pool_goes_on():
    with closing(ProcessPool(2, lambda _: operator.call, "Use fewer.")) as pool:
        outcomes = dict(pool.map(work, ["die", "refuse", "slip", "unsendable", "too large", *range(4)]))
    assert outcomes["die"].kind is WorkerDied
    assert "status 7" in outcomes["die"].message and outcomes["die"].message.endswith("Use fewer.")
    assert outcomes["refuse"] == (InputError, "Not that.", "")
    assert outcomes["slip"].message == "KeyError: 'x'" and "in work" in outcomes["slip"].trace
    assert "pickle" in outcomes["unsendable"].message
    assert outcomes["too large"].message.startswith("Memory ran out.") and not outcomes["too large"].trace
    assert not any(psutil.pid_exists(outcomes[item]) for item in range(4))


def test_a_pool_starts_no_more_workers_than_it_has_tasks(tmp_path):
    def prepare(worker):
        (tmp_path / str(worker)).touch()
        return operator.call

    with closing(ProcessPool(1_000_000, prepare, "")) as pool:
        assert len({pid for _, pid in pool.map(work, range(3))}) == 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1", "2"]


def test_a_map_keeps_its_order_and_reads_little_ahead_when_an_early_item_is_slow():
    read = []
    results = parallel_map(lambda n: time.sleep(0.2 * (n == 0)) or n * n, (read.append(n) or n for n in range(300)))
    assert next(results) == 0 and len(read) < 60
    assert list(results) == [n * n for n in range(1, 300)]


def test_a_map_raises_what_an_item_raised():
    with pytest.raises(InputError, match="Not that"):
        list(parallel_map(work, [*range(9), "refuse"]))


def test_a_run_starts_no_more_processes_than_it_has_clients(small_run):
    result = small_run({"federate.process_num": 1_000_000})
    assert "process_num: 4\n" in (result.outdir / "config.yaml").read_text()
    assert result.model_sha256 == small_run().model_sha256


def test_a_model_that_memory_cannot_hold_gets_one_message(tmp_path, monkeypatch, capsys):
    keys = SMALL_RUN | {"model.type": "bilstm", "bilstm.buckets": 1 << 50, "outdir": tmp_path}
    monkeypatch.setattr("sys.argv", ["fedvul", "run", *(f"{key}={value}" for key, value in keys.items())])
    with pytest.raises(SystemExit, match="1"):
        main()
    assert capsys.readouterr().err.startswith("Error: Memory ran out.")


def test_a_server_refuses_more_sites_than_it_could_list(small_run):
    keys = {"federate.mode": "distributed", "distribute.role": "server", "federate.client_num": 10**9}
    with pytest.raises(InputError, match="up to 10,000 sites"):
        small_run(keys)
