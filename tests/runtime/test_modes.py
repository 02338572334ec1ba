"""The contract of a communicator: one config gives one model, wherever its clients run."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fedvul
from fedvul.core.codec import decode
from fedvul.runtime import display
from fedvul.runtime.deployment.grpc import communicator
from tests.conftest import integration_but
from tests.runtime.parties import RECIPE, WITNESS

ROOT = Path(__file__).parents[2]
GOSSIP = {"plugins": str(Path(__file__).with_name("gossip.py")), "federate.method": "gossip"}
UNEVEN = {"data.splitter": "quantity", "federate.sample_client_num": 2}
CONTRACT = {
    "fedavg": UNEVEN,
    "fedcross": UNEVEN | {"federate.method": "fedcross"},
    "moon": UNEVEN | {"federate.method": "moon"},
    "messages of its own": GOSSIP,
    "a line head": UNEVEN | {"lines.head": True, "lines.bits": 10},
    "stages": {"model.type": "reveal", "data.representation": "cpg", "federate.total_round_num": 4},
}


def without_unused(keys):
    return {key: value for key, value in keys.items() if key != "ngram.bits" or "model.type" not in keys}


def calibration(run):
    return json.loads((run.outdir / "model" / "model.json").read_text())["calibration"]


def heard(history):
    return [line.get("heard") for line in history]


@pytest.mark.parametrize("case", integration_but(["fedavg", "messages of its own"], CONTRACT))
def test_sites_over_grpc_reach_the_simulations_model(deployment, undisturbed, case):
    deployment.recipe = without_unused(RECIPE | CONTRACT[case])
    server, *sites = deployment.server({"data.type": "auto", "data.root": "none"}), *map(deployment.site, (1, 2, 3))
    simulated = undisturbed()
    assert server.summary["model_sha256"] == simulated.model_sha256
    assert heard(server.history) == heard(simulated.history)
    for key in ("best_round", "threshold"):
        assert server.summary[key] == simulated.summary[key]
    # A server has only bands of length, so its figures against length are coarser, and are tested elsewhere.
    shared = simulated.test.keys() - {"vd_s", "untouched_auc", "matched_auc", "recall_at_20_lines", "pair_order"}
    for name in shared:
        assert server.summary["test"][name] == pytest.approx(simulated.test[name], abs=0.01)
    for site, entry in zip(sites, simulated.summary["clients"], strict=True):
        assert site.summary["test"] == pytest.approx(entry["test"])
        assert calibration(site) == calibration(server) == calibration(simulated) is not None
        weights = (site.outdir / "model" / "weights.safetensors").read_bytes()
        assert weights == (simulated.model_dir / "weights.safetensors").read_bytes()


@pytest.mark.integration
@pytest.mark.parametrize("thorough", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_ray_on_two_nodes_reaches_it_too_and_replaces_a_killed_actor(
    small_run, small_bert, tmp_path, monkeypatch, thorough
):
    cases = [WITNESS | {"federate.total_round_num": 2}]
    if thorough:  # every run starts new actors, and each of those imports torch
        cases[0] |= small_bert | {"peft.method": "lora"}
        cases += [CONTRACT[name] for name in ("fedavg", "fedcross", "messages of its own")]
    else:  # No task carries the start of a private tensor, so each actor needs the starting model itself.
        cases[0] |= {"federate.restore_from": str(small_run(RECIPE).outdir), "personalization.local_param": "bias"}
    cases = [without_unused(RECIPE | case) for case in cases]
    (tmp_path / "kill-2-2").touch()
    found = on_ray(tmp_path, "two_nodes", cases)
    assert not (tmp_path / "kill-2-2").exists()
    assert not thorough or any(Path(os.environ["FEDVUL_CACHE"]).glob("shipped/*/model.safetensors"))
    monkeypatch.chdir(tmp_path)
    simulated = [small_run(case) for case in cases]
    assert found["runs"] == [[run.model_sha256, heard(run.history)] for run in simulated]
    assert "room for 0 actors of 1 CPUs and 0.5 GPUs" in found["refusal"]
    assert "Waiting for Ray to start an actor" in found["log"]


@pytest.mark.integration
def test_a_private_ray_binds_loopback_and_asks_no_metadata_service(tmp_path):
    found = on_ray(tmp_path, "private", [])
    assert found["listening"] == ["127.0.0.1"]
    assert found["settings"] == [["0", True]]  # usage reports off, and the file that prevents the look-up in place


def on_ray(folder, scenario, cases):
    command = [ROOT / "benchmarks" / "loopback-only", sys.executable, Path(__file__).with_name("on_ray.py"), scenario]
    done = subprocess.run([*command, json.dumps(cases)], cwd=folder, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]) | {"log": done.stderr}


@pytest.mark.integration
def test_a_rehearsal_is_a_simulation_with_real_processes(small_run, monkeypatch, caplog):
    for module in (communicator, display):
        monkeypatch.setattr(module, "QUIET_INTERVAL", 0)  # so that any wait is long enough to be spoken of
    keys = {"federate.client_num": 3, "federate.unseen_clients_rate": 0.3, "federate.method": "moon"}
    rehearsed, simulated = small_run(keys | {"federate.mode": "distributed", "verbose": True}), small_run(keys)
    assert (rehearsed.model_sha256, rehearsed.test) == (simulated.model_sha256, simulated.test)
    assert len(list(rehearsed.outdir.glob("sites/*/sent.jsonl"))) == 2
    assert all(line["wire_bytes_up"] > line["bytes_up"] for line in rehearsed.history)
    assert "Waiting. Not connected: client-" in caplog.text and "is done (training: 2 updates in)" in caplog.text


@pytest.mark.integration
def test_federatedscopes_keys_work_in_plaintext_on_loopback(deployment, undisturbed):
    keys = {"federate.mode": "distributed", "distribute.use": True, "distribute.server_host": "127.0.0.1"}
    keys |= {"distribute.server_port": deployment.port, "distribute.grpc_compression": "gzip"}
    server = deployment.party("run", "server", keys | {"distribute.role": "server"})
    for number in (3, 1, 2):
        own = {"distribute.role": "client", "distribute.data_idx": number, "distribute.client_port": 50051 + number}
        deployment.party("run", f"client-{number}", keys | own)
    assert server.summary["model_sha256"] == undisturbed().model_sha256


def test_a_site_logs_all_that_leaves_it_and_its_code_stays(deployment):
    secret = "zq_secret_routine"
    for site in "ab":
        rows = ({"code": f"int {secret}{n}() {{ return {site}{n % 2}; }}", "label": n % 2} for n in range(40))
        (deployment.folder / f"{secret}_{site}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    deployment.recipe = {"federate.client_num": 2, "federate.total_round_num": 2, "ngram.bits": 8}
    server, wire = deployment.party("server", "server", {"distribute.server_port": deployment.port}), deployment.wire()
    server.wait_for("Listening")
    site = deployment.party("client", "a", wire.keys | {"data.root": f"{secret}_a.jsonl", "distribute.keep_sent": True})
    own = {"data.root": f"{secret}_b.jsonl", "distribute.share_test_counts": False}
    reticent = deployment.party("client", "b", own | {"distribute.server_port": deployment.port})
    assert site.summary["data"]["test"] == reticent.summary["data"]["test"] == server.summary["data"]["test"] == 4
    files = (path.read_bytes() for path in server.outdir.rglob("*") if path.is_file())
    assert not any(secret.encode() in seen for seen in (wire.uploaded, server.log.encode(), *files))
    hello, *lines = map(json.loads, (site.outdir / "sent.jsonl").read_text().splitlines())
    bodies = [(site.outdir / "sent" / f"{line['sha256']}.safetensors").read_bytes() for line in lines]
    assert [hashlib.sha256(body).hexdigest() for body in bodies] == [line["sha256"] for line in lines]
    kinds = [type(message.payload).__name__ for body in bodies for message in decode(body)]
    assert kinds == ["Join", "Update", "Validation", "Update", "Validation", "Scored"]
    assert sum(lines[2]["content"][0]["message"]["payload"]["metrics"]["counts"]["scores"]["values"]) == 4
    assert "the label set" in hello["hello"]["terms"] and bodies[1] in wire.uploaded
    assert 0 < len(wire.uploaded) - sum(map(len, bodies)) < 6000  # the hello, and framing
    assert fedvul.load(site.outdir).score("int f() { return a1; }") > 0.5


@pytest.mark.integration
def test_a_folder_serves_one_run_and_one_role(deployment, plain_run):
    server, *sites = deployment.server(), *map(deployment.site, (1, 2, 3))
    assert {party.status() for party in (server, *sites)} == {0}
    deployment.party("server", "another", {"distribute.kit": deployment.kits / "server"})
    for keys, reason in (
        ({}, "its folder belongs to another run"),
        ({"seed": 1}, "seed has changed from 0 to 1"),
        ({"outdir": shutil.copytree(plain_run.outdir, deployment.folder / "simulated")}, "already holds a run"),
    ):
        site = deployment.site(1, keys)
        assert site.status() == 2 and reason in site.log
