"""Real sites send a real server their counts by bands of length, or keep them."""

import json

import numpy as np
import pytest

from fedvul.handlers.protocol.messages import Scored, Validation
from fedvul.results.metrics.curves import histogram
from fedvul.results.metrics.length_bands import blank_bands
from tests.results.report.reading import sound_page
from tests.runtime.rogue import Rogue
from tests.runtime.test_against_length import mined, write

pytestmark = pytest.mark.integration


@pytest.fixture
def parties(deployment):
    """Starts a server, and a site for each set of keys."""
    recipe = {key: value for key, value in deployment.recipe.items() if not key.startswith(("data", "demo"))}
    rows = write(deployment.folder / "rows.jsonl", mined(telling=True))

    def start(common, *each):
        deployment.recipe = recipe | common
        sites = (deployment.site(number, {"data.root": rows} | keys) for number, keys in enumerate(each, start=1))
        return deployment.server(), *sites

    return start


def sent_bands(site):
    assert site.status() == 0, site.log
    lines = map(json.loads, (site.outdir / "sent.jsonl").read_text().splitlines())
    last = [line for line in lines if "answer" in line][-1]  # A note of progress may follow it.
    return last["content"][0]["message"]["payload"]["test_counts"]["counts"].get("length_bands")


def test_the_server_compares_on_the_rows_of_the_sites_that_share(parties):
    server, *sites, silent = parties({}, {}, {}, {"distribute.share_length_counts": False})
    assert [sum(sent_bands(site)["values"]) for site in sites] == [site.summary["data"]["test"] for site in sites]
    assert not sent_bands(silent) and "length_bands" not in (silent.outdir / "sent.jsonl").read_text()
    assert "function length" in silent.log and silent.summary["against_length"]["measure"] == "untouched_auc"
    *sharing, last = server.summary["clients"]
    for entry, site in zip(sharing, sites, strict=True):
        exact = site.summary["baselines"]["length"]["untouched_auc"]
        assert entry["length"]["untouched_auc"] == pytest.approx(exact, abs=0.05)
        assert entry["test"]["untouched_auc"] == pytest.approx(site.summary["test"]["untouched_auc"], abs=0.02)
    assert "length" not in last and last["test"]["matched_auc"] is None and last["test"]["roc_auc"] is not None
    assert server.summary["against_length"]["sites"] == 2 and server.summary["baselines"]["length"]["roc_auc"] is None
    for text in (server.log, sound_page(server.outdir).text, (server.outdir / "model" / "README.md").read_text()):
        assert "approximate, from 2 sites' counts" in text


def test_a_site_that_hides_its_updates_keeps_its_lengths_unless_it_says_otherwise(parties):
    willing = {"distribute.share_length_counts": True}
    server, *sites = parties(
        {"federate.method": "masking"}, {}, willing, willing | {"distribute.share_test_counts": False}
    )
    assert [bool(sent_bands(site)) for site in sites] == [False, True, False]
    assert server.summary["against_length"]["sites"] == 1


def test_bands_that_contradict_a_sites_histogram_are_refused_and_the_rest_is_kept(deployment):
    deployment.recipe |= {"federate.total_round_num": 1}
    deployment.provision(revoked=["site-1", "site-2"])
    server, rogue = deployment.server(), Rogue(deployment)
    rogue.join()
    rogue.answer(rogue.message(rogue.next_update()))
    counts = {"scores": histogram(np.array([0.2, 0.8]), np.array([0, 1])), "confusion": np.eye(2, dtype=int)}
    counts["loss"] = np.ones(1)
    for reply in (Validation(counts), Scored(counts | {"length_bands": blank_bands() + 1})):
        rogue.listen()
        rogue.answer(rogue.message(reply))
    assert server.summary["test"]["roc_auc"] == 1 and "length" not in server.summary["baselines"]
    rogue.leave()
    assert "Refused the counts by length of site-3" in server.log and "length was not measured" in server.log
