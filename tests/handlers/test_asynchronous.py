from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest
from pytest import approx

import fedvul
from fedvul import RunError, events
from fedvul.handlers.protocol.samplers import Group, Responsiveness
from tests.handlers.quadratic import federate, tampering, with_update, xy


def timed(*seconds, **keys):
    """Each client's task takes so many seconds: it has one example, and the network is all but instant."""
    speeds = {f"client_{n}.clock.seconds_per_example": own / 3 for n, own in enumerate(seconds, 1)}
    return speeds | {"clock.use": True, "clock.bandwidth": 1e15} | {k.replace("__", "."): v for k, v in keys.items()}


def asynchronous(*seconds, rounds, **keys):
    own = {key if "__" in key else f"asyn__{key}": value for key, value in keys.items()}
    return timed(*seconds, asyn__use=True, federate__total_round_num=rounds, **own)


def times(run):
    return [record["simulated_seconds"] for record in run.records]


def test_a_synchronous_round_lasts_as_long_as_its_slowest_client():
    # 3 x 5 examples x 0.2 s, and 12 bytes each way at 8 bytes a second.
    keys = {"clock.use": True, "clock.seconds_per_example": 0.2, "clock.bandwidth": 8, "federate.total_round_num": 2}
    run = federate([1, 4], keys, sizes=[2, 5])
    assert times(run) == approx([6, 12])
    assert run.x == federate([1, 4], {"federate.total_round_num": 2}, sizes=[2, 5]).x
    assert times(federate([1, 4], keys | {"clock.slow_clients_rate": 1}, sizes=[2, 5])) == approx([60, 120])


def test_waiting_for_everyone_is_fedavg():
    sampled, sizes = {"federate.total_round_num": 5, "federate.sample_client_num": 3}, [1, 2, 5, 3]
    run = federate([1, 4, 7, 2], asynchronous(3, 1, 2, 2, rounds=5, min_received_rate=1) | sampled, sizes=sizes)
    assert run.x == approx(federate([1, 4, 7, 2], sampled, sizes=sizes).x)


@pytest.mark.parametrize(("factor", "moved"), [(1, 2.0), (0, 4.0), (2, 1.0)])
def test_a_stale_update_is_its_own_delta_discounted(factor, moved):
    # Client 1 takes x from 0 to 1 at second 2. Client 2 also started from 0, and brings +4 at second 3.
    keys = asynchronous(2, 3, rounds=2, min_received_num=1, staleness_toleration=1, staleness_discount_factor=factor)
    run = federate([2, 8], keys)
    assert run.x == [1, 1 + moved]
    assert [record["staleness"] for record in run.records] == [[0], [1]]
    assert times(run) == approx([2, 3])


def test_weights_are_not_renormalised_after_the_discount():
    keys = asynchronous(2, 2, 3, rounds=2, min_received_num=2, staleness_toleration=1)
    run = federate([2, 2, 8], keys)
    assert run.x == [1, 1 + (4 / 2 + 0.5) / 2]


def test_too_stale_an_update_is_dropped_and_its_client_works_again():
    run = federate([2, 100], asynchronous(2, 3, rounds=5, min_received_num=1, broadcast_manner="after_receiving"))
    assert run.x == [1, 1.5, 1.75, 1.875, 1.9375]
    assert sum(record["dropped"] for record in run.records) == 3


def test_a_round_whose_updates_were_all_dropped_still_ends():
    assert len(federate([1, 2, 3], asynchronous(1, 1, 1.5, rounds=6, min_received_num=2)).x) == 6
    assert len(federate([1, 2], asynchronous(1, 5, rounds=3, min_received_num=7, staleness_toleration=9)).x) == 3


def test_time_up_takes_what_there_is_and_waits_on_when_there_is_nothing():
    run = federate([2, 6, 100], asynchronous(2.5, 2.8, 50, rounds=2, aggregator="time_up", time_budget=1))
    assert times(run) == approx([3, 6], abs=1e-3)
    assert run.x == [2, 3]


def in_flight(**keys):
    """How many tasks are out after each dispatch, and the run."""
    out, levels = Counter(), []

    class Census(fedvul.Method):
        name = "census"

        @fedvul.on(events.TaskPrepared)
        def leave(self, event):
            out[event.task.client] += 1
            assert out[event.task.client] == 1
            levels.append((event.server.round, out.total()))

        @fedvul.on(events.UpdateArrived)
        def arrive(self, event):
            out[event.task.client] -= 1

    seconds = np.random.default_rng(0).uniform(1, 9, 12).tolist()
    chosen = asynchronous(*seconds, rounds=20, staleness_toleration=99, federate__sample_client_num=4, **keys)
    return levels, federate(list(range(12)), chosen, plugins=[Census])


@pytest.mark.parametrize("sampler", ["uniform", "group", "responsiveness"])
def test_a_round_of_clients_is_in_flight_after_every_broadcast(sampler):
    levels, run = in_flight(federate__sampler=sampler)
    assert set(dict(levels).values()) == {4} and len(levels) == 4 + 2 * 19
    assert times(run) == sorted(times(run))
    levels, _ = in_flight(federate__sampler=sampler, broadcast_manner="after_receiving")
    assert {level for _, level in levels[3:]} == {4} and len(levels) == 4 + 2 * 20 - 1


def test_overselection_starts_a_whole_round_each_time():
    assert [dict(in_flight(overselection=True)[0])[round] for round in (1, 2, 3, 9)] == [4, 6, 8, 12]


def choose(sampler, seconds, count, rng):
    server = SimpleNamespace(clients=list(seconds), response_times=seconds)
    handler = sampler.take_next_in_line if isinstance(sampler, Group) else sampler.favour_the_slow
    return handler(events.SelectClients(server, count, server.clients, rng))


def test_the_samplers_follow_response_times():
    rng = np.random.default_rng(0)
    drawn = Counter(choose(Responsiveness(), {1: 1.0, 2: 9.0}, 1, rng)[0] for _ in range(2000))
    assert drawn[2] / 2000 == approx(0.75, abs=0.03)
    group, seconds = Group(), {n: 100.0 * (n % 2) + n for n in range(1, 21)}
    evens, odds = list(range(2, 21, 2)), list(range(1, 21, 2))
    assert [choose(group, seconds, 10, rng) for _ in range(3)] == [evens, odds, evens]
    assert choose(Group(), {1: 5.0, 2: 1.0, 3: 9.0}, 2, rng) == [1, 2]  # fewer clients than bins


def test_a_few_of_many_are_drawn_by_the_same_weights():
    rng, sampler, seconds = np.random.default_rng(0), Responsiveness(), {n: 9.0 if n % 2 else 1.0 for n in range(600)}
    draws = [choose(sampler, seconds, 2, rng) for _ in range(1000)]
    assert all(first < second for first, second in draws)
    assert np.mean(np.array(draws) % 2) == approx(0.75, abs=0.03)


def test_every_update_that_a_round_takes_is_on_its_line_even_if_it_came_between_rounds():
    # Clients of one speed answer together, so most answers come while a round is being validated.
    def spoil(message):
        return [with_update(message, weight=0)]

    keys = asynchronous(*[1] * 7, 4, rounds=10, min_received_num=2, staleness_toleration=1)
    keys |= {"compress.dtype": "float16"}  # two tensors of 2 bytes, each with a scale of 4, and a buffer of 4
    records = federate(range(8), keys, communicator=tampering(spoil, victim=4)).records
    rejected = [len(record.get("rejected", ())) for record in records]
    taken = [len(record["clients"]) + record["dropped"] + bad for record, bad in zip(records, rejected, strict=True)]
    assert [record["bytes_up"] for record in records] == [16 * updates for updates in taken]
    assert sum(rejected) > 1 and sum(record["dropped"] for record in records) > 1


def test_updates_that_wait_together_can_end_hundreds_of_rounds():
    class ValidateOnce(fedvul.Method):
        name = "validate_once"

        @fedvul.on(events.Evaluate)
        def choose(self, event):
            return [250] if event.server.round == 1 else []

    keys = {"asyn.use": True, "asyn.min_received_num": 1, "asyn.staleness_toleration": 999, "clock.use": True}
    run = federate([1] * 250, keys | {"federate.total_round_num": 250}, plugins=[ValidateOnce])
    assert [record["staleness"] for record in run.records] == [[staleness] for staleness in range(250)]


def test_a_deadline_leaves_a_slow_client_out_until_it_answers():
    run = federate([2, 2, 100], timed(1, 1, 3.5, federate__round_deadline=2, federate__total_round_num=4))
    assert run.x == [1, 1.5, 1.75, 1.875]
    assert times(run) == approx([2, 3, 4, 6])
    assert "client 3: it missed federate.round_deadline" in run.records[0]["rejected"][0]
    assert "client 3: it is stale" in run.records[2]["rejected"][0]
    with pytest.raises(RunError, match=r"quorum is lost: round 1 has 1 usable updates of 3.*client 2: it missed"):
        federate([2, 2, 2], timed(1, 9, 9, federate__round_deadline=2))


def test_bad_updates_are_rejected_and_cannot_keep_a_run_going_for_ever():
    def spoil(message):
        return [with_update(message, weight=0)]

    keys = asynchronous(2, 1, rounds=2, min_received_num=1)
    run = federate([2, 100], keys, communicator=tampering(spoil))
    assert [xy(update.delta)[0] for updates in run.updates for update in updates] == [1, 0.5]
    with pytest.raises(RunError, match="too few usable updates"):
        federate([2, 100], keys, communicator=tampering(spoil, victim=None))


def test_a_real_run_is_repeatable_validated_every_round_and_resumable(small_run):
    keys = {"asyn.use": True, "asyn.staleness_toleration": 5, "clock.slow_clients_rate": 0.25}
    keys |= {"federate.total_round_num": 8, "federate.method": "moon,fedadam", "federate.sampler": "group"}
    keys |= {"ngram.bits": 10}
    first, second = small_run(keys), small_run(keys | {"federate.process_num": 2})
    assert first.model_sha256 == second.model_sha256
    assert all("val_roc_auc" in line and "val_round" not in line for line in first.history)
    longer = fedvul.resume(first.outdir, {"federate.total_round_num": 10})
    assert longer.summary["simulated_seconds"] > first.summary["simulated_seconds"] > 0


def test_a_scaffold_client_holds_the_control_that_the_server_has_counted(small_run):
    counted, gaps = Counter(), []

    @fedvul.register_method("watch_controls")
    @dataclass
    class Watch(fedvul.Method):
        client: Any = fedvul.scratch()

        @fedvul.on(fedvul.events.UpdateReceived)
        def count(self, event):
            counted[event.update.task.client] += float(event.update.parts["control_change"]["weight"].sum())

        @fedvul.on(fedvul.events.TaskReceived)
        def find_client(self, event):
            self.client = event.client

        @fedvul.hook("on_before_step")
        def compare(self, ctx):
            gaps.append(float(self.client.methods[0].own_control["weight"].sum()) - counted[self.client.address])

    # A fast client gets a second task in a round, which is dropped after its first was counted.
    keys = {"asyn.use": True, "asyn.broadcast_manner": "after_receiving", "asyn.min_received_num": 4, "ngram.bits": 8}
    keys |= {"federate.client_num": 5, "federate.sample_client_num": 4, "federate.total_round_num": 6}
    small_run(keys | {"federate.method": ["scaffold", "watch_controls"]})
    assert len(gaps) > 20 and gaps == pytest.approx([0] * len(gaps), abs=1e-4)
