"""The kits of release 0.1.0 still serve, and its deployments still resume."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from cryptography import x509
from safetensors.numpy import load_file

from tests.formats.comparing import assert_keeps, close, read
from tests.released.command import free_port, output, started

V1 = Path(__file__).with_name("v1")
KITS = {"server": "kits/server", "north": "kits/sites/north", "south": "kits/sites/south"}


def certificate(path):
    return x509.load_pem_x509_certificate(path.read_bytes())


def test_an_authority_adds_signs_and_revokes_sites(stored):
    kits, request = stored("kits"), stored("request") / "east.csr"
    before = read(kits / "server" / "sites.json")
    output("provision", kits, "--site", "west", "--sign", request, "--revoke", "south")
    after = read(kits / "server" / "sites.json")
    before["sites"]["south"]["revoked"] = True
    assert_keeps(after, before)
    assert [after["sites"][name]["number"] for name in ("west", "east")] == [4, 5]
    for name in ("west", "east"):
        kit = kits / "sites" / name
        certificate(kit / "cert.pem").verify_directly_issued_by(certificate(V1 / "kits" / "server" / "ca.pem"))
        assert_keeps(read(kit / "kit.json"), read(V1 / KITS["north"] / "kit.json") | {"name": name})


def resume(folder, parties):
    """Resumes each party in a process of its own, with its paths and its port as they are now."""
    port = free_port()
    with ExitStack() as stack:
        processes = []
        for party in parties:
            keys = [f"distribute.kit={V1 / KITS[party]}", f"distribute.server_port={port}"]
            keys += [] if party == "server" else ["data.root=functions.jsonl"]
            processes.append(stack.enter_context(started("resume", folder / party, *keys)))
        assert [process.wait(180) for process in processes] == [0] * len(parties)


def weights(party):
    return {name: tensor.tolist() for name, tensor in load_file(party / "model" / "weights.safetensors").items()}


def losses(server):
    lines = map(json.loads, (server / "metrics.jsonl").read_text().splitlines())
    return [line["train_avg_loss"] for line in lines]


@pytest.mark.integration
def test_a_deployment_that_was_killed_in_mid_round_ends_as_an_undisturbed_one(stored):
    run, undisturbed = stored("deployment/killed"), V1 / "deployment" / "finished"
    resume(run, KITS)
    assert losses(run / "server") == close(losses(undisturbed / "server"))
    assert weights(run / "server") == weights(run / "north") == weights(run / "south")
    assert_keeps(weights(run / "server"), weights(undisturbed / "server"))
    assert_keeps(read(run / "server" / "deployment.json"), read(V1 / run / "server" / "deployment.json"))
    for party in ("server", "north"):
        assert_keeps(read(run / party / "summary.json"), read(undisturbed / party / "summary.json"), party)
    sent = [(folder / "north" / "sent.jsonl").read_text() for folder in (run, V1 / run)]
    assert sent[0].startswith(sent[1])


@pytest.mark.integration
def test_a_site_that_was_away_at_the_end_gets_the_model_and_keeps_its_ledger(stored):
    run = stored("deployment/ending")
    shutil.rmtree(run / "north")  # it has the model, and the server has its counts
    resume(run, ["server", "south"])
    assert weights(run / "south") == weights(run / "server") == weights(V1 / run / "north")
    assert [site["name"] for site in read(run / "server" / "summary.json")["clients"]] == ["north", "south"]
    ledger = read(V1 / run / "south" / "privacy" / "site.json")
    assert_keeps(read(run / "south" / "summary.json")["privacy"], [ledger | {"releases": 2}])
