"""A real server and site meet through a relay that is thin, or cuts every connection, or outlives either of them."""

import pytest

from benchmarks.relay import Relay
from tests.runtime.parties import wait_until

MODEL = 4 << 20


@pytest.fixture
def through(deployment):
    """Starts the server and its one site, and returns them with their relay."""
    deployment.provision(revoked=["site-2", "site-3"])
    deployment.recipe |= {"federate.client_num": 1, "ngram.bits": 20, "distribute.compare": False, "report.html": False}

    def start(**link):
        deployment.wires.append(relay := Relay(deployment.port, **link))
        return deployment.server(), deployment.site(1, {"distribute.server_port": relay.port}), relay

    return start


def assert_each_model_went_once(relay, size, rounds=3, spare=1.15):
    assert (rounds + 1) * size < relay.carried("down") < spare * (rounds + 1) * size
    assert rounds * size < relay.carried("up") < spare * (rounds * size + (rounds + 1) * (1 << 19))  # with histograms


@pytest.mark.integration
def test_connections_that_are_cut_before_a_model_is_through(through, undisturbed):
    server, site, relay = through(cut_after=3e6)
    assert server.summary["model_sha256"] == undisturbed().model_sha256 and site.weights == server.weights
    assert relay.cuts >= 9 and "the link was cut" in site.log
    assert_each_model_went_once(relay, MODEL, spare=1.3)
    assert not (server.outdir / "uploads").exists() and not (site.outdir / "checkpoint" / "downloads").exists()


@pytest.mark.slow
def test_transfers_go_on_after_either_end_is_killed_in_either_direction(through, undisturbed):
    server, site, relay = through(rate=2e6)
    for party, direction, models in ((site, "down", 0), (server, "up", 0), (server, "down", 2), (site, "up", 2)):
        wait_until(lambda: relay.carried(direction) > (models + 0.8) * MODEL + (direction == "up") * models * 2**19)  # noqa: B023
        party.kill(), party.start()
    assert server.summary["model_sha256"] == undisturbed().model_sha256 and site.weights == server.weights
    assert_each_model_went_once(relay, MODEL)


@pytest.mark.slow
def test_a_model_that_takes_many_heartbeats_arrives_on_one_connection(through, deployment, undisturbed):
    deployment.recipe |= {"ngram.bits": 18, "federate.total_round_num": 1, "distribute.heartbeat": 2}
    server, site, relay = through(rate=5e4)
    server.process.join(600)
    assert server.summary["model_sha256"] == undisturbed().model_sha256
    assert site.log.count("Connected to") == 1
    assert_each_model_went_once(relay, 1 << 20, rounds=1)
