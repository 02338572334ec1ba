import ipaddress
import json
import shutil
import stat

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError
from typer.testing import CliRunner

from fedvul import InputError
from fedvul.cli.app import app
from fedvul.runtime.deployment.kits.kit import Kit


@pytest.fixture
def provision(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda words: CliRunner().invoke(app, ["provision", *words.split()], catch_exceptions=False).output


def certificate(path):
    return x509.load_pem_x509_certificate(path.read_bytes())


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_server_is_valid_under_each_name_and_a_site_under_none(provision, tmp_path):
    assert "Sites: 1 acme, 2 b.example." in provision("--host fl.example.org --host 192.0.2.7 --site Acme,b.example")
    kits = tmp_path / "kits"
    policy = PolicyBuilder().store(Store([certificate(kits / "sites/acme/ca.pem")]))
    for name in (x509.DNSName("fl.example.org"), x509.IPAddress(ipaddress.ip_address("192.0.2.7"))):
        assert len(policy.build_server_verifier(name).verify(certificate(kits / "server/cert.pem"), [])) == 2
    for name, whose in (("other.example.org", "server"), ("b.example", "sites/b.example")):
        with pytest.raises(VerificationError):
            policy.build_server_verifier(x509.DNSName(name)).verify(certificate(kits / whose / "cert.pem"), [])
    assert {stat.S_IMODE(key.stat().st_mode) for key in kits.rglob("key.pem")} == {0o600}
    assert len({key.read_bytes() for key in kits.rglob("key.pem")}) == 4


def test_a_site_can_keep_its_key(provision, tmp_path):
    provision("--host localhost --port 4000")
    provision("mine --request acme")
    assert "holds no key" in provision("--sign mine/acme.csr")
    with pytest.raises(InputError, match=r"has no key\.pem"):
        Kit.open(tmp_path / "kits/sites/acme", "client").credentials()
    shutil.copytree("kits/sites/acme", "mine", dirs_exist_ok=True)
    kit = Kit.open(tmp_path / "mine", "client")
    assert (kit.name, kit.hosts, kit.port, len(kit.credentials())) == ("acme", ["localhost"], 4000, 3)
    shutil.copy("kits/server/key.pem", "mine")
    with pytest.raises(InputError, match="is not the key of"):
        kit.credentials()


def test_numbers_outlive_revocation_and_renewal(provision, tmp_path):
    provision("--host localhost --site a --site b")
    shutil.move("kits/server", "elsewhere")
    assert "Sites: 1 a (revoked), 2 b, 3 c." in provision("--revoke a --site c")
    assert "Sites: 1 a, 2 b, 3 c." in provision("--site a --renew --host 127.0.0.1")
    about = json.loads((tmp_path / "kits/server/kit.json").read_text())
    assert (about["format_version"], about["hosts"]) == (1, ["localhost", "127.0.0.1"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--site new --site a", "a exists. Add --renew"),
        ("--site new --site ../x", "cannot name a site"),
        ("--site new --site NEW", "named twice"),
        ("--site new --revoke aa", "no site 'aa' to revoke. Did you mean 'a'"),
        ("--site new --host example.org:80", "The port goes in --port"),
        ("--site new --host 0.0.0.0", "not a name or address that a site could dial"),
        ("--site new --sign kits/server/cert.pem", "not a signing request"),
        ("--site new --sign absent.csr", "No such file"),
        ("kits --request a", "a key is never overwritten"),
        ("elsewhere --site a", "holds no deployment yet"),
    ],
)
def test_a_mistake_changes_nothing(provision, tmp_path, words, message):
    provision("--host localhost --site a")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=message):
        provision(words)
    assert snapshot(tmp_path) == before
