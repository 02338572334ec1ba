"""A server and three sites, each in a network namespace, on a link that is slow, loses packets and is parted.

It needs root, and Debian's iproute2, nftables, vde-switch and vde-wirefilter. No namespace has a way out.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.runtime.elsewhere import FreshParty
from tests.runtime.parties import WITNESS, wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() or not all(map(shutil.which, ("ip", "nft", "vde_switch", "wirefilter"))),
        reason="needs root, iproute2, nftables, vde-switch and vde-wirefilter",
    ),
]

HOSTS = {"server": "192.0.2.1", "site-1": "192.0.2.11", "site-2": "192.0.2.12", "site-3": "192.0.2.13"}
DELAY_MS, PARTITION_SECONDS = 100, 120
RULES = """table inet faults {
    chain loss { type filter hook input priority 1; numgen random mod 100 0 counter drop; }
    chain partition { type filter hook input priority 0; }
}"""
TIME_A_CONNECTION = f"""
import socket, time
began = time.monotonic()
socket.socket().connect_ex(({HOSTS["server"]!r}, 9))
print(time.monotonic() - began)
"""


class Network:
    """The sites share a bridge, and the server's bridge is joined to theirs by a wire that delays each packet."""

    def __init__(self, folder, stack):
        self._stack = stack
        for host in ("switch", *HOSTS):
            subprocess.run(["ip", "netns", "add", self._name(host)], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", self._name(host)], check=True)
        for side in ("near", "far"):
            self._ip("switch", f"link add {side} up type bridge", f"tuntap add {side}-tap mode tap")
            self._ip("switch", f"link set {side}-tap master {side} up")
        for host, address in HOSTS.items():
            self._ip("switch", f"link add {host} type veth peer name eth0 netns {self._name(host)}")
            self._ip("switch", f"link set {host} master {'far' if host == 'server' else 'near'} up")
            self._ip(host, f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up")
            self.run(host, "nft", RULES)
        self._keep("vde_switch", "--hub", "--tap", "far-tap", "--sock", hub := folder / "hub")
        wait_until((hub / "ctl").exists)
        self._keep("wirefilter", "-v", f"{hub}:tap://near-tap", "-d", str(DELAY_MS))

    def inside(self, host):
        return ["ip", "netns", "exec", self._name(host)]

    def run(self, host, *command):
        return subprocess.run([*self.inside(host), *command], check=True, stdout=subprocess.PIPE, text=True).stdout

    def part(self, parted):
        for host in HOSTS:
            self.run(
                host, "nft", "add rule inet faults partition drop" if parted else "flush chain inet faults partition"
            )

    def packets_lost(self, host):
        return int(re.search(r"packets (\d+)", self.run(host, "nft", "list chain inet faults loss"))[1])

    def _name(self, host):
        return f"fedvul-{os.getpid()}-{host}"

    def _ip(self, host, *commands):
        for command in commands:
            self.run(host, "ip", *command.split())

    def _keep(self, *command):
        """Each of these programs runs until its input is closed."""
        process = subprocess.Popen([*self.inside("switch"), *command], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)


@pytest.fixture
def network(tmp_path):
    with ExitStack() as stack:
        yield Network(tmp_path, stack)


def test_delay_loss_and_a_partition_leave_the_model_as_it_would_have_been(network, deployment, undisturbed):
    deployment.provision(hosts=[HOSTS["server"]], renew=False)
    deployment.recipe |= WITNESS | {"ngram.bits": 18, "distribute.heartbeat": 10, "distribute.compare": False}
    keys, source = {"distribute.server_host": HOSTS["server"]}, Path(__file__).parents[3]
    server, *sites = (FreshParty(deployment, host, keys, source, network.inside(host)) for host in HOSTS)
    assert float(network.run("site-1", sys.executable, "-c", TIME_A_CONNECTION)) > 2 * DELAY_MS / 1000

    def is_uploading_in_round_two():
        assert all(party.process.is_alive() for party in (server, *sites))
        sizes = [0]
        with suppress(FileNotFoundError):
            sizes = [path.stat().st_size for path in server.outdir.glob("uploads/1/*")]
        return (1, 2) in deployment.tasks_begun() and any(600_000 < size < 1 << 20 for size in sizes)

    wait_until(is_uploading_in_round_two, 900)
    network.part(True)
    time.sleep(PARTITION_SECONDS)
    assert len(server.history) == 1
    assert all("the link fell silent" in site.log for site in sites)
    network.part(False)
    server.process.join(900)
    assert server.summary["model_sha256"] == undisturbed().model_sha256
    assert {site.weights for site in sites} == {server.weights}
    assert [line["clients"] for line in server.history] == [[1, 2, 3]] * 3
    assert all(network.packets_lost(host) for host in HOSTS)
