"""A model of 17 MB is large enough for the server to keep updates and idle weights in mapped files."""

import signal

import pytest

from tests.runtime.parties import WITNESS


@pytest.mark.integration
def test_mapped_tensors_give_the_same_model_through_a_restart(deployment, undisturbed):
    deployment.provision(revoked=["site-3"])
    deployment.recipe |= WITNESS | {"federate.method": "fedavg,witness", "federate.client_num": 2, "ngram.bits": 22}
    deployment.recipe |= {"distribute.compare": False, "report.html": False, "distribute.heartbeat": 10}
    (deployment.folder / "kill-server-2-1").touch()
    hold = deployment.hold(1, 1)  # so that the other's update comes early, and waits on disk
    server, *sites = deployment.server(), deployment.site(1), deployment.site(2)
    sites[1].wait_for("round 1: trained")
    hold.unlink()
    assert server.status() == -signal.SIGKILL
    server.start()
    simulated = undisturbed()
    assert server.summary["model_sha256"] == simulated.model_sha256
    assert {party.weights for party in (server, *sites)} == {(simulated.model_dir / "weights.safetensors").read_bytes()}
