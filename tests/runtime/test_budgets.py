"""A deployed site's privacy budget, across a restart of the server."""

import signal

import pytest

from tests.runtime.parties import WITNESS, wait_until


@pytest.mark.slow
@pytest.mark.parametrize(("methods", "rounds"), [("dpsgd,witness", 3), ("dpsgd,masking,witness", 2)])
def test_a_repeated_round_costs_a_release_only_if_it_is_trained_again(deployment, methods, rounds):
    deployment.recipe |= WITNESS | {"federate.method": methods}
    (deployment.folder / "kill-server-2-2").touch()
    server, *sites = deployment.server(), *map(deployment.site, (1, 2, 3))
    assert server.status() == -signal.SIGKILL
    server.start()
    assert server.summary["rounds"] == rounds
    for site in sites:
        (ledger,) = site.summary["privacy"]
        assert ledger["releases"] == 3 and ledger["epsilon_spent"] <= 8


STAGED = {"model.type": "reveal", "data.representation": "cpg", "reveal.buckets": 64}


@pytest.mark.parametrize(
    ("method", "keys"),
    [
        pytest.param("local_dp", {"eval.freq": 0}, marks=pytest.mark.integration),
        pytest.param("central_dp", {}, marks=pytest.mark.slow),
        pytest.param("local_dp", STAGED | {"federate.total_round_num": 6}, marks=pytest.mark.slow),
    ],
)
def test_a_server_that_restarts_while_it_hands_a_spent_runs_model_over_serves_the_last_site(deployment, method, keys):
    deployment.recipe |= WITNESS | {"federate.method": f"{method},witness", f"{method}.releases": 1} | keys
    deployment.recipe |= {"distribute.compare": False}
    if "model.type" in keys:
        del deployment.recipe["ngram.bits"]
    (deployment.folder / "kill-at-outcome-3").touch()
    server, *served, last = deployment.server(), *map(deployment.site, (1, 2, 3))
    assert last.status() == -signal.SIGKILL
    wait_until(lambda: len(list((server.outdir / "checkpoint").glob("handover-[12].*"))) == 2)
    for party in (server, *served):
        party.kill()
    server.start()
    last.start()
    assert server.weights == last.weights == (served[0].outdir / "model" / "weights.safetensors").read_bytes()
    assert (server.summary["rounds"], server.summary["best_round"], len(server.summary["clients"])) == (1, 1, 3)
