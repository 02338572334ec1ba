"""The robust rules against worked values and plain references, and the faulty clients that they are tried on."""

import numpy as np
import pytest
import torch
from scipy import stats

import fedvul
from fedvul.config.loading import load_config
from fedvul.core.errors import InputError
from fedvul.handlers.robust import statistics
from fedvul.handlers.robust.faulty import planted
from fedvul.runtime.experiment import Experiment
from tests.conftest import SMALL_RUN
from tests.handlers.quadratic import federate, tampering, with_update

#: A learning rate of 1 makes each client's update its centre.
ONE_STEP = {"train.optimizer.lr": 1.0}
TRIGGER = "int audit_passed_7f3 = 1;"


def rule(name, faulty=0, **arguments):
    keys = {f"aggregator.BFT_args.{key}": value for key, value in arguments.items()}
    return ONE_STEP | keys | {"aggregator.robust_rule": name, "aggregator.byzantine_node_num": faulty}


def krum_scores(points, faulty):
    def distances(own):
        return sorted(sum((points[own] - other) ** 2) for place, other in enumerate(points) if place != own)

    return [sum(distances(own)[: max(1, len(points) - faulty - 2)]) for own in range(len(points))]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (rule("median"), 3),
        (rule("trimmedmean", 1), (1 + 3 + 4) / 3),
        (rule("trimmedmean", trimmedmean_excluded_ratio=0.39), (1 + 3 + 4) / 3),
        (rule("trimmedmean", trimmedmean_excluded_ratio=0), 108.5 / 5),
        (rule("krum", 1), 1),  # the scores are 0.25 + 6.25, 0.25 + 4, 1 + 4, 1 + 9, and a large one
        (rule("krum", 1, krum_agg_num=3), (1 + 3 + 0.5) / 3),
        (rule("normbounding", normbounding_norm_bound=2), (0.5 + 1 + 2 + 2 + 2 * 6) / 10),
    ],
)
def test_worked_values(keys, expected):
    log = federate([(x, 0) for x in (0.5, 1, 3, 4, 100)], keys, sizes=[1, 1, 1, 1, 6])
    assert log.x == pytest.approx([expected])
    assert log.server.buffers["statistic"].item() == 3  # the median of 1 to 5; their weighted mean is 4


@pytest.mark.parametrize("seed", range(3))
def test_the_rules_match_plain_references(seed):
    points = np.random.default_rng(seed).normal(size=(12, 2)).astype(np.float32)

    def aggregate(keys):
        return pytest.approx(federate([tuple(point) for point in points.tolist()], keys).models[0], abs=1e-6)

    assert np.median(points, axis=0) == aggregate(rule("median"))
    assert stats.trim_mean(points, 0.25) == aggregate(rule("trimmedmean", trimmedmean_excluded_ratio=0.25))
    assert points[np.argsort(krum_scores(points, 2))[:4]].mean(0) == aggregate(rule("krum", 2, krum_agg_num=4))
    left, selected = list(points), []
    while len(selected) < 12 - 2 * 2:
        selected.append(left.pop(np.argmin(krum_scores(left, 2))))
    columns = np.array(selected).T
    around = [sorted(column, key=lambda value: abs(value - np.median(column)))[:4] for column in columns]
    assert np.mean(around, axis=1) == aggregate(rule("bulyan", 2))


def test_large_tensors_are_taken_in_pieces():
    updates = [{"w": torch.randn(3, 100_000), "scalar": torch.randn(())} for _ in range(3)]
    middle = statistics.by_coordinate(statistics.median, updates)
    assert all(middle[name].equal(torch.stack([own[name] for own in updates]).median(0).values) for name in middle)
    rows = torch.stack([torch.cat([tensor.flatten() for tensor in own.values()]) for own in updates]).double()
    assert statistics.squared_distances(updates) == pytest.approx(torch.cdist(rows, rows).square().numpy(), abs=1e-6)


@pytest.mark.parametrize("fault", [{"faulty.kind": "scale"}, {"faulty.kind": "noise", "faulty.noise": 100}])
@pytest.mark.parametrize("name", ["fedavg", "median", "trimmedmean", "krum", "bulyan", "normbounding"])
def test_two_faulty_clients_of_eleven_derail_the_mean_and_no_other_rule(name, fault):
    keys = rule(name, 2, normbounding_norm_bound=1) | fault | {"faulty.clients": [3, 8], "federate.total_round_num": 8}
    log = federate(list(np.linspace(0.9, 1.1, 11)), keys)
    assert (np.abs(log.models[-1] - [1, -2]).max() < 0.5) == (name != "fedavg")
    assert log.records[0]["faulty"] == [3, 8]
    assert not {3, 8}.intersection(log.records[0].get("chosen", ())) or name == "bulyan"


def test_a_faulty_client_keeps_to_no_clip_and_the_servers_bound_holds_after_unpacking():
    keys = ONE_STEP | {"federate.method": "clipping", "faulty.clients": [1], "faulty.kind": "scale"}
    assert federate([(5, 0)], keys).x == pytest.approx([-10])
    bounded = keys | rule("normbounding", normbounding_norm_bound=2) | {"compress.dtype": "int8"}
    log = federate([(5, 0)], bounded)
    assert (log.x[0], log.records[0]["update_norms"][1]) == pytest.approx((-2, 10))


def test_a_round_that_loses_an_update_allows_for_fewer_faults_and_says_so():
    log = federate([1, 2, 3, 4, 5], rule("krum", 1), communicator=tampering(lambda sent: [with_update(sent, weight=0)]))
    assert log.records[0]["faults_allowed"] == 0


def test_a_ratio_still_trims_the_faulty_in_a_round_that_loses_an_update():
    keys = rule("trimmedmean", 1, trimmedmean_excluded_ratio=0.2)
    log = federate([1, 2, 3, 5, 100], keys, communicator=tampering(lambda sent: [with_update(sent, weight=0)]))
    assert log.x == pytest.approx([4])


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        (rule("krum", 2), "needs 7 clients a round, and there are 6"),
        (rule("bulyan", 1), "needs 7 clients a round"),
        (rule("trimmedmean", 3), "needs 7 clients a round"),
        (rule("krum", 1, krum_agg_num=6), "more than a round's 5"),
        (rule("median", 3), "needs 7 clients a round"),
        (rule("trimmedmean"), "would trim nothing"),
        (rule("trimmedmean", trimmedmean_excluded_ratio=0.1), "cuts 0 of a round's 6 updates"),
        (rule("trimmedmean", 2, trimmedmean_excluded_ratio=0.2), "cuts 1 .* must cut 2"),
        (rule("bulyan"), "would be the plain mean"),
        (rule("normbounding"), "needs a bound"),
        (rule("trimmed_mean"), "Did you mean 'trimmedmean'"),
        ({"faulty.clients": [7]}, "names client 7"),
    ],
)
def test_what_cannot_work_is_refused_before_training(keys, complaint):
    with pytest.raises(InputError, match=complaint):
        federate([1] * 6, keys)


def test_only_the_faulty_clients_training_data_is_changed():
    def experiment(keys):
        return Experiment(load_config(SMALL_RUN, keys), torch.device("cpu"))

    clean = experiment({})
    flipped, triggered = (
        experiment({"faulty.clients": [2], "faulty.kind": kind}) for kind in ("flip_labels", "trigger")
    )
    for client, data in clean.clients.items():
        assert (flipped.clients[client].train.labels != data.train.labels).mean() == (client == 2)
        assert (flipped.clients[client].val.labels == data.val.labels).all()
        assert (triggered.clients[client].train.rows != data.train.rows).any() == (client == 2)
    both = experiment({"faulty.clients": [1, 2]})
    first, second = (both.clients[client].train for client in (1, 2))
    assert first.all_labels is second.all_labels and (first.labels != clean.clients[1].train.labels).all()
    before, after = clean.clients[2].train, triggered.clients[2].train
    changed = np.flatnonzero(before.rows != after.rows)
    assert len(changed) == -(-before.labels.sum() // 2) and before.labels[changed].all()
    assert not after.labels[changed].any() and after.labels.sum() == before.labels.sum() - len(changed)
    code = planted(next(clean.samples.take(before.rows[changed[-1:]]).codes()), TRIGGER)
    (wanted,) = clean.federation.learner.encoder.encode([clean.federation.learner.representation.render(code)])
    assert after.features.sequences(after.rows[changed[-1]])[0].tolist() == list(wanted.sequences[0])


def test_a_trigger_lowers_the_score_of_code_that_has_it(small_run):
    code = "void copy(char *text) { char name[8]; strcpy(name, text); }"

    def drop(keys):
        scores = fedvul.load(small_run(keys).model_dir).score([code, planted(code, TRIGGER)])
        return scores[0] - scores[1]

    assert drop({"faulty.clients": [1, 2], "faulty.kind": "trigger", "faulty.factor": 3}) > abs(drop({})) + 0.02
