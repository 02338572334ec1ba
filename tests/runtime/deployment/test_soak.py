"""Ten real sites and their server train for 200 rounds while they are killed, stopped and cut off at random.

`pytest -m slow -s tests/runtime/deployment/test_soak.py` prints the figures. SOAK_SEED chooses other faults.
"""

import os
import random
import re
import signal
import time
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from statistics import median

import psutil
import pytest

from benchmarks.relay import Relay

pytestmark = pytest.mark.slow

ROUNDS, SITES, SEED = 200, 10, int(os.environ.get("SOAK_SEED", "0"))
# A restart would hide a leak, so these parties are only stopped and cut off in these rounds.
LASTING, UNKILLED = ("server", "site-1", "site-2"), range(40, 191)
EARLY, LATE = range(60, 90), range(160, 190)
MOST_GROWTH = {"megabytes": 5, "open files": 2, "threads": 2, "files on disk": 2}
SECONDS_A_ROUND_MAY_TAKE = 300


class Faults:
    """The seed fixes each round's fault. Where it strikes within the round is up to the scheduler."""

    def __init__(self, parties, relays):
        self._parties, self._relays, self._random = parties, relays, random.Random(SEED)
        self._steps, self._ailing, self.counts = [], set(), Counter()

    def plan(self, round):
        draw = self._random
        name = "server" if draw.random() < 0.25 else f"site-{draw.randint(1, SITES)}"
        kind = draw.choice(["killed", "stopped", "cut off", None, None])
        delay, seconds = draw.uniform(0, 0.5), draw.choice([0.1, 0.5, 1, 5])  # The last outlives a link's heartbeats.
        if kind and not (kind == "killed" and name in LASTING and round in UNKILLED):
            self._steps.append((time.monotonic() + delay, partial(self._strike, name, kind, seconds)))

    def advance(self):
        """Takes the steps that are due, and checks that no party has ended by itself."""
        for step in [step for step in self._steps if step[0] <= time.monotonic()]:
            self._steps.remove(step)
            step[1]()
        for party in self._parties.values():
            assert party.process.exitcode in (None, 0, -signal.SIGKILL), party.log[-3000:]

    @property
    def are_over(self):
        return not self._steps

    def _strike(self, name, kind, seconds):
        party = self._parties[name]
        if name in self._ailing or not party.process.is_alive():
            return
        if kind == "killed":
            party.kill()
            mend = party.start
        elif kind == "stopped":
            os.kill(party.process.pid, signal.SIGSTOP)
            mend = partial(os.kill, party.process.pid, signal.SIGCONT)
        else:
            self._cut(name, after=1)
            mend = partial(self._cut, name, after=inf)
        self._ailing.add(name)
        self.counts[name.partition("-")[0], kind] += 1
        self._steps.append((time.monotonic() + seconds, lambda: (mend(), self._ailing.remove(name))))

    def _cut(self, name, after):
        for site, relay in self._relays.items():
            if name in ("server", site):
                relay.cut_after = after


def usage(party):
    process = psutil.Process(party.process.pid)
    return {
        "megabytes": process.memory_info().rss / 1e6,
        "open files": process.num_fds(),
        "threads": process.num_threads(),
        "files on disk": sum(len(files) for *_, files in os.walk(party.outdir)),
    }


def rounds_done(server):
    with suppress(FileNotFoundError):
        return (server.outdir / "metrics.jsonl").read_bytes().count(b"\n")
    return 0


def soak(parties, faults):
    """Returns each lasting party's usage, by round."""
    samples, round, began = defaultdict(dict), 0, time.monotonic()
    while round < ROUNDS or not faults.are_over:
        if round < rounds_done(parties["server"]):
            round, began = round + 1, time.monotonic()
            if round < ROUNDS:
                faults.plan(round)
            for name in LASTING if round in EARLY or round in LATE else ():
                samples[name][round] = usage(parties[name])
        assert time.monotonic() - began < SECONDS_A_ROUND_MAY_TAKE, parties["server"].log[-3000:]
        faults.advance()
        time.sleep(0.05)
    return samples


def test_a_long_run_under_faults_gives_the_undisturbed_model_and_nothing_grows(deployment, undisturbed):
    names = [f"site-{number}" for number in range(1, SITES + 1)]
    deployment.provision(sites=names[3:])
    # Under MOON and FedAdam both sides have state, so a round that is lost or done twice changes the model.
    deployment.recipe |= {"federate.method": "moon,fedadam", "federate.total_round_num": ROUNDS, "ngram.bits": 10}
    deployment.recipe |= {"federate.client_num": SITES, "distribute.compare": False, "report.html": False}
    relays, parties, began = {name: Relay(deployment.port) for name in names}, {}, time.monotonic()
    deployment.wires += relays.values()
    parties["server"] = server = deployment.server()
    for number, name in enumerate(names, start=1):
        parties[name] = deployment.site(number, {"distribute.server_port": relays[name].port})
    samples = soak(parties, faults := Faults(parties, relays))
    weights = {party.weights for party in parties.values()}

    print(f"\nSeed {SEED}, {time.monotonic() - began:.0f} s, {sum(relay.cuts for relay in relays.values())} links cut")
    print(*(f"{who} {kind}: {count}" for (who, kind), count in sorted(faults.counts.items())), sep=", ")
    grown = []
    for name, by_round in samples.items():
        for measure, most in MOST_GROWTH.items():
            early, late = (median(by_round[round][measure] for round in rounds) for rounds in (EARLY, LATE))
            print(f"{name}, {measure}: {early:.1f} to {late:.1f}")
            grown += [(name, measure)] * (late - early > most)
    simulated = undisturbed()
    print(f"Model {server.summary['model_sha256'][:12]}, undisturbed {simulated.model_sha256[:12]}")
    assert len(faults.counts) == 6, "Each kind of fault must strike the server and some site."
    assert [line["clients"] for line in server.history] == [list(range(1, SITES + 1))] * ROUNDS
    assert server.summary["model_sha256"] == simulated.model_sha256
    assert weights == {(simulated.model_dir / "weights.safetensors").read_bytes()}
    assert not grown
    assert not [path for party in parties.values() for path in party.outdir.rglob("*.partial")]


def test_a_link_that_is_cut_is_freed_without_the_cycle_collector(deployment):
    """A full collection is rare beside torch's million objects, and a dead link can hold megabytes of frames."""
    deployment.provision(revoked=["site-2", "site-3"])
    deployment.recipe |= {"plugins": Path(__file__).parents[1] / "link_census.py", "federate.method": "link_census"}
    deployment.recipe |= {"federate.total_round_num": 10, "distribute.compare": False}
    deployment.wires.append(relay := Relay(deployment.port, cut_after=200_000))
    for party in (deployment.server(), deployment.site(1, {"distribute.server_port": relay.port})):
        assert party.status() == 0 and relay.cuts >= 10
        assert int(re.findall(r"Links in memory: (\d+)", party.log)[-1]) <= 3, party.log
