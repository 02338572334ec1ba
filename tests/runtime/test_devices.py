"""Which GPUs a run takes, and what it says of memory and precision. torch is told that the machine has four GPUs."""

import logging
import re
from types import SimpleNamespace

import pytest
import torch

from benchmarks.random_models import SHAPES
from fedvul.config.loading import load_config
from fedvul.core.errors import InputError
from fedvul.models import devices
from fedvul.runtime import display, footprint, machine
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.simulation import pools
from fedvul.study import workers
from tests.conftest import SMALL_RUN
from tests.runtime.test_modes import on_ray

CPU = torch.device("cpu")


@pytest.fixture
def four_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(devices, "_turn", None)
    monkeypatch.setattr(devices, "_given_by_ray", False)


@pytest.mark.parametrize(
    ("use_gpu", "name", "wanted", "warning"),
    [
        (None, "auto", [0, 1, 2, 3], ""),
        (None, "2", [2], ""),
        (True, "cuda:3, 1,3", [3, 1], ""),
        (None, "2,7", [2], "GPU 7, which this machine lacks. Using the others."),
        (None, "7", [None], "GPU 7, which this machine lacks. Using the CPU."),
        (False, "2,3", [None], ""),
        (True, "cpu", [None], ""),
    ],
)
def test_only_the_chosen_gpus_are_used(four_gpus, caplog, use_gpu, name, wanted, warning):
    assert [device.index for device in devices.chosen_devices(use_gpu, name)] == wanted
    assert devices.choose_device(use_gpu, name).index == wanted[0]
    assert warning in caplog.text and bool(caplog.text) == bool(warning)


@pytest.mark.parametrize("name", ["2,", "2 3", "cpu,1", "", "1.5"])
def test_a_malformed_device_is_refused(name):
    with pytest.raises(InputError, match="device must be"):
        devices.choose_device(False, name)


@pytest.mark.parametrize(("name", "asked", "wanted"), [("2", 4, [2] * 4), ("3,1", 3, [3, 1, 3]), ("1,2", 0, [1, 2])])
def test_a_runs_processes_share_out_the_chosen_gpus(request, monkeypatch, name, asked, wanted):
    def experiment_on(config, device):
        taken.append(device.index)
        return experiment

    def prepare_each(size, prepare, remedy, fork, threaded):
        assert not fork
        return SimpleNamespace(size=size, start=lambda: list(map(prepare, range(size))), close=list)

    keys = {"use_gpu": None, "device": name, "federate.process_num": asked}
    taken, experiment = [], Experiment(load_config(SMALL_RUN | keys), CPU)
    machine.import_optimizers()
    request.getfixturevalue("four_gpus")
    experiment.federation.host.device = devices.choose_device(None, name)
    monkeypatch.setattr(pools, "Experiment", experiment_on)
    monkeypatch.setattr(pools, "ProcessPool", prepare_each)
    monkeypatch.setattr(pools.log, "setLevel", lambda level: None)
    monkeypatch.setattr(machine, "keep_freed_memory", lambda all_of_it: None)
    with pools.client_pool(experiment, experiment.parallelism()):
        assert taken == wanted


def test_each_worker_of_a_study_gives_its_runs_one_of_the_chosen_gpus(four_gpus, monkeypatch):
    monkeypatch.setattr(workers, "ProcessPool", lambda size, prepare, *_, **__: prepare)
    started, taken = workers.local_workers(3, load_config({"device": "3,1"}).run, ""), []
    for worker in range(3):
        started.thing(worker)
        taken.append([device.index for device in devices.chosen_devices(None, "3,1")])
    assert taken == [[3], [1], [3]]


def test_a_ray_actor_takes_the_gpu_that_it_is_shown(four_gpus, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    devices.take_rays_gpu()
    assert (devices.choose_device(None, "2,3"), caplog.text) == (torch.device("cuda", 0), "")
    assert devices.choose_device(False, "2,3") == CPU


@pytest.mark.integration
def test_a_study_on_ray_shares_out_the_chosen_gpus(tmp_path):
    found = on_ray(tmp_path, "study_on_gpus", 2)
    assert (found["cards"], found["size"]) == (["2", "3"], 2)


@pytest.fixture
def large(tmp_path):
    """A folder with the config of a model of a billion parameters, and neither weights nor a tokenizer."""
    import transformers

    transformers.AutoConfig.for_model(**SHAPES["Llama-1B"]).save_pretrained(tmp_path)
    return {"model.type": "transformer", "model.pretrained": str(tmp_path), "use_gpu": False}


def test_the_weights_are_counted_from_the_config_alone(large):
    embeddings, dense, norms = 128256 * 2048, 16 * 2048 * (2 * 2048 + 2 * 512 + 3 * 8192), 33 * 2048
    trained = 16 * 8 * (2 * 2048 + 2048 + 512) + 2 * 2048
    found = footprint.footprint(load_config(large | {"peft.method": "lora", "train.precision": "bfloat16"}), CPU)
    assert (found.weights, found.optimiser) == (2 * dense + 4 * (embeddings + norms + trained), 12 * trained)


@pytest.mark.integration
@pytest.mark.parametrize(("gigabytes", "last"), [(1000, ""), (28, "checkpointing"), (2.6, "nf4"), (1, "smaller model")])
def test_a_model_that_does_not_fit_gets_changes_that_make_it_fit(large, monkeypatch, caplog, gigabytes, last):
    monkeypatch.setattr(footprint, "memory_of", lambda device: int(gigabytes * 1e9))
    with caplog.at_level(logging.INFO, "fedvul"):
        footprint.announce_footprint(load_config(large))
    estimate, *warnings = caplog.messages
    assert estimate.startswith("Memory: about ") and len(warnings) == bool(last)
    assert last in "".join(warnings).rpartition(", then ")[2]
    if overrides := " ".join(re.findall("`(.*?)`", "".join(warnings))).split():
        caplog.clear()
        footprint.announce_footprint(load_config(large, overrides))
        assert "may not fit" not in caplog.text


@pytest.mark.parametrize(
    ("keys", "has_it", "times"),
    [({}, True, 1), ({}, False, 0), ({"train.precision": "float32"}, True, 0), (None, True, 0)],
)
def test_bfloat16_is_suggested_once_where_the_processor_has_it(small_bert, monkeypatch, caplog, keys, has_it, times):
    from fedvul.runtime.federation import Federation

    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_it})
    display._suggest_bfloat16.cache_clear()
    federation = Federation(load_config({} if keys is None else small_bert | keys), ("safe", "vulnerable"), CPU)
    with caplog.at_level(logging.INFO, "fedvul"):
        display.announce_model(federation)
        display.announce_model(federation)
    assert caplog.text.count("`train.precision bfloat16`") == times
