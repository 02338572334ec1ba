"""What operators see of real processes, when all is well and when a site or the server is not what it was."""

import json
import os
import shutil
import signal

import pytest

from fedvul.results.status.reading import read_status
from tests.runtime.parties import WITNESS, Party, wait_until
from tests.runtime.rogue import Rogue

pytestmark = pytest.mark.integration

AWAITING_1, AWAITING_2 = {"site-1": "working", "site-2": "idle"}, {"site-1": "idle", "site-2": "working"}


@pytest.fixture(autouse=True)
def two_sites(deployment):
    deployment.recipe |= WITNESS | {"federate.client_num": 2, "distribute.heartbeat": 0.5, "distribute.compare": False}
    deployment.provision(hosts=["127.0.0.1"], sites=["site-1", "site-2"], revoked=["site-3"], days=365)


def status_once(party, condition):
    wait_until(lambda: (party.outdir / "status.json").exists() and condition(read_status(party.outdir)))
    return read_status(party.outdir)


def states(status):
    return {site.name: site.state for site in status.sites}


def changes(summary, name):
    return next([one["change"] for one in site["changes"]] for site in summary["attendance"] if site["name"] == name)


def checked(deployment, kit, outdir, keys=()):
    """Returns the exit status of `fedvul check`, and each test's verdict and text."""
    words = [f"{key}={value}" for key, value in (deployment.recipe | {"outdir": outdir} | dict(keys)).items()]
    check = Party(deployment.folder, f"check-{len(deployment.parties)}", ["check", "--json", "--kit", kit, *words])
    deployment.parties.append(check)
    status, found = check.status(), json.loads(check.log[check.log.index("[\n") :])
    return status, {one["test"]: f"{one['verdict']}: {one['text']}" for one in found}


def test_a_running_site_is_shown_and_checked_and_its_copies_are_refused(deployment, undisturbed):
    hold, kit = deployment.hold(2, 2), deployment.kits / "sites" / "site-2"
    server, *sites = deployment.server({"report.html": True}), deployment.site(1), deployment.site(2)
    status = status_once(server, lambda found: found.round == 2 and states(found) == AWAITING_2)
    assert (status.state, status.total_rounds, status.exit_status) == ("running", 3, 0)
    assert status.waiting_for == "site-2 (training in round 2)" and status.seconds_left > 0
    assert status.quality["val_roc_auc"] == server.history[0]["val_roc_auc"]
    assert status_once(sites[1], lambda found: found.round == 2).sites[0].work.task == "training in round 2"
    wait_until((server.outdir / "report.html").exists)
    assert "1 of 3 rounds" in (page := (server.outdir / "report.html").read_text()) and "site-2" in page

    own = {"distribute.data_idx": 2}
    status, found = checked(deployment, kit, "site-2", own)
    assert status == 0 and "the running site is connected" in found["admission"]
    status, found = checked(deployment, kit, "elsewhere", own | {"ngram.bits": 10})
    assert status == 1 and "ngram.bits is 10 at the site and 12 at the server" in found["admission"]
    assert "fedvul check" in (deployment.folder / "elsewhere" / "sent.jsonl").read_text()
    assert checked(deployment, deployment.kits / "server", "server")[0] == 0
    assert "failed: Cannot listen" in checked(deployment, deployment.kits / "server", "elsewhere")[1]["route"]
    assert "Refused" not in server.log

    shutil.copytree(sites[1].outdir, deployment.folder / "clone")
    for copy in (deployment.site(2, name="clone"), deployment.site(2, {"distribute.data_idx": 1}, "other")):
        assert copy.status() == 2 and "it is a second copy" in copy.log
        assert read_status(copy.outdir).exit_status == 3 and "second copy" in read_status(copy.outdir).cause
    status_once(server, lambda found: "Refused site-2: it is a second copy" in " ".join(found.warnings))
    hold.unlink()
    assert server.summary["model_sha256"] == undisturbed().model_sha256
    assert sites[1].status() == 0 and sites[1].log.count("Connected to") == 1
    assert changes(server.summary, "site-2") == ["joined"]
    assert {read_status(party.outdir).state for party in (server, *sites)} == {"finished"}


def test_a_site_with_no_state_or_other_data_must_say_so(deployment):
    hold = deployment.hold(1, 2)
    server, first, site = deployment.server(), deployment.site(1), deployment.site(2)
    status_once(server, lambda found: found.round == 2 and states(found) == AWAITING_1)
    site.kill()
    assert read_status(site.outdir).state == "stopped"
    server.wait_for("site-2 left in round 2")
    status = status_once(server, lambda found: states(found)["site-2"] == "away")
    assert "site-2 is not connected. It is waited for" in " ".join(status.warnings)
    for keys, name, said in (
        ({}, "new", "from another folder"),
        ({"demo.functions": 21}, "site-2", "data has changed"),
    ):
        refused = deployment.site(2, keys, name)
        assert refused.status() == 2 and said in refused.log and "--rejoin" in refused.log
    replacement = deployment.site(2, {"distribute.rejoin": True}, "new")
    wait_until(lambda: server.log.count("site-2 has joined") == 2)
    replacement.kill()
    assert "rejoin: false" in (replacement.outdir / "config.yaml").read_text()
    assert (replaced := deployment.site(2)).status() == 2 and "from another folder" in replaced.log
    site = deployment.site(2, {"distribute.rejoin": True, "demo.functions": 21})
    wait_until(lambda: server.log.count("site-2 has joined") == 3)
    hold.unlink()
    assert server.weights == first.weights and (site.outdir / "earlier_state_1" / "journal.json").exists()
    assert site.status() == 0 and (late := deployment.site(2, {"distribute.rejoin": True})).status() == 2
    assert "since this run ended" in late.log
    assert changes(server.summary, "site-2").count("rejoined") == 2 and server.history[-1]["clients"] == [1, 2]


def test_a_site_and_then_the_server_are_put_back_from_copies(deployment):
    def stop_in(round):
        status_once(server, lambda found: found.round == round and states(found) == AWAITING_1)
        for party in (server, site):
            party.kill()

    deployment.recipe |= {"federate.total_round_num": 5}
    holds = [deployment.hold(1, round) for round in (2, 4)]
    server, first, site = deployment.server(), deployment.site(1), deployment.site(2)
    stop_in(2)
    for party in (server, site):
        shutil.copytree(party.outdir, party.outdir.with_suffix(".copy"))
    os.truncate(sent := site.outdir / "sent.jsonl", sent.stat().st_size - 40)
    server.start(), site.start(), holds[0].unlink()
    stop_in(4)

    shutil.move(site.outdir, latest := deployment.folder / "latest")
    shutil.copytree(site.outdir.with_suffix(".copy"), site.outdir)
    server.start(), site.start()
    status_once(server, lambda found: "site-2 came back with an older state" in " ".join(found.notes))
    assert "a copy from round 2, and it had reached round 4" in server.log
    for party in (server, first, site):
        party.kill()

    shutil.rmtree(server.outdir)
    shutil.move(server.outdir.with_suffix(".copy"), server.outdir)
    shutil.rmtree(site.outdir)
    shutil.move(latest, site.outdir)
    holds[1].unlink()
    server.start(), site.start()
    assert site.status() == 2 and "gone back to round 1" in site.log and "--rejoin" in site.log
    assert "Refused site-2: the server has gone back to round 1" in server.log
    status, found = checked(deployment, deployment.kits / "sites" / "site-2", "site-2", {"distribute.data_idx": 2})
    assert status == 1 and "gone back to round 1" in found["admission"]
    sites = [deployment.site(number, {"distribute.rejoin": True}) for number in (1, 2)]
    assert server.weights == sites[0].weights == sites[1].weights and server.history[-1]["clients"] == [1, 2]
    assert (site.outdir / "earlier_state_1").is_dir() and "rejoined" in changes(server.summary, "site-2")


def test_a_site_that_hangs_is_given_up_and_one_that_is_slow_or_silent_by_release_is_not(deployment):
    deployment.provision(sites=["site-3"], days=365)
    (deployment.folder / "slow-1-1").write_text("6")
    hang, gate = deployment.hold(2, 1), deployment.hold(1, 2)
    server, *sites = deployment.server({"distribute.stall": 3}), deployment.site(1), deployment.site(2)
    earlier = Rogue(deployment)
    earlier.join(census=[2, 0])
    update = earlier.next_update()
    status = status_once(server, lambda found: states(found).get("site-2") == "dropped")
    assert status.exit_status == 1 and "without site-2: it has made no progress" in " ".join(status.warnings)
    server.wait_for("site-3 has been training in round 1 for")
    earlier.answer(earlier.message(update))
    earlier.listen()
    deployment.provision(revoked=["site-3"])
    wait_until(lambda: (1, 2) in deployment.tasks_begun())
    hang.unlink()
    server.wait_for("site-2 returned")
    gate.unlink()
    assert len({party.weights for party in (server, *sites)}) == 1
    earlier.leave()
    assert [line["clients"] for line in server.history] == [[1, 3], [1], [1, 2]]
    assert changes(server.summary, "site-2") == ["joined", "dropped", "returned"]
    assert changes(server.summary, "site-3") == ["joined", "revoked"]
    remarks = server.summary["attendance"][2]["remarks"]
    assert "earlier release" in remarks[0] and remarks[1] == "site-3 has no vulnerable training rows."
    assert all(remark in server.log for remark in remarks)
    notes = [
        line["note"]["content"] for line in map(json.loads, (sites[0].outdir / "sent.jsonl").open()) if "note" in line
    ]
    assert len(notes) > 2 and set().union(*notes) <= {"advances", "busy", "percent"}


def test_sites_wait_for_a_server_that_was_started_in_another_folder(deployment, undisturbed):
    hold = deployment.hold(1, 2)
    server, *sites = deployment.server(), deployment.site(1), deployment.site(2)
    wait_until(lambda: (1, 2) in deployment.tasks_begun())
    os.kill(server.process.pid, signal.SIGKILL)
    hold.unlink()
    lost = deployment.party("server", "lost", {"distribute.kit": deployment.kits / "server"})
    status = status_once(lost, lambda found: sum("kept waiting" in text for text in found.warnings) == 2)
    assert f"outdir {server.outdir}." in status.warnings[-1] and f"outdir {server.outdir}." in lost.log
    status = status_once(sites[0], lambda found: "wrong folder" in " ".join(found.warnings))
    assert "The server answers" in " ".join(status.warnings) and "Not yet let in" in sites[0].log
    assert status.state == "waiting" and str(server.outdir) not in sites[0].log
    lost.kill()
    server.start()
    assert server.summary["model_sha256"] == undisturbed().model_sha256 and sites[0].weights == server.weights
    lost.start()  # Now it is the site that needs another folder.
    assert (late := deployment.site(1)).status() == 2 and "which has finished" in late.log
