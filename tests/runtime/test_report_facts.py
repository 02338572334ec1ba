"""What a run records for its report, and for TensorBoard."""

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fedvul
from fedvul.config.loading import load_config
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.flops import count_flops
from tests.conftest import SMALL_RUN


def one_example(keys):
    experiment = Experiment(load_config(SMALL_RUN, keys), torch.device("cpu"))
    data = experiment.clients[1].train.take(np.array([0]))
    return count_flops(experiment.federation.host, data), int(data.lengths[0]), experiment.federation.host.network


def test_flops_of_ngrams_are_an_addition_for_each_in_either_pass():
    flops, length, _ = one_example({"ngram.bits": 8})
    assert flops == 2 * length


def test_flops_of_an_lstm_are_six_for_each_weight_and_token():
    flops, length, _ = one_example({"model.type": "bilstm", "bilstm.width": 8, "bilstm.hidden": 16})
    assert flops == 6 * (2 * 4 * 16 * (8 + 16) * length + 2 * 16 * 2)


def test_flops_of_a_transformer_include_its_attention(small_bert):
    from transformers import AutoConfig

    flops, length, _ = one_example(small_bert | {"model.fast_path": False})
    size = AutoConfig.from_pretrained(small_bert["model.pretrained"])
    width = size.hidden_size
    layer = length * (4 * width**2 + 2 * width * size.intermediate_size) + 2 * length**2 * width
    assert flops == pytest.approx(6 * size.num_hidden_layers * layer, rel=0.02)


def test_the_summary_says_what_each_client_holds(small_run):
    summary = small_run({"data.splitter": "lda", "ngram.bits": 8}).summary
    for client in summary["clients"]:
        assert sum(client["train_classes"].values()) == client["train_samples"]
        assert sum(client.get("train_cwes", {}).values()) == client["train_classes"]["vulnerable"]


def test_tensorboard_has_each_round_once_even_if_turned_on_late(small_run):
    folder = small_run({"ngram.bits": 8}).outdir
    for rounds in (4, 5):
        result = fedvul.resume(folder, {"report.tensorboard": True, "federate.total_round_num": rounds})
    events = EventAccumulator(str(folder / "tensorboard"), purge_orphaned_data=False).Reload()
    logged = [(event.step, event.value) for event in events.Scalars("val/roc_auc")]
    assert logged == [(line["round"], pytest.approx(line["val_roc_auc"])) for line in result.history]
    assert {"train/avg_loss", "bytes/up"} <= set(events.Tags()["scalars"])
