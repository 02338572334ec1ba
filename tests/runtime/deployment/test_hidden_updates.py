"""Secure aggregation where a client's keys must cross processes, outlive messages, and stay off the disk."""

import json
import signal

import pytest
import torch
from safetensors.torch import load_file

from tests.runtime.parties import RECIPE, WITNESS

FIVE = {"data.type": "digits", "data.subsample": 0.1, "convnet2.hidden": 16, "clipping.clip": 0.05}
FIVE |= {"model.out_channels": 10, "model.input_shape": "1,8,8", "fedadam.lr": 0.01}
FIVE |= {"federate.method": "ditto,fedbn,fedadam,clipping,masking"}


def on_disk(wire_name, folder):
    return any(wire_name in path.read_bytes() for path in folder.rglob("*.safetensors"))


@pytest.mark.integration
def test_ditto_fedbn_fedadam_clipping_and_masking_give_one_model_in_every_mode(deployment, undisturbed, small_run):
    deployment.recipe = {key: value for key, value in RECIPE.items() if not key.startswith(("ngram", "demo"))} | FIVE
    server, *sites = deployment.server(), *map(deployment.site, (1, 2, 3))
    simulated, in_two_processes = undisturbed(), small_run(deployment.recipe | {"federate.process_num": 2})
    assert server.summary["model_sha256"] == simulated.model_sha256 == in_two_processes.model_sha256
    assert [line["clients"] for line in server.history] == [[1, 2, 3]] * 3
    clear = small_run(deployment.recipe | {"federate.method": "ditto,fedbn,fedadam,clipping"})
    for number, site in enumerate(sites, 1):
        assert site.status() == 0
        own, wanted = (
            folder / "weights.safetensors" for folder in (site.outdir / "model", clear.model_dir / f"client_{number}")
        )
        torch.testing.assert_close(load_file(own), load_file(wanted), atol=1e-4, rtol=1e-3)
        sent = [json.loads(line).get("content") or [] for line in (site.outdir / "sent.jsonl").read_text().splitlines()]
        payloads = [message["message"]["payload"] for messages in sent for message in messages]
        assert [list(payload["update"]["parts"]) for payload in payloads if "update" in payload] == [["hidden"]] * 3


@pytest.mark.integration
def test_a_site_killed_between_its_keys_and_its_update_misses_that_round_alone(deployment):
    deployment.recipe |= WITNESS | {"federate.method": "masking,witness"}
    (deployment.folder / "kill-2-2").touch()
    server, victim, *_ = deployment.server(), *map(deployment.site, (2, 1, 3))
    assert victim.status() == -signal.SIGKILL
    assert on_disk(b"secure_keys", victim.outdir) and not on_disk(b"secure_party", victim.outdir)  # public, private
    victim.start()
    assert server.weights == victim.weights
    assert [line["clients"] for line in server.history] == [[1, 2, 3], [1, 3], [1, 2, 3]]
    assert "no longer has this round's keys" in server.history[1]["rejected"][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "scheme",
    [{"federate.use_ss": True}, *({"federate.method": f"moon,witness,{name}"} for name in ("masking", "ckks"))],
)
def test_a_server_killed_mid_round_plays_it_again_with_new_keys(deployment, undisturbed, scheme):
    deployment.recipe |= WITNESS | scheme
    (deployment.folder / "kill-server-2-1").touch()
    server, *_ = deployment.server(), *map(deployment.site, (1, 2, 3))
    assert server.status() == -signal.SIGKILL
    server.start()
    assert server.summary["model_sha256"] == undisturbed().model_sha256


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["masking", "ckks"])
def test_ridge_solves_the_same_head_from_hidden_sums(small_run, small_bert, scheme):
    keys = small_bert | {"federate.total_round_num": 2, "data.splitter": "quantity", "ridge.penalty": 1}
    clear, hidden = (small_run(keys | {"federate.method": names}) for names in ("ridge", f"ridge,{scheme}"))
    heads = (load_file(result.model_dir / "weights.safetensors") for result in (clear, hidden))
    torch.testing.assert_close(*heads, atol=1e-5, rtol=1e-4)
