"""Real sites pool, hide or withhold their counts, beside parties of this release and of the last."""

import json

import pytest
from safetensors.numpy import load_file

from fedvul.results.status.reading import read_status
from tests.runtime.deployment.test_releases import ROOT, earlier  # noqa: F401
from tests.runtime.elsewhere import FreshParty


def payloads(site):
    assert site.status() == 0, site.log
    lines = map(json.loads, (site.outdir / "sent.jsonl").read_text().splitlines())
    return [one["message"]["payload"] for line in lines for one in line.get("content") or ()]


def plain_counts(site):
    return [payload["metrics"]["counts"] for payload in payloads(site) if payload.get("metrics", {}).get("counts")]


def smallest_groups(site):
    """Returns, for each histogram among the very bytes that the site sent, the fewest functions in a filled bin."""
    assert site.status() == 0, site.log
    arrays = (array for path in (site.outdir / "sent").iterdir() for array in load_file(path).values())
    return [array.sum(axis=0)[array.any(axis=0)].min() for array in arrays if array.shape == (2, 32768)]


@pytest.mark.integration
def test_each_site_chooses_alone_and_the_model_has_a_threshold_and_a_calibration(deployment):
    deployment.recipe |= {"distribute.keep_sent": True, "distribute.compare": False, "demo.functions": 40}
    choices = ({}, {"distribute.min_group": 4}, {"distribute.val_counts": "withhold"})
    server, exact, pooling, silent = deployment.server(), *map(deployment.site, (1, 2, 3), choices)
    assert min(smallest_groups(exact)) == 1 and min(smallest_groups(pooling)) >= 4
    assert [len(plain_counts(site)) for site in (exact, pooling, silent)] == [3, 3, 0]
    assert "length_bands" not in (pooling.outdir / "sent.jsonl").read_text()
    assert "The model was chosen without the validation counts of site-3." in server.summary["warnings"]
    calibration = json.loads((silent.outdir / "model" / "model.json").read_text())["calibration"]
    assert calibration["safe"] + calibration["vulnerable"] == sum(
        one.summary["data"]["val"] for one in (exact, pooling)
    )
    assert silent.summary["threshold"] == server.summary["threshold"] != 0.5


@pytest.mark.integration
def test_under_masking_no_histogram_leaves_and_the_choice_is_the_simulations(deployment, undisturbed):
    deployment.recipe |= {"federate.method": "masking", "distribute.compare": False}
    own = {"distribute.keep_sent": True, "distribute.share_test_counts": False}
    server, *sites = deployment.server(), *(deployment.site(number, own) for number in (1, 2, 3))
    simulated = undisturbed()
    for key in ("model_sha256", "best_round", "threshold"):
        assert server.summary[key] == simulated.summary[key]
    assert server.summary["val"] == pytest.approx(simulated.summary["val"], abs=1e-7)
    for site in sites:
        assert "without this site's validation" not in site.log
        assert not smallest_groups(site) and sum("secure_metrics" in payload for payload in payloads(site)) == 3


@pytest.mark.integration
def test_counts_with_no_others_to_hide_among_are_missed_in_the_summaries(deployment):
    deployment.provision(revoked=["site-3"])
    deployment.recipe |= {"federate.method": "masking", "federate.client_num": 2, "distribute.compare": False}
    server, alone = deployment.server(), deployment.site(1)
    deployment.site(2, {"distribute.val_counts": "withhold"})
    assert "counts of site-1 were left out of 3 rounds" in " ".join(server.summary["warnings"])
    assert "without this site's validation counts" in " ".join(alone.summary["warnings"])
    assert "site-1 were left out of 3 rounds" in " ".join(read_status(server.outdir).notes)


@pytest.mark.slow
@pytest.mark.parametrize("old", ["server", "site-1"])
def test_under_masking_an_earlier_party_takes_part_with_plain_counts(earlier, deployment, old):  # noqa: F811
    deployment.provision(sites=["site-3"])
    deployment.recipe |= {"federate.method": "masking", "federate.client_num": 3, "federate.total_round_num": 2}
    own = {"site-2": {"distribute.min_group": 2}, "site-3": {"distribute.val_counts": "summed"}}
    names = ("server", "site-1", "site-2", "site-3")
    server, *sites = (
        FreshParty(deployment, name, own.get(name, {}), earlier if name == old else ROOT) for name in names
    )
    server.process.join(600)
    assert len({party.weights for party in (server, *sites)}) == 1 and server.summary["val"]["roc_auc"]
    assert [len(plain_counts(site)) for site in sites] == ([2, 2, 0] if old == "server" else [2, 0, 0])
    assert ("outside a hidden sum" in sites[1].log) == (old == "server")
