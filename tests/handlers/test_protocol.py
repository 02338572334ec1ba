from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from pytest import approx

import fedvul
from fedvul import InputError, RunError, events
from fedvul.models.tasks.problem import add_counts
from fedvul.runtime.simulation.communicator import LocalCommunicator
from tests.handlers.quadratic import federate, tampering, with_update, xy


def test_three_clients_match_hand_arithmetic():
    # One step of 0.5 takes x halfway to the centre. The weighted centre is (1 + 2 * 4 + 5 * 7) / 8 = 5.5.
    run = federate([1, 4, 7], {"federate.total_round_num": 2}, sizes=[1, 2, 5])
    assert run.x == [2.75, 4.125]
    assert [xy(update.task.base)[0] for update in run.updates[1]] == [2.75] * 3  # nobody starts from another's result
    assert [xy(update.delta)[0] for update in run.updates[0]] == [0.5, 2, 3.5]
    assert run.server.buffers["statistic"].item() == (1 + 2 * 2 + 5 * 3) / 8
    assert (run.records[0]["train_samples"], run.records[0]["bytes_up"], run.records[0]["bytes_down"]) == (8, 36, 36)


def test_weights_are_normalised_over_the_sampled_clients():
    run = federate([1, 4, 7, 10], {"federate.sample_client_rate": 0.5}, sizes=[1, 2, 5, 9])
    chosen = np.array(run.records[0]["clients"]) - 1
    assert len(set(chosen)) == 2
    assert run.x[0] == approx(np.average(np.array([1, 4, 7, 10])[chosen], weights=np.array([1, 2, 5, 9])[chosen]) / 2)


def with_delta(message, **tensors):
    delta = {name: value for name, value in (message.payload.parts["delta"] | tensors).items() if value is not None}
    return with_update(message, parts=message.payload.parts | {"delta": delta})


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda m: with_delta(m, x=torch.tensor([float("nan")])), "x is not finite"),
        (lambda m: with_delta(m, x=torch.tensor([-float("inf")])), "x is not finite"),
        (lambda m: with_delta(m, x=torch.zeros(2)), "x has shape (2,)"),
        (lambda m: with_delta(m, x=torch.zeros(1, dtype=torch.float64)), "x has dtype"),
        (lambda m: with_delta(m, x=None), "'x' is missing"),
        (lambda m: with_delta(m, z=torch.zeros(1)), "'z' is unknown"),
        (lambda m: with_update(m, parts=m.payload.parts | {"extra": {}}), "part 'extra' is unknown"),
        (lambda m: with_delta(m, x=torch.tensor([3e38])), "x is too large"),
        (lambda m: with_update(m, samples=0), "1 steps on 0 samples"),
        (lambda m: with_update(m, weight=0), "weight 0"),
        (lambda m: with_update(m, weight=10**9), "weight 1000000000"),
        (lambda m: with_update(m, loss_sum=float("nan")), "loss is not finite"),
    ],
)
def test_a_bad_update_is_rejected_by_name_and_the_others_carry_on(change, reason):
    run = federate([1, 100, 7], communicator=tampering(lambda message: [change(message)]))
    assert run.x == [2.0]
    [rejection] = run.records[0]["rejected"]
    assert rejection.startswith("client 2") and reason in rejection


@pytest.mark.parametrize(
    ("extra", "first", "reason"),
    [
        (lambda m: m, False, "repeats"),
        (lambda m: replace(m, round=7), True, "for round 7"),
        (lambda m: with_update(m, slot=2), True, "not given to that sender"),
        (lambda m: with_update(m, slot=-2), True, "not given to that sender"),
    ],
)
def test_a_stray_update_changes_nothing(extra, first, reason):
    def change(message):
        stray = with_delta(extra(message), x=torch.tensor([1e6]))
        return [stray, message] if first else [message, stray]

    run = federate([1, 4, 7], communicator=tampering(change))
    assert run.x == [2.0]
    assert reason in run.records[0]["rejected"][0]


def test_a_client_with_no_validation_data_takes_nothing_from_the_sum():
    assert add_counts({"seen": np.array([3])}, {})["seen"] == 3


def test_a_round_with_no_usable_update_fails():
    with pytest.raises(RunError, match=r"round 1 has 0 usable updates of 2.*weight 0"):
        federate([1, 4], communicator=tampering(lambda message: [with_update(message, weight=0)], victim=None))


def test_arrival_order_changes_no_bit():
    centres, rng, held = np.random.default_rng(0).normal(0, 1e3, 9).tolist(), np.random.default_rng(1), []

    def shuffle(message):
        held.append(message)
        if len(held) < len(centres):
            return []
        order = rng.permutation(len(held))
        shuffled = [replace(held[index], time=message.time + 1 + rank) for rank, index in enumerate(order)]
        held.clear()
        return shuffled

    recipe, sizes = {"federate.total_round_num": 4, "train.optimizer.lr": 0.3}, list(range(1, 10))
    shuffled = federate(centres, recipe, sizes=sizes, communicator=tampering(shuffle, victim=None))
    assert shuffled.x == federate(centres, recipe, sizes=sizes).x
    assert shuffled.server.time > 0


def test_the_best_round_is_kept_and_patience_counts_from_the_last_real_gain():
    merits = [0.5, 0.7, 0.6, 0.7, 0.65, 0.9]
    run = federate([8], {"federate.total_round_num": 5}, merits=merits)
    assert (run.rounds.best.round, xy(run.rounds.best.model)[0], run.x[-1]) == (2, 6, 7.75)
    assert len(federate([8], {"federate.total_round_num": 6, "early_stop.patience": 2}, merits=merits).x) == 4
    strict = {"federate.total_round_num": 6, "early_stop.patience": 2, "early_stop.delta": 0.3}
    assert len(federate([8], strict, merits=merits).x) == 3


def test_client_state_survives_skipped_rounds_and_stays_its_own():
    seen = []

    @dataclass
    class Diary(fedvul.Method):
        name = "diary"
        rounds: list = fedvul.client_state(list)

        @fedvul.on(events.TaskReceived)
        def note(self, event):
            self.rounds.append(event.client.round)
            seen.append((event.client.address, list(self.rounds)))

    run = federate([1, 2, 3, 4], {"federate.total_round_num": 8, "federate.sample_client_num": 1}, plugins=[Diary])
    for client, rounds in dict(seen).items():
        assert rounds == [record["round"] for record in run.records if record["clients"] == [client]]


def test_a_part_keeps_its_clients_values_while_the_rest_of_a_bundle_trains():
    seen = []

    class Weights(fedvul.Method):
        name = "weights"

        @fedvul.on(events.TaskPrepared)
        def expect(self, event):
            event.expected["weights"] = event.task.base

        @fedvul.hook("on_fit_end")
        def hand_back(self, ctx):
            ctx.outputs["weights"] = {name: tensor.detach() for name, tensor in ctx.trainable.items()}

        @fedvul.on(events.UpdateReceived)
        def read(self, event):
            seen.append(event.update.parts["weights"]["x"].item())

    federate(range(40), plugins=[Weights])
    assert seen == [centre / 2 for centre in range(40)]


@pytest.mark.parametrize("pick", [lambda event: event.idle, lambda event: event.server.clients])
def test_a_sampler_may_reorder_the_clients_in_place(pick):
    class HighestFirst(fedvul.Method):
        name = "highest_first"

        @fedvul.on(events.SelectClients)
        def choose(self, event):
            (clients := pick(event)).sort(reverse=True)
            return clients[: event.count]

    run = federate(
        [1, 2, 3, 4], {"federate.total_round_num": 3, "federate.sample_client_num": 2}, plugins=[HighestFirst]
    )
    assert [record["clients"] for record in run.records] == [[4, 3]] * 3
    assert sorted(run.server.clients) == [1, 2, 3, 4]


@pytest.mark.parametrize(("numbers", "largest"), [(1, 4), (1 << 18, 1)])
def test_clients_that_start_with_a_large_record_are_not_bundled(numbers, largest):
    bundles = []

    @dataclass
    class Hoard(fedvul.Method):
        name = "hoard"
        kept: torch.Tensor = fedvul.client_state()

        @fedvul.on(events.Joining)
        def fill(self, event):
            self.kept = torch.zeros(numbers)

    def counting(pool, *arguments):
        submit = pool.submit
        pool.submit = lambda jobs: bundles.append(len(jobs)) or submit(jobs)
        return LocalCommunicator(pool, *arguments)

    federate(range(32), plugins=[Hoard], communicator=counting)
    assert max(bundles) == largest


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"federate.method": "fedcross,fedmut"}, "fedcross and federate.method fedmut both decide Dispatch"),
        ({"federate.method": "fedadam,fedyogi"}, "fedadam and federate.method fedyogi both decide StepGlobal"),
        ({"federate.method": "fedcross,fedadam"}, "fedcross needs .* federate.method fedadam rules out"),
        ({"federate.method": "local,fedprox"}, "local is a baseline.*fedprox"),
        ({"federate.method": "moon,MOON"}, "moon is listed twice"),
        ({"federate.method": "factor_svd"}, "not listed by hand"),
        (
            {"federate.method": "scaffold", "peft.method": "lora", "lora.aggregation": "svd"},
            "scaffold.*lora.aggregation",
        ),
        ({"federate.method": "ridge", "peft.method": "lora"}, "ridge needs a frozen encoder.*peft.method"),
        ({"federate.method": "ridge,fedprox"}, "fedprox needs clients that take optimiser steps.*ridge"),
        ({"federate.method": "ridge", "model.type": "ngram"}, "ridge needs a pretrained encoder"),
        ({"federate.method": "ridge", "model.long_functions": "windows"}, "ridge has no head yet"),
        ({"model.type": "ngram", "peft.method": "lora"}, "peft.method lora .* model.type ngram"),
        ({"model.type": "bilstm", "peft.method": "ia3"}, "peft.method ia3 .* model.type bilstm"),
        ({"model.max_length": 514}, "model.max_length 514 is beyond the 512 positions of model.pretrained"),
        ({"model.type": "transformer"}, "needs model.pretrained"),
        ({"peft.method": "lora", "client_1.lora.r": 4}, "only with lora.aggregation svd"),
        ({"federate.method": "fedcross", "asyn.use": True}, "fedcross needs rounds .* asyn.use rules out"),
        ({"federate.method": "clusamp", "federate.sampler": "group"}, "clusamp and federate.sampler group both"),
        ({"peft.method": "lora", "lora.aggregation": "svd", "compress.top_k": 0.1}, "top_k needs .*lora.aggregation"),
        ({"asyn.use": True, "asyn.aggregator": "time_up"}, "needs asyn.time_budget"),
        ({"federate.method": "global", "federate.mode": "distributed"}, "global is a baseline"),
        ({"distribute.role": "server"}, "distribute.role needs federate.mode distributed"),
        ({"train.optimizer.momentum": 0.9}, "train.optimizer.type SGD"),
    ],
)
def test_nonsense_is_refused_before_any_data_or_download(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        fedvul.run({"model.type": "codebert", "data.root": "absent", "outdir": tmp_path / "run"}, overrides)
    assert not (tmp_path / "run").exists()
