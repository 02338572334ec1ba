"""Every site that takes the backbone from the hub takes the server's commit."""

import json
import os

import pytest

from tests.models.test_hub import KEYS, NEW, OLD, move_main  # noqa: F401


@pytest.mark.slow
def test_a_site_at_another_commit_is_told_the_servers_and_a_folder_is_judged_by_content(
    deployment, checkpoint, request
):
    request.getfixturevalue("move_main")(NEW)
    # A party has imported the hub's client before it gets its environment.
    settings = f"c.HF_HUB_CACHE, c.HF_HUB_OFFLINE = {os.environ['HF_HUB_CACHE']!r}, True"
    (plugin := deployment.folder / "cache.py").write_text(f"import huggingface_hub.constants as c\n{settings}\n")
    deployment.provision(revoked=["site-3"])
    deployment.recipe |= KEYS | {"plugins": plugin}
    server, late = deployment.server({"model.revision": "v1"}), deployment.site(1, name="late")
    assert late.status() == 2 and f"give it model.revision {OLD}" in late.log
    sites = deployment.site(1, {"model.revision": OLD}), deployment.site(2, {"model.pretrained": checkpoint("bert")})
    assert server.weights == sites[0].weights == sites[1].weights
    exports = (json.loads((party.outdir / "model" / "model.json").read_text()) for party in (server, *sites))
    assert [about["config"]["model.revision"] for about in exports] == [OLD, OLD, ""]
    assert "Memory: about" in sites[0].log
    terms = json.loads((server.outdir / "deployment.json").read_text())["terms"]
    assert not terms.keys() & {"model.revision", "model.quantization", "peft.layers"}  # which older sites cannot state
