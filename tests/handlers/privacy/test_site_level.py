"""Clipping, central and local noise, NbAFL and their ledgers."""

import json

import numpy as np
import pytest
import torch

import fedvul
from fedvul.core.errors import InputError
from fedvul.handlers.privacy.ledger import Ledger, Terms, read_ledgers
from fedvul.runtime.checkpoint import Checkpoint
from tests.handlers.privacy.test_accountant import exact_gaussian_epsilon
from tests.handlers.quadratic import federate, xy

STILL = {"train.optimizer.lr": 1e-12, "federate.total_round_num": 1, "ngram.bits": 16}


@pytest.fixture
def quadratics(tmp_path):
    def run(centres, overrides, **options):
        (folder := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        log = federate(centres, {"outdir": str(folder), "federate.client_num": len(centres)} | overrides, **options)
        log.ledgers = read_ledgers(folder)
        return log

    return run


def last_weights(result):
    return Checkpoint(result.outdir / "checkpoint").server_state()["own"]["model"]["weight"]


def test_clipping_shortens_a_long_update_and_leaves_a_short_one(quadratics):
    log = quadratics([(6.0, 8.0), (0.6, 0.8)], {"federate.method": "clipping", "clipping.clip": 2})
    assert np.allclose([xy(update.delta) for update in log.updates[0]], [[1.2, 1.6], [0.3, 0.4]])


def test_a_clip_that_never_binds_is_fedavg(small_run, plain_run):
    assert small_run({"federate.method": "clipping", "clipping.clip": 1e9}).model_sha256 == plain_run.model_sha256


@pytest.mark.parametrize(("method", "sensitivity", "terms"), [("local_dp", 2 * 0.5, 4), ("central_dp", 0.5 / 4, 1)])
def test_the_noise_in_the_model_keeps_to_the_exact_gaussian_bound(small_run, method, sensitivity, terms):
    chosen = {"federate.method": method, f"{method}.epsilon": 2, f"{method}.clip": 0.5, "federate.ignore_weight": True}
    result = small_run(STILL | chosen)
    measured = float(last_weights(result).std()) * terms**0.5 / sensitivity
    assert 1.75 < exact_gaussian_epsilon(measured, 1, 1e-5) < 2
    assert [ledger["noise_multiplier"] for ledger in read_ledgers(result.outdir)] == pytest.approx([measured] * 4, 0.02)


def test_central_noise_hides_the_heaviest_site(small_run):
    uneven = {"federate.ignore_weight": False, "data.splitter": "lda", "data.splitter_args.alpha": 0.5}
    result = small_run(STILL | uneven | {"federate.method": "central_dp"})
    sizes = [client["train_samples"] for client in result.summary["clients"]]
    wanted = read_ledgers(result.outdir)[0]["noise_multiplier"] * max(sizes) / sum(sizes)
    assert max(sizes) > 1.1 * np.mean(sizes) and float(last_weights(result).std()) == pytest.approx(wanted, 0.02)


@pytest.mark.parametrize("method", ["local_dp", "central_dp", "dpsgd", "nbafl"])
def test_a_run_stops_before_the_budget_is_passed_and_more_rounds_buy_nothing(small_run, method):
    chosen = {"federate.method": method, f"{method}.epsilon": 4, f"{method}.releases": 2, "ngram.bits": 8}
    result = small_run(chosen)
    assert len(result.history) == 2
    assert len(fedvul.resume(result.outdir, {"federate.total_round_num": 9}).history) == 2
    for ledger in read_ledgers(result.outdir):
        assert ledger["releases"] == 2 and 3.98 < ledger["epsilon_spent"] <= 4 and ledger["unit"]


def test_a_site_is_charged_only_for_the_rounds_that_it_trains_in(small_run):
    result = small_run({"federate.method": "local_dp", "federate.sample_client_num": 2, "ngram.bits": 8})
    for ledger in read_ledgers(result.outdir):
        assert ledger["releases"] == sum(ledger["client"] in line["clients"] for line in result.history)


@pytest.mark.parametrize("method", ["local_dp", "central_dp", "dpsgd"])
def test_a_run_killed_after_its_last_charge_resumes_to_the_same_model_and_spend(small_run, method, monkeypatch):
    chosen = {"federate.method": method, "ngram.bits": 8}
    whole, commit = small_run(chosen), Checkpoint.commit

    def die_in_round_three(self, round, state):
        if round == 3:
            raise MemoryError
        commit(self, round, state)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Checkpoint, "commit", die_in_round_three)
        small_run(chosen)
    broken = whole.outdir.with_name("run-1")
    assert read_ledgers(broken) == read_ledgers(whole.outdir) != []
    assert fedvul.resume(broken).model_sha256 == whole.model_sha256
    assert read_ledgers(broken) == read_ledgers(whole.outdir)


@pytest.mark.parametrize("method", ["local_dp", "central_dp"])
def test_a_lost_or_older_ledger_is_no_new_budget(small_run, method):
    keys = {"federate.method": method, f"{method}.releases": 3, "federate.total_round_num": 1, "ngram.bits": 8}
    folder = small_run(keys).outdir
    older = (path := folder / "privacy/client_2.json").read_bytes()
    fedvul.resume(folder, {"federate.total_round_num": 2})
    latest = path.read_bytes()
    for spoil in (path.unlink, lambda: path.write_bytes(older)):
        spoil()
        with pytest.raises(InputError, match=r"client_2\.json is missing or out of date"):
            fedvul.resume(folder, {"federate.total_round_num": 9})
    path.write_bytes(latest)
    assert len(fedvul.resume(folder, {"federate.total_round_num": 9}).history) == 3


def test_a_task_beyond_the_budget_is_declined(small_run):
    @fedvul.register_method("draws_twice")
    class DrawsTwice(fedvul.Method):
        deltas = []

        @fedvul.on(fedvul.events.SelectClients)
        def select(self, event):
            return [1, 1]

        @fedvul.on(fedvul.events.UpdateReceived)
        def note(self, event):
            self.deltas.append(event.update.delta["weight"])

    result = small_run({"federate.method": ["draws_twice", "local_dp"], "ngram.bits": 8})
    assert [line["clients"] for line in result.history] == [[1, 1], [1]]
    assert not torch.equal(*DrawsTwice.deltas[:2])
    assert read_ledgers(result.outdir)[0]["releases"] == 3 and "privacy budget" in result.history[1]["rejected"][0]


def test_fresh_noise_is_charged_again_when_a_round_is_repeated(tmp_path):
    def opened(allowed=3, terms=Terms("local_dp", "a site", 1.0, 1e-5)):  # noqa: B008
        return Ledger.open(tmp_path / "site.json", 1, terms, allowed, seeded=False)

    noise = opened().noise_multiplier
    assert [opened(allowed).charge(round=1) for allowed in (3, 50, 50, 50)] == [True, True, True, False]
    assert opened(50).left_after(0) == 0 and opened(50).noise_multiplier == noise
    with pytest.raises(InputError, match=r"opened with epsilon 1\.0, which would now be 2\.0"):
        opened(terms=Terms("local_dp", "a site", 2.0, 1e-5))
    for content, message in (({"format_version": 2}, "Upgrade"), ({"format_version": 1}, "damaged")):
        (tmp_path / "site.json").write_text(json.dumps(content))
        with pytest.raises(InputError, match=message):
            opened()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"federate.method": ["dpsgd", "local_dp"]}, "dpsgd needs.*local_dp"),
        ({"federate.method": ["scaffold", "local_dp"]}, "scaffold needs.*local_dp"),
        ({"federate.method": ["fedcross", "central_dp"]}, "fedcross needs.*central_dp"),
        ({"federate.method": "central_dp", "compress.top_k": 0.1}, "central_dp needs.*compress.top_k"),
        ({"federate.method": "central_dp", "asyn.use": True}, "central_dp needs.*asyn.use"),
        ({"federate.method": "dpsgd", "model.type": "reveal"}, "dpsgd needs"),
        ({"federate.method": "dpsgd", "dpsgd.epsilon": 1e-6}, "dpsgd.epsilon 1e-06 is too small"),
        ({"federate.method": "dpsgd", "dpsgd.delta": 1}, "dpsgd.delta"),
    ],
)
def test_what_cannot_be_protected_is_refused_before_training(small_run, overrides, message):
    with pytest.raises(InputError, match=message):
        small_run(overrides)


@pytest.mark.parametrize("method", ["local_dp", "central_dp", "dpsgd"])
def test_running_statistics_are_refused(quadratics, method):
    with pytest.raises(InputError, match="statistic"):
        quadratics([1, 2], {"federate.method": method})


def test_nbafl_without_noise_or_clamp_is_fedprox(quadratics):
    work = {"train.local_update_steps": 3, "federate.total_round_num": 4}
    quiet = {"federate.method": "nbafl", "nbafl.constant": 0, "nbafl.w_clip": 1e9, "nbafl.mu": 0.3}
    proximal = quadratics([1, 5], work | {"federate.method": "fedprox", "fedprox.mu": 0.3})
    assert np.array_equal(quadratics([1, 5], work | quiet).models, proximal.models)


def test_nbafl_clamps_each_weight(quadratics):
    log = quadratics([(1.0, -8.0)], {"federate.method": "nbafl", "nbafl.constant": 0})
    assert log.models[0].tolist() == [0.5, -1.0] and log.ledgers[0]["delta"] is None


@pytest.mark.parametrize(("rounds", "broadcast"), [(8, 0), (10, 6)])
def test_nbafl_adds_federatedscopes_noise(small_run, rounds, broadcast):
    """Four of four clients: the server adds noise only beyond 4 * 4 ** 0.5 rounds."""
    result = small_run(STILL | {"nbafl.use": True, "nbafl.releases": 1, "federate.total_round_num": rounds})
    sizes = np.array([client["train_samples"] for client in result.summary["clients"]])
    uploads = 30 / (sizes * 100) * sizes / sizes.sum()
    wanted = np.linalg.norm([*uploads, 2 * 30 * broadcast / (4 * 100 * sizes.min())])
    assert float(last_weights(result).std()) == pytest.approx(wanted, 0.02)


@pytest.mark.slow
def test_deployed_sites_draw_their_own_noise_and_keep_their_own_ledgers(small_run):
    chosen = {"federate.method": "dpsgd", "federate.mode": "distributed", "federate.client_num": 2, "ngram.bits": 8}
    first, second = small_run(chosen), small_run(chosen)
    assert first.model_sha256 != second.model_sha256
    assert [(one["releases"], one["noise_from"]) for one in read_ledgers(first.outdir)] == [
        (3, "the operating system")
    ] * 2
    assert len(fedvul.resume(first.outdir, {"federate.total_round_num": 5}).history) == 3
