"""`fedvul check` before any party runs. `test_operating.py` has it beside a running federation."""

import shutil
from pathlib import Path

import pytest

from fedvul.runtime.deployment.preflight import findings
from tests.runtime.parties import free_port

DATA = Path(__file__).parents[2] / "formats" / "v1" / "functions.jsonl"


@pytest.fixture
def check(deployment, monkeypatch):
    monkeypatch.chdir(deployment.folder)
    deployment.provision(hosts=["127.0.0.1"], sites=["site-1", "site-2", "site-3"], days=365)

    def run(kit, keys=()):
        found = findings(deployment.kits / kit, None, {"ngram.bits": 8, "use_gpu": False} | dict(keys), None)
        return {one.test: f"{one.verdict}: {one.text}" for one in found}

    return run


def verdicts(found):
    return {test: text.partition(":")[0] for test, text in found.items() if not text.startswith("ok")}


def test_parties_with_one_config_get_one_fingerprint_and_a_site_finds_no_server(check):
    server, site = check("server"), check("sites/site-1", {"data.root": DATA})
    assert verdicts(server) == {} and not Path("runs/server").exists()
    assert verdicts(site).items() >= {"route": "failed", "admission": "skipped"}.items()
    assert "64 training, 8 validation and 8 test" in site["data"]
    assert (fingerprint := server["model"].split()[-1]) in site["data"]
    assert fingerprint not in check("server", {"seed": 5})["model"]


def test_each_fault_is_put_to_its_own_test(check, deployment):
    deployment.provision(hosts=["127.0.0.1"], days=-0.5)
    assert verdicts(found := check("server")) == {"dates": "failed"} and "expired on" in found["dates"]
    deployment.provision(hosts=["127.0.0.1"], days=31)
    assert verdicts(check("server")) == {}
    deployment.provision(sites=["site-2"], days=29)
    assert verdicts(found := check("server")) == {"dates": "warning"} and "--renew --site site-2" in found["dates"]
    assert "--renew --sign site-2.csr` if the site keeps its own key" in found["dates"]
    assert verdicts(check("sites/site-1", {"data.root": "absent.jsonl"}))["data"] == "failed"
    assert verdicts(check("sites/site-1", {"no.such": 1}))["config"] == "failed"
    Path("file").touch()
    assert verdicts(check("server", {"outdir": "file/run"}))["disk"] == "failed"
    shutil.copy(deployment.kits / "server" / "key.pem", deployment.kits / "sites" / "site-1")
    assert list(verdicts(check("sites/site-1"))) == ["kit"]


@pytest.mark.integration
def test_a_server_with_an_expired_certificate_does_not_listen(deployment):
    deployment.provision(hosts=["127.0.0.1"], port=free_port(), days=-0.5)
    server = deployment.server()
    assert server.status() == 2 and "The certificate of the server expired on" in server.log
    assert "Listening" not in server.log and "expired on" in (server.outdir / "status.json").read_text()
