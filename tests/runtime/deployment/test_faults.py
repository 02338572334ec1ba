"""Real processes are killed and real links are cut. MOON and top-k make a site's private state matter."""

import os
import signal
from itertools import product

import psutil
import pytest

from tests.runtime.parties import WITNESS, wait_until

pytestmark = pytest.mark.integration

EVERY_TASK_ONCE = sorted(product((1, 2, 3), (1, 2, 3)))


def assert_all_end_with(simulated, server, *sites):
    assert server.summary["model_sha256"] == simulated.model_sha256
    assert {party.weights for party in (server, *sites)} == {(simulated.model_dir / "weights.safetensors").read_bytes()}


@pytest.fixture(autouse=True)
def stateful(deployment):
    deployment.recipe |= WITNESS | {"compress.top_k": 0.5}


def test_a_client_killed_mid_upload_sends_its_update_again(deployment, undisturbed):
    deployment.recipe |= {"ngram.bits": 20}  # 4 MB an update, in several frames
    wire = deployment.wire()
    wire.cut_at = 7e6
    server, victim, *others = deployment.server(), deployment.site(2, wire.keys), *map(deployment.site, (1, 3))
    wait_until(lambda: not wire.open.is_set())
    victim.kill()
    assert len(server.history) == 1
    wire.mend()
    victim.start()
    assert_all_end_with(undisturbed(), server, victim, *others)
    assert deployment.tasks_begun() == EVERY_TASK_ONCE


def test_a_server_killed_mid_round_resumes(deployment, undisturbed):
    for flag in ("kill-server-1-1", "kill-server-3-2"):
        (deployment.folder / flag).touch()
    server, *sites = deployment.server(), *map(deployment.site, (1, 2, 3))
    for _ in range(2):
        assert server.status() == -signal.SIGKILL
        server.start()
    assert_all_end_with(undisturbed(), server, *sites)
    assert deployment.tasks_begun() == EVERY_TASK_ONCE
    assert [line["round"] for line in server.history] == [1, 2, 3]


def test_a_silent_link_is_noticed_and_made_again(deployment, undisturbed):
    wire, hold = deployment.wire(), deployment.hold(1, 2)
    server, cut_off, *others = deployment.server(), deployment.site(1, wire.keys), *map(deployment.site, (2, 3))
    wait_until(lambda: (1, 2) in deployment.tasks_begun())
    assert not [link for link in psutil.Process(cut_off.process.pid).net_connections() if link.status == "LISTEN"]
    attempts = cut_off.log.count("No link")
    wire.open.clear()
    hold.unlink()
    wait_until(lambda: cut_off.log.count("No link") > attempts)
    wire.mend()
    assert_all_end_with(undisturbed(), server, cut_off, *others)
    assert deployment.tasks_begun() == EVERY_TASK_ONCE


def test_a_client_that_misses_the_deadline_is_left_out_and_comes_back(deployment):
    slow, gate = deployment.hold(3, 1), deployment.hold(1, 2)
    server, *sites = deployment.server({"federate.round_deadline": 8}), *map(deployment.site, (1, 2, 3))
    server.wait_for("site-3: it missed federate.round_deadline")
    wait_until(lambda: (1, 2) in deployment.tasks_begun())  # a site that is back sooner takes part in round 2
    slow.unlink()
    server.wait_for("site-3: it is stale")
    gate.unlink()
    assert len({party.weights for party in (server, *sites)}) == 1
    assert [line["clients"] for line in server.history] == [[1, 2], [1, 2], [1, 2, 3]]


def test_late_joiners_are_named_and_let_in(deployment):
    deployment.recipe |= {"federate.client_num": 4}
    gate, first = deployment.hold(1, 2), [deployment.site(1), deployment.site(2)]
    server = deployment.server({"distribute.patience": 2})
    server.wait_for("Not connected: site-3.")
    wait_until(lambda: (1, 2) in deployment.tasks_begun())
    deployment.provision(sites=["site-4", *(f"absent-{n}" for n in range(9))])  # while the server runs
    late = [deployment.site(3), deployment.site(4)]
    server.wait_for("site-3 has joined"), server.wait_for("site-4 has joined")
    gate.unlink()
    assert len({party.weights for party in (server, *first, *late)}) == 1
    assert [line["clients"] for line in server.history] == [[1, 2], [1, 2], [1, 2, 3, 4]]


def test_a_lost_quorum_ends_with_a_checkpoint_and_the_run_goes_on_later(deployment, undisturbed):
    for flag in ("kill-1-2", "kill-2-2"):
        (deployment.folder / flag).touch()
    sites = list(map(deployment.site, (1, 2, 3)))
    for site in sites:
        site.wait_for("No link")
    server = deployment.server({"distribute.patience": 6})
    assert server.status() == 1
    assert "The quorum is lost" in server.log and "Rounds 1 to 1 are saved" in server.log
    sites[0].start(), sites[1].start()
    server = deployment.server()
    assert_all_end_with(undisturbed(), server, *sites)


def test_asynchronous_rounds_do_not_wait_for_a_frozen_site(deployment):
    deployment.recipe |= {"asyn.use": True, "asyn.staleness_toleration": 99, "federate.total_round_num": 6}
    hold = deployment.hold(3, 1)
    server, *sites = deployment.server(), *map(deployment.site, (1, 2, 3))
    wait_until(lambda: (3, 1) in deployment.tasks_begun())
    os.kill(sites[2].process.pid, signal.SIGSTOP)
    server.wait_for("round 5/6")
    hold.unlink()
    os.kill(sites[2].process.pid, signal.SIGCONT)
    assert len({party.weights for party in (server, *sites)}) == 1
    assert all(sorted(line["clients"]) == [1, 2] for line in server.history[:5])
    assert "val_roc_auc" in server.history[-1]


def test_a_site_that_was_away_at_the_end_gets_the_model_later(deployment):
    (deployment.folder / "kill-3-3").touch()
    sites = list(map(deployment.site, (1, 2, 3)))
    for site in sites:
        site.wait_for("No link")
    first = deployment.server({"distribute.patience": 6}).summary
    sites[2].start()
    server = deployment.server()
    assert server.weights == sites[0].weights == sites[2].weights
    assert (server.summary["data"]["train"], len(first["clients"])) == (first["data"]["train"], 2)
    assert server.summary["clients"][:2] == first["clients"] and len(server.summary["clients"]) == 3
    assert deployment.server().summary == server.summary  # and now it waits for nobody
