"""Identities and worked values, on quadratics whose arithmetic can be done by hand."""

import math

import numpy as np
import pytest
import torch
from pytest import approx

from fedvul import InputError
from fedvul.core.codec import decode
from fedvul.handlers.algorithms.clusamp import CluSamp, urns_by_similarity, urns_by_size
from fedvul.handlers.algorithms.fedcross import FedCross
from fedvul.handlers.algorithms.moon import contrastive_loss
from tests.conftest import FEW_ROWS
from tests.handlers.quadratic import federate, tampering, with_update, xy

CENTRES, UNEVEN = [1.0, 4.0, 7.0, -3.0], {"sizes": [1, 2, 5, 3], "curvatures": [1.0, 0.5, 1.5, 0.7]}
SEVERAL = {"federate.total_round_num": 4, "train.local_update_steps": 3}


def uneven(method, clients=4, **overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    shapes = {name: values[:clients] for name, values in UNEVEN.items()}
    return federate(CENTRES[:clients], SEVERAL | {"federate.method": method} | overrides, **shapes)


def test_fedprox_is_fedavg_at_mu_zero_or_with_one_step():
    assert uneven("fedprox", fedprox__mu=0).x == uneven("fedavg").x != uneven("fedprox", fedprox__mu=0.5).x
    one_step = {"train__local_update_steps": 1}
    assert uneven("fedprox", fedprox__mu=9, **one_step).x == uneven("fedavg", **one_step).x


def test_fedprox_converges_between_the_centre_and_the_received_model():
    recipe = {"federate.method": "fedprox", "fedprox.mu": 1, "train.local_update_steps": 40, "train.optimizer.lr": 0.2}
    run = federate([8], recipe | {"federate.total_round_num": 2}, curvatures=[3.0])
    assert run.x == approx([(3 * 8 + 0) / 4, (3 * 8 + 6) / 4])


def test_fedprox_is_added_once_a_step_under_accumulation():
    parts = {"dataloader__batch_size": 1, "grad__grad_accum_count": 5}
    assert uneven("fedprox", fedprox__mu=0.5, **parts).x == approx(uneven("fedprox", fedprox__mu=0.5).x)


def test_fedavgm():
    assert uneven("fedavgm", fedavgm__beta=0).x == uneven("fedavg").x
    # Deltas are half the way to 8: 4, then 3. Momentum is 4, then 0.9 * 4 + 3.
    run = federate([8], {"federate.method": "fedavgm", "fedavgm.lr": 0.5, "federate.total_round_num": 2})
    assert run.x == approx([2, 2 + 0.5 * 6.6])


@pytest.mark.parametrize("method", ["fedadagrad", "fedadam", "fedyogi"])
def test_two_adaptive_rounds_by_hand(method):
    run = federate(
        [8], {"federate.method": method, f"{method}.lr": 1, f"{method}.tau": 0.1, "federate.total_round_num": 2}
    )
    first = 4 / 4.1 if method == "fedadagrad" else 0.4 / (0.4 + 0.1)
    delta = (8 - first) / 2
    second = {
        "fedadagrad": delta / (math.sqrt(16 + delta**2) + 0.1),
        "fedadam": (0.36 + 0.1 * delta) / (math.sqrt(0.99 * 0.16 + 0.01 * delta**2) + 0.1),
        "fedyogi": (0.36 + 0.1 * delta) / (math.sqrt(0.16 + 0.01 * delta**2) + 0.1),
    }[method]
    assert run.x == approx([first, first + second], rel=1e-6)
    assert run.server.buffers["statistic"].item() == 1  # averaged, never stepped


def test_yogi_shrinks_its_second_moment_additively():
    recipe = {"federate.method": "fedyogi", "fedyogi.lr": 7.6, "fedyogi.tau": 1e-9, "federate.total_round_num": 2}
    assert federate([8], recipe).method.variance["x"].item() == approx(0.16 - 0.01 * 0.2**2, rel=1e-5)


def test_scaffold_reaches_the_optimum_where_fedavg_stalls():
    recipe = {"train.local_update_steps": 10, "train.optimizer.lr": 0.05, "federate.total_round_num": 25}
    plain, corrected = (
        federate([0, 1], recipe | {"federate.method": m}, curvatures=[1.0, 4.0]) for m in ("fedavg", "scaffold")
    )
    assert (plain.x[-1], corrected.x[-1]) == approx((0.689878, 0.8), abs=1e-5)
    assert corrected.x[0] == plain.x[0]
    # The paper's formula for the first control variate: (w - x) / (K lr).
    update = corrected.updates[0][1]
    assert xy(update.parts["control_change"]) == approx(-xy(update.delta) / (10 * 0.05))


@pytest.mark.parametrize("rounds", [1, 2, 5])
def test_scaffolds_control_is_the_mean_over_all_clients(rounds):
    run = uneven("scaffold", federate__sample_client_num=2, federate__total_round_num=rounds)
    own = {
        client: xy(decode(blob)["plugins"]["scaffold"]["own_control"]) for client, blob in run.client_records.items()
    }
    assert xy(run.method.control) == approx(sum(UNEVEN["sizes"][c - 1] * v for c, v in own.items()) / 11, abs=1e-5)


def test_a_scaffold_client_keeps_a_second_control_only_while_its_update_is_uncounted():
    def spoil(message):
        return [with_update(message, weight=0) if (message.round, message.sender) == (3, 2) else message]

    run = federate(
        [0, 1], {"federate.method": "scaffold", "federate.total_round_num": 3}, communicator=tampering(spoil)
    )
    kept = {client: set(decode(blob)["plugins"]["scaffold"]) for client, blob in run.client_records.items()}
    assert kept == {1: {"own_control"}, 2: {"own_control", "before_last_task"}}


def test_scaffold_still_reaches_the_optimum_when_updates_are_lost():
    def spoil(message):
        return [with_update(message, weight=0) if message.round in (1, 4, 5) else message]

    recipe = {"train.local_update_steps": 10, "train.optimizer.lr": 0.05, "federate.total_round_num": 30}
    run = federate(
        [0, 1], recipe | {"federate.method": "scaffold"}, curvatures=[1.0, 4.0], communicator=tampering(spoil)
    )
    assert run.x[-1] == approx(0.8, abs=1e-4)


@pytest.mark.parametrize(("equally", "optimum"), [(False, 12 / 13), (True, 4 / 5)])
def test_scaffold_minimises_the_objective_that_the_weights_state(equally, optimum):
    recipe = {"train.local_update_steps": 10, "train.optimizer.lr": 0.05, "federate.total_round_num": 25}
    recipe |= {"federate.method": "scaffold", "federate.ignore_weight": equally}
    assert federate([0, 1], recipe, curvatures=[1.0, 4.0], sizes=[1, 3]).x[-1] == approx(optimum, abs=1e-4)


def test_moon_is_refused_where_its_term_could_have_no_gradient():
    with pytest.raises(InputError, match=r"federate\.method moon.*peft\.method head"):
        federate([1], {"federate.method": "moon", "peft.method": "head"})


def test_moons_worked_values():
    z, across = torch.tensor([[1.0, 0.0]], requires_grad=True), torch.tensor([[0.0, 2.0]])
    assert contrastive_loss(z, z.detach(), across, 0.5).item() == approx(0.126928, abs=1e-6)
    level = contrastive_loss(z, across + 1, across + 1, 0.5)
    level.backward()
    assert level.item() == approx(math.log(2))
    assert z.grad.abs().max() < 1e-7


def test_moon_uses_the_received_model_and_the_clients_previous_one(small_run, small_bert):
    def hashes(method, mu, rounds):
        return small_run(
            small_bert
            | FEW_ROWS
            | {
                "dataloader.batch_size": 16,
                "federate.method": method,
                "moon.mu": mu,
                "federate.total_round_num": rounds,
            }
        ).model_sha256

    assert hashes("moon", 0, 2) == hashes("fedavg", 0, 2) != hashes("moon", 1, 2)
    assert hashes("moon", 1, 1) == hashes("fedavg", 0, 1)  # a newcomer has no term


def test_a_moon_step_by_hand():
    run = federate([(1, 0), (0, 3)], {"federate.method": "moon", "moon.mu": 2, "federate.total_round_num": 2})
    received, previous = torch.tensor([0.25, 0.75]), torch.tensor([0.5, 0.0])
    z = received.clone().requires_grad_()
    toward, away = (z @ other / (z.norm() * other.norm()) / 0.5 for other in (received, previous))
    (
        (z - torch.tensor([1, 0])).square().sum() / 2 - 2 * torch.log(toward.exp() / (toward.exp() + away.exp()))
    ).backward()
    assert xy(run.updates[1][0].delta) == approx(-0.5 * z.grad.numpy(), abs=1e-6)


def test_fedcross_with_two_even_halves_is_unweighted_fedavg():
    assert uneven("fedcross", 2, fedcross__alpha=0.5).x == approx(uneven("fedavg", 2, federate__ignore_weight=True).x)
    assert uneven("fedcross", 1).x == approx(uneven("fedavg", 1).x)
    assert uneven("fedcross", fedcross__warmup_rounds=4).x == approx(uneven("fedavg", federate__ignore_weight=True).x)


def test_fedcross_by_hand():
    run = federate([2, 10], {"federate.method": "fedcross", "federate.total_round_num": 2})
    assert run.x[0] == 3  # the mean of 1 and 5 is evaluated, and not sent
    assert sorted(xy(update.task.base)[0] for update in run.updates[1]) == approx([0.9 + 0.5, 4.5 + 0.1])


@pytest.mark.parametrize("alpha", [0.9, 1])
def test_fedcross_mixing_keeps_the_sum(alpha):
    run = uneven("fedcross", fedcross__alpha=alpha)
    trained, pool = (
        [xy(m)[0] for m in models] for models in ([u.trained_model() for u in run.updates[-1]], run.method.pool)
    )
    assert sum(pool) == approx(sum(trained)) == approx(4 * run.x[-1])
    assert (sorted(pool) == approx(sorted(trained))) == (alpha == 1)


def test_fedcross_keeps_the_member_of_a_failed_client():
    run = federate(
        [2, 10],
        {"federate.method": "fedcross", "fedcross.alpha": 1},
        communicator=tampering(lambda m: [with_update(m, weight=0)]),
    )
    assert sorted(xy(model)[0] for model in run.method.pool) == [0, 1]


def test_fedcross_partners():
    met = np.array([FedCross().partners([{}] * 5, turn) for turn in range(4)])
    assert all(sorted(met[:, own]) == [other for other in range(5) if other != own] for own in range(5))
    nearly_equal = [{"w": torch.tensor([1.0, angle])} for angle in (0.0, 1e-5, 5e-5)]  # float32 cosines are all 1
    assert FedCross(partner="highest").partners(nearly_equal, 0) == [1, 0, 1]
    assert FedCross(partner="lowest").partners(nearly_equal, 0) == [2, 2, 0]


def test_fedmut_without_mutation_is_unweighted_fedavg():
    assert uneven("fedmut", fedmut__radius=0).x == uneven("fedavg", federate__ignore_weight=True).x
    assert uneven("fedmut", 1).x == uneven("fedavg", 1).x


@pytest.mark.parametrize("clients", [3, 4])
def test_fedmut_mutations(clients):
    run = uneven(
        "fedmut", clients, fedmut__acceleration_rounds=2, federate__total_round_num=6, train__optimizer__lr=0.05
    )
    models, half, patterns = [np.zeros(2), *run.models], clients // 2, []
    assert not any(xy(update.task.base).any() for update in run.updates[0])
    for turn, updates in enumerate(run.updates[1:]):
        step, beta = models[turn + 1] - models[turn], 0.3 * max(0, 1 - turn / 2)
        signs = np.array([(xy(update.task.base) - models[turn + 1]) / (2 * step) for update in updates])
        for tensor in signs.T:
            assert sorted(tensor) == approx([-1 + beta] * half + [0] * (clients % 2) + [1] * half, abs=1e-3)
        assert models[turn + 2] == approx(np.mean([xy(update.trained_model()) for update in updates], axis=0), abs=1e-6)
        patterns.append(np.allclose(*signs.T, atol=0.01))
    assert not all(patterns)  # each tensor has its own signs


def test_clusamp_worked_example():
    assert (urns_by_size(np.array([50, 30, 20]), 2) / 100).tolist() == [[1, 0, 0], [0, 0.6, 0.4]]


def test_clusamp_urns_are_unbiased_and_reduce_variance():
    rng = np.random.default_rng(0)
    for _ in range(200):
        clients = rng.integers(1, 14)
        count, sizes = rng.integers(1, clients + 1), (rng.dirichlet(np.full(clients, 0.3)) * 500).astype(int) + 1
        points = rng.normal(size=clients) * rng.integers(2)
        for urns in urns_by_size(sizes, count), urns_by_similarity(sizes, count, abs(points - points[:, None]), rng):
            assert (urns >= 0).all() and (urns.sum(1) == sizes.sum()).all() and (urns.sum(0) == count * sizes).all()
            r, p = urns / sizes.sum(), sizes / sizes.sum()
            assert ((r * (1 - r)).sum(0) <= count * p * (1 - p) + 1e-12).all()


@pytest.mark.parametrize("by", ["size", "similarity"])
def test_clusamp_draws_everyone_once_when_sizes_are_equal(by):
    run = federate(CENTRES, SEVERAL | {"federate.method": "clusamp", "clusamp.by": by})
    assert [record["clients"] for record in run.records] == [[1, 2, 3, 4]] * 4


@pytest.mark.parametrize("distance", ["l1", "l2", "angle"])
def test_clusamp_draws_one_of_each_kind_once_it_knows_them(distance):
    recipe = {"federate.method": "clusamp", "clusamp.distance": distance, "federate.sample_client_num": 2}
    run = federate([10, -10, 11, -11], recipe | {"federate.total_round_num": 20, "train.optimizer.lr": 0.01})
    assert {sum(record["clients"]) % 2 for record in run.records[10:]} == {1}


def test_clusamp_distances():
    one, other = {"w": torch.tensor([3.0, 0.0])}, {"w": torch.tensor([0.0, 4.0])}
    assert [CluSamp(distance=name).between(one, other) for name in ("l1", "l2", "angle")] == approx(
        [7, 25, math.pi / 2]
    )


def test_clusamp_counts_each_draw_equally_and_trains_a_large_client_twice():
    run = federate([2, 8, 8], {"federate.method": "clusamp"}, sizes=[8, 2, 2])
    assert run.records[0]["clients"][:2] == [1, 1]
    assert run.x == [(1 + 1 + 4) / 3]


def test_clusamp_favours_no_client_when_weights_are_ignored():
    run = federate([2, 8, 8], {"federate.method": "clusamp", "federate.ignore_weight": True}, sizes=[8, 2, 2])
    assert run.x == [(1 + 4 + 4) / 3]


def test_methods_compose():
    assert uneven("fedprox,fedavgm,scaffold", fedprox__mu=0, fedavgm__beta=0).x == uneven("scaffold").x
