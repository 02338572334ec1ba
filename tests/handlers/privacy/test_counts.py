"""What a site's validation counts show when it pools, hides or withholds them."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from fedvul.config.checks import check
from fedvul.config.loading import load_config
from fedvul.core.errors import InputError
from fedvul.core.messages import SERVER, Lost
from fedvul.handlers.privacy.counts import SharedCounts
from fedvul.handlers.protocol.messages import Validation
from fedvul.handlers.secure.fixed_point import CountLayout
from fedvul.handlers.secure.messages import Boxes, HiddenCounts, PublicKeys, Revealed, ValidateHidden
from fedvul.results.metrics.curves import Curve, histogram, pooled
from fedvul.runtime.deployment.thin_validation import validation_warnings
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.simulation.pools import InlineClients
from fedvul.runtime.training import rounds_for
from tests.conftest import SMALL_RUN, integration_but
from tests.handlers.quadratic import with_update
from tests.handlers.test_secure import SCHEMES, looks_uniform, relay

SEND, WITHHOLD, EARLIER = ("send", 1), ("withhold", 1), None


def tally(task, classes, logits, labels):
    problem = load_config({"data.task": task}).make_problem(classes)
    return problem, problem._tally(torch.tensor(logits), np.array(labels))


def test_neighbouring_bins_are_pooled_at_their_mean_and_a_short_tail_joins_the_last_group():
    counts = np.array([[1, 0, 1, 0, 0, 1, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0, 1, 0, 0, 1]])
    assert pooled(counts, 2).tolist() == [[0, 2, 0, 0, 0, 0, 0, 1, 0, 0], [0, 0, 0, 0, 0, 0, 0, 2, 0, 0]]
    assert pooled(counts, 1).tolist() == counts.tolist()


@pytest.mark.parametrize("least", [2, 5, 20])
def test_no_pool_is_small_and_pools_still_rank_as_the_scores_do(least):
    rng = np.random.default_rng(least)
    labels = rng.random(400) < 0.3
    scores = 1 / (1 + np.exp(-np.round(rng.normal(labels, 1), 2)))  # with ties
    coarse = pooled(histogram(scores, labels), least)
    assert coarse.sum(axis=0)[coarse.any(axis=0)].min() >= least
    assert coarse.sum(axis=1).tolist() == np.bincount(labels).tolist()
    assert Curve.of_histogram(coarse).roc_auc() == pytest.approx(roc_auc_score(labels, scores), abs=0.01)


def test_a_binary_confusion_matrix_splits_no_pool():
    odds, labels = [-3.0, -2.0, -1.0, -0.5, 1.0, 2.0], [0, 0, 0, 1, 0, 1]
    problem, counts = tally("binary", ("safe", "vulnerable"), [[0, one] for one in odds], labels)
    assert counts["confusion"].tolist() == [[3, 1], [1, 1]]
    assert problem.coarsened(counts, 3)["confusion"].tolist() == [[3, 1], [0, 2]]
    assert problem.coarsened(counts, 7) == {}


def test_a_rare_cwe_leaves_the_confusion_matrix_and_the_mean_loss_stays():
    logits, labels = np.eye(3)[[0, 0, 1, 1, 1, 2]].tolist(), [0, 0, 0, 1, 1, 2]
    problem, counts = tally("cwe", ("safe", "CWE-20", "CWE-79"), logits, labels)
    coarse = problem.coarsened(counts, 2)
    assert coarse["confusion"].tolist() == [[2, 1, 0], [0, 2, 0], [0, 0, 0]]
    assert coarse["scores"].sum(axis=1).tolist() == [3, 3]
    assert problem.judge(coarse).figures["avg_loss"] == pytest.approx(counts["loss"][0] / 6)
    assert problem.coarsened(counts, 4) == {}


def test_a_site_cannot_both_pool_its_scores_and_send_bands_of_length():
    with pytest.raises(InputError, match="shows single functions"):
        check(load_config({"data.type": "demo", "distribute.min_group": 5, "distribute.share_length_counts": True}))


def test_counts_are_summed_exactly_and_a_huge_loss_does_not_wrap_around():
    each = [{"n": np.array([[big, 1]], np.int32), "loss": np.array([loss])} for big, loss in ((10**9, 0.3), (7, 1e17))]
    layout = CountLayout(each[0])
    total = layout.counts(sum(map(layout.of_counts, each)))
    assert (total["n"].tolist(), total["n"].dtype) == ([[10**9 + 7, 2]], np.int32)
    assert total["loss"][0] == pytest.approx(2**30 + 0.3, abs=1e-6)


def validate(keys, *choices, change=lambda message: [message]):
    """Plays one round, with a client for each choice. `EARLIER` is one of a release that has no such choice."""
    recipe = {"federate.client_num": len(choices), "federate.total_round_num": 1, "ngram.bits": 10}
    experiment, heard = Experiment(load_config(SMALL_RUN | recipe | keys)), []
    federation, clients = experiment.federation, range(1, len(choices) + 1)

    def make_client(address, link):
        own = [SharedCounts(*choice)] if (choice := choices[address - 1]) else []
        return federation.make_client(experiment.data_of(experiment.shares[address], address), address, link, *own)

    communicator = relay(lambda message: heard.append(message) or change(message))
    link = communicator(InlineClients(make_client), {}, dict.fromkeys(clients, 1), None, None)
    rounds = rounds_for(federation.methods, federation.config.asyn, 1)
    link.run(server := federation.make_server(link, [rounds], clients))
    assert rounds.finished
    plain = {one.sender: one.payload.counts for one in heard if type(one.payload) is Validation and one.payload.counts}
    warnings = validation_warnings(federation, rounds.best, server)
    return SimpleNamespace(best=rounds.best, plain=plain, heard=heard, warnings=warnings, problem=federation.problem)


@pytest.fixture(scope="module")
def in_the_clear():
    """Updates are masked here too, so that the model is the same to the bit."""
    return validate(SCHEMES["masking"], *[EARLIER] * 4)


def assert_judged_on(run, clear, clients):
    total = {name: sum(clear.plain[client][name] for client in clients) for name in clear.plain[1]}
    _, figures, threshold, calibration = clear.problem.judge(total)
    assert calibration and (run.best.threshold, run.best.calibration) == (threshold, calibration)
    assert run.best.figures == pytest.approx(figures, abs=1e-7)


@pytest.mark.parametrize("scheme", integration_but(["masking"], list(SCHEMES)))
def test_the_server_sees_only_the_total_and_judges_as_in_the_clear(in_the_clear, scheme):
    run = validate(SCHEMES[scheme], *[SEND] * 4)
    assert_judged_on(run, in_the_clear, [1, 2, 3, 4])
    vectors = [one.payload.vector.numpy() for one in run.heard if type(one.payload) is HiddenCounts]
    assert len(vectors) == 4 and not run.plain and not run.warnings
    assert scheme == "ckks" or looks_uniform(vectors[0], 64)


def test_an_earlier_sites_plain_counts_join_the_hidden_sum_and_a_withholding_site_is_named(in_the_clear):
    run = validate(SCHEMES["masking"], SEND, EARLIER, ("summed", 1), WITHHOLD)
    assert_judged_on(run, in_the_clear, [1, 2, 3])
    assert list(run.plain) == [2] and run.warnings == [
        "The model was chosen without the validation counts of client 4."
    ]
    assert {one.receiver for one in run.heard if type(one.payload) is ValidateHidden} == {1, 3}


@pytest.mark.integration
def test_a_site_with_nobody_to_hide_among_sends_nothing(in_the_clear, caplog):
    run = validate(SCHEMES["masking"], SEND, EARLIER, EARLIER, ("send", 1000))
    assert_judged_on(run, in_the_clear, [2, 3])
    assert not any(type(one.payload) is HiddenCounts for one in run.heard)
    assert "would hold 1 of the 2 sites" in caplog.text and "fill no group" in caplog.text


@pytest.mark.integration
@pytest.mark.parametrize("phase", [PublicKeys, Boxes, HiddenCounts, Revealed])
def test_a_site_can_drop_out_of_the_sum_in_any_phase(in_the_clear, phase):
    seen = []

    def change(message):
        seen.extend([message] * (message.sender == 2 and type(message.payload) is phase))
        is_hit = len(seen) == (1 if phase is HiddenCounts else 2) and message is seen[-1]  # after the update's own
        return [replace(message, sender=SERVER, payload=Lost(2)) if is_hit else message]

    run = validate(SCHEMES["masking"], *[SEND] * 4, change=change)
    assert_judged_on(run, in_the_clear, [1, 2, 3, 4] if phase is Revealed else [1, 3, 4])


@pytest.mark.integration
@pytest.mark.parametrize("fault", ["shape", "mask", "negative count"])
def test_a_malformed_vector_costs_its_sender_and_a_false_one_is_never_judged(in_the_clear, fault):
    def change(message):
        if not (message.sender == 2 and type(message.payload) is HiddenCounts):
            return [message]
        vector = message.payload.vector.clone()
        vector[-1 if fault == "mask" else 0] -= 1000
        return [with_update(message, vector=vector[1:] if fault == "shape" else vector)]

    run = validate(SCHEMES["masking"], *[SEND] * 4, change=change)
    if fault == "shape":
        assert_judged_on(run, in_the_clear, [1, 3, 4])
    else:
        assert run.best.merit is None and "no validation counts" in run.warnings[0]


def test_without_any_counts_the_run_ends_and_says_what_the_model_lacks():
    run = validate({}, WITHHOLD, ("summed", 1))
    assert not run.plain and (run.best.round, run.best.threshold, run.best.calibration) == (1, 0.5, None)
    assert "with no calibration and a threshold of 0.5" in run.warnings[0]
