"""One DP-SGD task against a loop over single examples, written out here."""

import numpy as np
import pytest
import torch

import fedvul
from fedvul.config.loading import load_config
from fedvul.core.errors import InputError
from fedvul.core.messages import SERVER, Message
from fedvul.handlers.privacy.gradients import NgramNorms, OneByOne, ThroughOpacus, _agrees_with_loop
from fedvul.handlers.privacy.ledger import read_ledgers
from fedvul.handlers.privacy.randomness import Randomness
from fedvul.handlers.protocol.messages import Train
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.jobs import Outbox
from fedvul.trainer.context import TrainContext
from fedvul.workers.client import ClientData
from tests.conftest import SMALL_RUN

CLIP = 0.01
ONE_STEP = {
    "federate.method": "dpsgd",
    "dpsgd.clip": CLIP,
    "train.optimizer": {"type": "SGD", "lr": 1.0, "weight_decay": 0},
    "dataloader.batch_size": 4,
    "grad.grad_accum_count": 2,
}
NO_DROPOUT = {"model.dropout": 0, "model.attention_dropout": 0, "model.max_length": 24}
LORA = NO_DROPOUT | {"peft.method": "lora", "lora.dropout": 0}
WINDOWS = {"model.long_functions": "windows", "model.max_windows": 3}


@pytest.fixture
def site(tmp_path, checkpoint):
    def build(model, overrides, size=7):
        chosen = {"model.type": model}
        if model in ("bert", "gpt2", "opt", "t5"):
            chosen = {"model.type": "transformer", "model.pretrained": checkpoint(model)}
        config = load_config(SMALL_RUN | ONE_STEP | chosen | {"outdir": str(tmp_path)}, overrides)
        experiment = Experiment(config, torch.device("cpu"))
        data = experiment.clients[1]
        torch.manual_seed(0)  # an adapter's factor starts at zero, and would hide the other's gradient
        start = {
            name: own + 0.02 * torch.randn_like(own) for name, own in experiment.federation.stages[0].initial.items()
        }
        return experiment.federation.make_client(
            ClientData(data.train.take(np.arange(size)), data.val), 1, Outbox()
        ), start

    return build


def update_of(client, start):
    client.receive(Message(SERVER, 1, 1, 0.0, Train(0, 0, start, {}, {}, {})))
    return client._communicator[-1].payload


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def clipped_by_hand(client, start, clip):
    host, data, total = client.host, client.data.train, 0
    host.load(start)
    for index in range(len(data)):
        host.network.zero_grad()
        batch = data.batch(np.array([index]), host.device)
        client.problem.loss(host.forward(batch), batch, client.problem.census(data)).sum().backward()
        own = flat(torch.zeros_like(one) if one.grad is None else one.grad for one in host.trainable.values())
        total = total + own * min(1, clip / own.norm())
    return total / len(data)


@pytest.mark.parametrize(
    ("model", "overrides", "way"),
    [
        ("ngram", {"ngram.bits": 10}, NgramNorms),
        ("ngram", {"ngram.bits": 10, "dpsgd.clip": 0.7}, NgramNorms),
        (
            "ngram",
            {"ngram.bits": 10, "data.representation": "gadget", "data.task": "cwe", "cwe.min_count": 5},
            NgramNorms,
        ),
        ("ngram", {"ngram.bits": 10, "federate.method": ["dpsgd", "moon"]}, OneByOne),
        ("bert", LORA, ThroughOpacus),
        ("bert", LORA | {"dpsgd.clip": 100}, ThroughOpacus),
        ("bert", LORA | WINDOWS, ThroughOpacus),
        ("gpt2", LORA, ThroughOpacus),
        ("t5", LORA, ThroughOpacus),
        ("opt", LORA | {"lora.targets": ["fc1"]}, OneByOne),  # whose rows are tokens, even on the stock pass
        ("bert", NO_DROPOUT | WINDOWS, OneByOne),
        ("bert", NO_DROPOUT | {"peft.method": "ptuning_v1", "ptuning_v1.virtual_tokens": 2}, OneByOne),
        ("bilstm", {"bilstm.dropout": 0, "bilstm.buckets": 64, "model.max_length": 24}, OneByOne),
    ],
)
def test_a_step_is_the_mean_of_each_examples_clipped_gradient(site, monkeypatch, model, overrides, way):
    monkeypatch.setattr(Randomness, "_normal", lambda _, count: torch.zeros(count))  # the next test measures it
    client, start = site(model, overrides)
    step = -flat(update_of(client, start).parts["delta"].values())
    wanted = clipped_by_hand(client, start, overrides.get("dpsgd.clip", CLIP))
    assert type(client.methods[0].way) is way
    assert (step - wanted).norm() < 0.01 * wanted.norm()
    assert getattr(client.host.network, "fast", True)


@pytest.mark.parametrize("mode", ["standalone", "distributed"])
def test_a_deployed_sites_dropout_does_not_follow_from_the_seed(site, monkeypatch, mode):
    monkeypatch.setattr(Randomness, "_normal", lambda _, count: torch.zeros(count))
    keys = {"federate.mode": mode, "model.max_length": 24, "peft.method": "lora"}
    client, start = site("bert", keys)  # every example is in the sample, so dropout alone can differ
    steps = []
    for _ in range(2):
        client.methods[0].fits = 0
        steps.append(flat(update_of(client, start).parts["delta"].values()))
    assert torch.equal(*steps) == (mode == "standalone")


def test_the_trial_catches_a_way_that_clips_the_batch_as_a_whole(site):
    client, start = site("ngram", {"ngram.bits": 10})
    data = client.data.train
    ctx = TrainContext(client.host, client.problem, client.settings, data, start, client.problem.census(data), 0)
    assert _agrees_with_loop(NgramNorms(ctx)) and not _agrees_with_loop(OneByOne(ctx))


@pytest.mark.slow
def test_nodes_of_one_graph_are_refused(real_data, tmp_path):
    keys = {"data.type": "cora", "data.root": real_data / "cora", "federate.method": "dpsgd", "federate.process_num": 1}
    with pytest.raises(InputError, match="places in one graph"):
        fedvul.run(keys | {"outdir": tmp_path / "run"})


def test_every_step_adds_the_ledgers_noise_even_on_an_empty_sample(site, tmp_path):
    tiny = {"dataloader.batch_size": 1, "grad.grad_accum_count": 1, "ngram.bits": 16}
    client, start = site("ngram", tiny, size=25)
    update = update_of(client, start)
    (ledger,) = read_ledgers(tmp_path)
    assert (ledger["sample_rate"], ledger["steps_a_release"], update.steps, update.samples) == (1 / 25, 25, 25, 25)
    assert float(update.parts["delta"]["weight"].std()) == pytest.approx(5 * CLIP * ledger["noise_multiplier"], 0.02)


def test_it_learns_and_gives_one_model_whatever_the_processes(small_run):
    chosen = {"federate.method": ["dpsgd", "scaffold"], "dpsgd.epsilon": 1000, "ngram.bits": 12, "demo.functions": 40}
    result = small_run(chosen)
    assert result.history[-1]["train_avg_loss"] < result.history[0]["train_avg_loss"]
    assert small_run(chosen | {"federate.process_num": 2}).model_sha256 == result.model_sha256
