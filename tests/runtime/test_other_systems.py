"""Linux stands in for Windows and macOS here, with one of their rules imposed on it."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from fedvul.runtime.deployment.grpc.listener import _allow_many_sockets
from tests.runtime.parties import RECIPE, WITNESS, Party, wait_until

RULES = Path(__file__).with_name("windows_rules.py")


@pytest.mark.integration
def test_nothing_is_renamed_while_it_is_open(deployment, monkeypatch):
    monkeypatch.setenv("FEDVUL_CACHE", str(deployment.folder / "cache"))
    deployment.recipe |= {"plugins": RULES, "federate.client_num": 1, "federate.total_round_num": 2}
    deployment.provision(revoked=["site-2", "site-3"])
    parties = [deployment.server(), deployment.site(1), deployment.party("run", "simulation", {})]
    assert [party.status() for party in parties] == [0, 0, 0]
    parties.append(Party(deployment.folder, "resumed", ["resume", "simulation", "federate.total_round_num=3"]))
    for party in parties:
        assert party.status() == 0 and "Renamed while open" not in party.log, party.log
    breach = f"import os; exec(open({str(RULES)!r}).read()); file = open('a', 'w'); os.replace('a', 'b')"
    assert (
        b"Renamed while open"
        in subprocess.run([sys.executable, "-c", breach], cwd=deployment.folder, capture_output=True).stderr
    )


@pytest.mark.slow
def test_a_rehearsed_site_reads_no_pipe_and_ends_with_its_parent(deployment):
    deployment.hold(1, 1)
    keys = RECIPE | WITNESS | {"federate.mode": "distributed", "federate.client_num": 1}
    parent = deployment.party("run", "rehearsal", keys)
    wait_until(deployment.tasks_begun, 300)
    (site,) = psutil.Process(parent.process.pid).children()
    assert Path(f"/proc/{site.pid}/fd/0").readlink() == Path(os.devnull)
    parent.kill()
    wait_until(lambda: not site.is_running() or site.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize(("soft", "allowed", "reached"), [(256, 10_240, 10_240), (20_000, 61_440, 20_000)])
def test_the_limit_on_open_files_rises_where_the_system_refuses_its_own_hard_limit(monkeypatch, soft, allowed, reached):
    limits = [soft, 2**63 - 1]  # as on macOS

    def set_limit(kind, wanted):
        if wanted[0] > allowed:
            raise ValueError("current limit exceeds maximum limit")
        limits[:] = wanted

    monkeypatch.setattr(resource, "getrlimit", lambda kind: tuple(limits))
    monkeypatch.setattr(resource, "setrlimit", set_limit)
    _allow_many_sockets()
    assert limits[0] == reached
