"""Real sites share their fixes with a real server."""

import json
import zlib

import numpy as np
import pytest

from fedvul.core.codec import decode
from fedvul.data.fixes.signature_set import SignatureSet
from fedvul.handlers.protocol.messages import Join, Signatures
from tests.data.fixes.invented import fix, signature, write_table
from tests.runtime.parties import WITNESS, wait_until
from tests.runtime.rogue import Rogue

pytestmark = pytest.mark.integration

ONE, TWO, THREE, EMBARGOED = (f"CVE-2025-{number}" for number in (1001, 1002, 1003, 2001))
SHARE, REFRESH = {"fixes.share": "public"}, {"federate.total_round_num": 0}


@pytest.fixture
def site(deployment):
    """Starts a site that has a public fix and a private one. The first also has one under embargo."""
    deployment.recipe = {key: value for key, value in deployment.recipe.items() if not key.startswith(("data", "demo"))}
    for number, cve in enumerate((ONE, TWO, THREE), start=1):
        fixes = [fix(f"public{number}", cves=cve, project="zq", path="zq.c", commit=f"zq{number}"), fix(f"own{number}")]
        write_table(deployment.folder / f"{number}.jsonl", *fixes, *[fix("new", cves=EMBARGOED)] * (number == 1))

    def start(number, keys=(), name=None):
        own = {"data.root": f"{number}.jsonl", "distribute.data_idx": -1, "distribute.keep_sent": True}
        withheld = {"fixes.withhold": EMBARGOED} if number == 1 and "fixes.share" in deployment.recipe else {}
        return deployment.site(number, own | withheld | dict(keys), name)

    return start


def ids(party):
    assert party.status() == 0, party.log
    return sorted(" ".join(one.ids) for one in SignatureSet.read(party.outdir / "model" / "fixes.safetensors"))


def joins(party):
    bodies = (decode(path.read_bytes()) for path in party.outdir.glob("sent/*"))
    return [message.payload for body in bodies for message in body if isinstance(message.payload, Join)]


def test_each_sites_own_setting_decides_and_its_log_lists_what_left(deployment, site):
    deployment.recipe |= {"fixes.share": "all"}
    server, first, second, silent = deployment.server(), site(1, SHARE), site(2), site(3, {"fixes.share": "none"})
    assert ids(server) == ids(first) == ids(second) == ["", ONE, TWO]
    assert silent.weights == first.weights and not (silent.outdir / "model" / "fixes.safetensors").exists()
    assert [join.facts for join in joins(silent)] == [{"length_bands": True, "reads_starting_model": 1}]
    assert "fixes" not in (silent.outdir / "sent.jsonl").read_text()
    log = (first.outdir / "sent.jsonl").read_text()
    listed = json.loads(log.splitlines()[1])["content"][0]["message"]["payload"]["join_in"]["facts"]["fixes"]
    assert listed["signatures"]["problems"] == [ONE] and EMBARGOED not in log
    (sent,) = zlib.decompress(joins(first)[0].facts["fixes"].packed).splitlines()
    assert json.loads(sent)["ids"] == [ONE] and b"zq" not in sent


def test_a_site_sends_nothing_to_a_server_that_does_not_unite_fixes(deployment, site):
    deployment.server()
    for keys, reason in ((SHARE, "the server's fixes.share is none"), (SHARE | REFRESH, "is 0 only at the site")):
        refused = site(2, keys, name=f"site-{len(keys)}")
        assert refused.status() == 2 and reason in refused.log and not joins(refused)


def test_the_union_outlasts_a_killed_server_and_loses_a_revoked_site(deployment, site):
    deployment.recipe |= SHARE | WITNESS | {"distribute.patience": 3}
    hold = deployment.hold(2, 2)
    server, *sites = deployment.server({"distribute.patience": 60}), site(1), site(2), site(3)
    wait_until(lambda: (2, 2) in deployment.tasks_begun())
    server.kill()
    sites[2].kill()  # It stays away, so the server has only what it kept.
    hold.unlink()
    server = deployment.server({"distribute.patience": 6})
    assert ids(server) == ids(sites[0]) == ids(sites[1]) == [ONE, TWO, THREE]
    changed = site(3, {"fixes.share": "none"})
    assert changed.status() == 2 and "the set of shared fixes has changed" in changed.log
    deployment.provision(revoked=["site-3"])
    assert ids(deployment.server()) == [ONE, TWO]


def test_a_refresh_is_repeated_to_add_withdraw_and_remove_fixes(deployment, site):
    deployment.recipe |= SHARE | REFRESH
    parties = [deployment.server(), site(1), site(2), site(3)]
    assert list(map(ids, parties)) == [[ONE, TWO, THREE]] * 4
    deployment.provision(revoked=["site-3"])
    parties = [deployment.server(), site(1, {"fixes.withhold": ONE}), site(2)]
    assert list(map(ids, parties)) == [[TWO, EMBARGOED]] * 3
    parties = [deployment.server({"distribute.patience": 4}), site(1)]
    assert list(map(ids, parties)) == [[ONE, TWO]] * 2 and "site-2 is away" in parties[0].log
    parties = [deployment.server(), site(1), site(2, {"fixes.share": "none"})]
    assert list(map(ids, parties)) == [[ONE]] * 3 and "withdraws" in parties[2].log
    kept = {path.name: len(SignatureSet.read(path)) for path in parties[0].outdir.glob("fixes/*")}
    assert kept == {"site-1.safetensors": 1, "site-2.safetensors": 0}


@pytest.mark.parametrize(
    ("offered", "refusal"),
    [
        (lambda: Signatures.of([signature("x", THREE)._replace(weights=[])]), f"the signature {THREE} of site-3"),
        (lambda: Signatures(1, zlib.compress(bytes(200 << 20), 1), []), "all the signatures of site-3: they are over"),
        (lambda: Signatures(2, b"", []), "all the signatures of site-3: they have format version 2"),
        (lambda: "text", "all the signatures of site-3: they are malformed"),
    ],
    ids=["malformed", "bomb", "later format", "other type"],
)
def test_the_run_goes_on_without_bad_signatures(deployment, site, offered, refusal):
    deployment.recipe |= SHARE | {"federate.total_round_num": 1}
    server, rogue = deployment.server({"distribute.patience": 60, "federate.round_deadline": 2}), Rogue(deployment)
    rogue.dial()
    rogue.listen()
    rogue.answer(rogue.message(Join(2, {"classes": np.array((1, 1))}, {"fixes": offered()})))
    sites = site(1), site(2)
    assert ids(server) == ids(sites[0]) == [ONE, TWO] and f"Refused {refusal}" in server.log
    rogue.leave()
