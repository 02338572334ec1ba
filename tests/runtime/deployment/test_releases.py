"""Parties of earlier releases, taken from the repository's history, work with this one's and are replaced by them."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime.elsewhere import FreshParty
from tests.runtime.parties import wait_until

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
RELEASES = ["059e7e3", "f3f7e01"]


@pytest.fixture(params=RELEASES)
def earlier(request, deployment, tmp_path):
    """Returns that release's source, and has it make the kits."""
    archive = subprocess.run(["git", "archive", request.param, "fedvul"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    (source := tmp_path / "earlier").mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
    shutil.rmtree(deployment.kits)
    words = f"provision kits --host 127.0.0.1 --port {deployment.port} --site site-1 --site site-2".split()
    environment = os.environ | {"PYTHONPATH": str(source)}
    subprocess.run([sys.executable, "-m", "fedvul", *words], cwd=tmp_path, env=environment, check=True)
    deployment.recipe |= {"federate.client_num": 2, "ngram.bits": 18, "federate.total_round_num": 12}
    deployment.recipe |= {"distribute.heartbeat": 10, "report.html": False}
    return source


def test_a_federation_is_upgraded_one_party_at_a_time_within_a_run(earlier, deployment):
    server, old, new = (FreshParty(deployment, name, {}, earlier) for name in ("server", "site-1", "site-2"))
    for party, rounds in ((new, 1), (server, 5)):
        metrics = server.outdir / "metrics.jsonl"
        wait_until(lambda: metrics.exists() and metrics.read_text().count("\n") >= rounds, 600)  # noqa: B023
        party.kill()
        party.source = ROOT
        party.start()
    server.process.join(600)
    assert server.weights == old.weights == new.weights
    assert [line["clients"] for line in server.history] == [[1, 2]] * 12
    # Only two parties of this release spare the model for training, which has come for validation.
    sent = [line["wire_bytes_down"] / (1 << 20) for line in server.history]
    assert (round(sent[3]), round(sent[-1])) == (4, 3)
