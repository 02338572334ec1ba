"""A federation goes on from last month's model, and each site learns whether joining paid."""

import json
import shutil
import signal

import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import fedvul
from fedvul.config.loading import load_config
from fedvul.core.codec import decode
from fedvul.data.synthetic.corpus import generate
from fedvul.runtime.shares import load_partitioned
from tests.data.fixes.invented import fix, flawed, write_tree
from tests.released.command import output
from tests.runtime.parties import RECIPE, WITNESS, wait_until

pytestmark = pytest.mark.integration

TWO_SITES = {"federate.client_num": 2, "federate.total_round_num": 2}
#: This model's weights do not all travel with the tasks, and another seed would give others.
FIXED_TENSORS = {"peft.method": "lora", "lora.aggregation": "frozen_a", "data.subsample": 0.4}
#: A site that trains alone dies in its second round, once.
DYING_ALONE = """
import os, signal, pathlib, fedvul

@fedvul.register_method("dying")
class Dying(fedvul.Method):
    suits_baselines = True

    @fedvul.on(fedvul.events.TaskReceived)
    def die(self, event):
        if not os.path.exists("site-1/trained_alone"):
            return
        with open("alone", "a") as file:
            print(event.client.round, file=file)
        if event.client.round == 2 and not os.path.exists("died"):
            pathlib.Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
"""


def card(folder):
    return json.loads((folder / "model.json").read_text())


def write_rows(path, samples, *fixes):
    blank = {"pair": "", "cves": ""}
    rows = [*({"code": one.code, "label": one.label} for one in samples), *(row for own in fixes for row in own)]
    path.write_text("".join(json.dumps(blank | row) + "\n" for row in rows))


def month(deployment, name, sites, server=(), **own):
    """Starts the server and these sites, each in a folder of that month, and waits for them."""
    parties = [
        deployment.party("server", f"{name}-server", {"distribute.kit": deployment.kits / "server", **dict(server)})
    ]
    parties += [deployment.site(site, own.get(f"site_{site}", ()), f"{name}-{site}") for site in sites]
    assert [party.status() for party in parties] == [0] * len(parties), [party.log for party in parties]
    return parties


def test_month_two_has_new_fixes_and_a_new_member_and_each_site_gets_its_answer(deployment, monkeypatch):
    deployment.recipe = {key: value for key, value in RECIPE.items() if not key.startswith(("data", "demo"))}
    deployment.recipe |= {"fixes.share": "public", "data.split_by": "stable", "data.splits": "0.5,0.2,0.3"}
    corpus, folder = list(generate(50, 0)), deployment.folder
    old, new = fix("old", cves="CVE-2025-1001"), fix("new", cves="CVE-2025-2001")
    own = {f"site_{site}": {"data.root": f"{site}.jsonl", "distribute.data_idx": -1} for site in (1, 2, 3)}
    write_rows(folder / "1.jsonl", corpus[:200], old)
    write_rows(folder / "2.jsonl", corpus[200:400])
    deployment.provision(revoked=["site-3"])
    first, *_ = month(deployment, "one", (1, 2), **own)

    write_rows(folder / "2.jsonl", corpus[200:480], new)
    write_rows(folder / "3.jsonl", corpus[480:])
    deployment.provision(sites=["site-3"])
    own["site_1"] |= {"federate.restore_from": "one-1", "distribute.keep_sent": True, "report.html": True}
    own["site_2"] |= {"federate.restore_from": "one-2", "distribute.compare": False}
    server, member, quiet, newcomer = month(
        deployment, "two", (1, 2, 3), {"federate.restore_from": "one-server"}, **own
    )

    for party in (server, member, quiet, newcomer):
        (ancestor,) = card(party.outdir / "model")["lineage"]
        assert ancestor["weights_sha256"] == card(first.outdir / "model")["weights_sha256"]
        assert party.weights == server.weights and "may have been trained on" not in party.log
    monkeypatch.chdir(folder)
    found = member.summary["joining"]
    # Each figure is that of a model that can be loaded, and alone is what a run of one client gives.
    keys = {"data.root": "1.jsonl", "federate.client_num": 1, "outdir": "alone"}
    scratch = fedvul.run(deployment.recipe, keys | {"data.root": "3.jsonl", "outdir": "scratch"})
    assert card(newcomer.outdir / "trained_alone" / "model")["weights_sha256"] == scratch.summary["weights_sha256"]
    assert "started from scratch" in newcomer.log and "trained_alone\n" not in newcomer.log
    keys["federate.restore_from"] = "one-1/trained_alone"
    alone = fedvul.run(deployment.recipe, keys | {"federate.method": "local"}).model_dir / "client_1"
    tested = pq.read_table(member.outdir / "predictions.parquet").to_pydict()
    samples = load_partitioned(load_config("alone/config.yaml")).samples
    codes = list(samples.take(samples.rows_of("test")).codes())
    assert found["functions"] == len(codes)
    assert found["rankings"]["federated"]["value"] == pytest.approx(roc_auc_score(tested["label"], tested["score"]))
    for name, model in {"alone": alone, "previous": first.outdir / "model"}.items():
        ranking = found["rankings"][name]
        for same in (model, member.outdir / ranking["folder"]):
            expected = roc_auc_score(tested["label"], fedvul.load(same).score(codes))
            assert ranking["value"] == pytest.approx(expected, abs=1e-3)
        assert ranking["gain"][0] < found["rankings"]["federated"]["value"] - ranking["value"] < ranking["gain"][1]

    assert (found["signatures_gained"], newcomer.summary["joining"]["problems_gained"]) == (1, 2)
    command = member.log.strip().splitlines()[-1].replace("PATH", str(write_tree(folder / "src", a=flawed("new"))))
    assert "CVE-2025-2001" in output(*command.split()[1:], "--fail-on", "never")
    assert "Did joining pay?" in (member.outdir / "report.html").read_text(encoding="utf-8")
    assert "too few test rows to tell" in newcomer.log and newcomer.summary["joining"]["recommended"] == "federated"
    assert "joining" not in quiet.summary and not (quiet.outdir / "trained_alone").exists()

    # The last that left the site were its counts, before it began to train alone.
    last = json.loads(
        [line for line in (member.outdir / "sent.jsonl").read_text().splitlines() if '"answer":' in line][-1]
    )
    (message,) = decode((member.outdir / "sent" / f"{last['sha256']}.safetensors").read_bytes())
    began = (member.outdir / "trained_alone" / "config.yaml").stat().st_mtime
    assert type(message.payload).__name__ == "Scored" and (member.outdir / "sent.jsonl").stat().st_mtime <= began
    outside = [member.outdir / "sent.jsonl", *(path for path in server.outdir.rglob("*") if path.is_file())]
    secrets = ("joining", "trained_alone", str(found["rankings"]["alone"]["value"]))
    assert not [(path, word) for path in outside for word in secrets if word.encode() in path.read_bytes()]


def test_a_site_that_is_killed_while_it_trains_alone_goes_on_without_a_server(deployment):
    (deployment.folder / "dying.py").write_text(DYING_ALONE)
    deployment.recipe |= {"plugins": "dying.py", "federate.method": "dying"}
    deployment.provision(revoked=["site-2", "site-3"])
    server, site = deployment.server(), deployment.site(1)
    assert (site.status(), server.status()) == (-signal.SIGKILL, 0)
    site.start()
    assert "alone" in site.summary["joining"]["rankings"]
    assert (deployment.folder / "alone").read_text().split() == ["1", "2", "2", "3"]


def test_sites_that_lack_the_model_reach_the_simulations_after_a_kill_and_a_move(
    deployment, undisturbed, small_run, small_bert
):
    keys = small_bert | FIXED_TENSORS | TWO_SITES | {"seed": 1}
    source = small_run(keys | {"seed": 2, "federate.total_round_num": 1})
    del deployment.recipe["ngram.bits"]
    deployment.recipe |= keys | WITNESS | {"federate.method": "witness", "federate.restore_from": source.outdir}
    simulated, start = undisturbed(), {"federate.restore_from": deployment.recipe.pop("federate.restore_from")}
    deployment.provision(revoked=["site-3"])
    for flag in ("kill-server-2-0", "kill-1-1"):
        (deployment.folder / flag).touch()
    server, *sites = deployment.server(start), deployment.site(1), deployment.site(2, {"distribute.compare": False})
    assert sites[0].status() == -signal.SIGKILL
    sites[0].start()
    assert server.status() == -signal.SIGKILL
    shutil.rmtree(source.outdir)
    server.start()
    assert server.summary["model_sha256"] == simulated.model_sha256
    assert {party.weights for party in (server, *sites)} == {(simulated.model_dir / "weights.safetensors").read_bytes()}
    assert list(sites[0].summary["joining"]["rankings"]) == ["federated", "alone", "previous", "length"]


def test_a_rehearsal_of_personal_models_starts_as_a_simulation_does(small_run):
    keys = TWO_SITES | {"personalization.local_param": "bias", "ngram.bits": 10}
    keys |= {"federate.restore_from": small_run(keys).outdir}
    assert small_run(keys | {"federate.mode": "distributed"}).model_sha256 == small_run(keys).model_sha256


def test_a_site_keeps_its_private_tensors_and_its_ledger_from_month_to_month(deployment):
    deployment.recipe |= TWO_SITES | {"federate.method": "dpsgd", "personalization.local_param": "bias"}
    deployment.provision(revoked=["site-2", "site-3"])
    _, first = month(deployment, "one", (1,))
    still = {"federate.restore_from": "one-1", "dpsgd.epsilon": 10, "train.optimizer.lr": 1e-9}
    _, second = month(deployment, "two", (1,), {"federate.restore_from": "one-server"}, site_1=still)
    before, after = (fedvul.load(party.outdir).host.own["bias"].item() for party in (first, second))
    assert after == pytest.approx(before, abs=1e-6) and abs(before) > 1e-3
    (ledger,), (alone,) = second.summary["privacy"], first.summary["privacy"]
    assert ledger["releases"] == 2 and ledger["earlier"][0]["noise_multiplier"] == alone["noise_multiplier"]
    assert not (second.outdir / "trained_alone" / "privacy").exists()


def test_a_model_from_before_a_site_joined_does_not_count_its_rows(deployment):
    # With no learning, no later round is better than the first.
    deployment.recipe |= WITNESS | {"federate.method": "witness", "distribute.compare": False}
    deployment.provision(revoked=["site-2", "site-3"])
    hold = deployment.hold(1, 2)
    server, first = deployment.server(), deployment.site(1, {"train.optimizer.lr": 1e-12})
    wait_until(lambda: (1, 2) in deployment.tasks_begun())
    deployment.provision(sites=["site-2"])
    late = deployment.site(2, {"train.optimizer.lr": 1e-12})
    server.wait_for("site-2 has joined")
    hold.unlink()
    assert server.summary["best_round"] == 1 and server.history[-1]["clients"] == [1, 2]
    for party in (server, first, late):
        assert party.status() == 0
        assert card(party.outdir / "model")["trained_on"]["train"] == first.summary["data"]["train"]
    assert "site-2 had not trained by then" in server.summary["warnings"][0]
    assert "this site had not trained by then" in late.log and "had not trained" not in first.log
