"""What a peer states about itself is checked, and its notes tell a site that hangs from one that is slow."""

import json
import random
import time

import pytest

from fedvul.core.errors import Refused
from fedvul.results.attendance import AttendanceChange, SiteAttendance
from fedvul.results.status.prometheus import as_prometheus
from fedvul.results.status.stored import SiteStatus, Status
from fedvul.results.status.wording import details, headline, site_row
from fedvul.runtime.deployment.facts import ProgressNote, ServerFacts, SiteFacts, release_remark
from fedvul.runtime.deployment.grpc.greeting import Greeting
from fedvul.runtime.deployment.kits.validity import expiry_warning
from fedvul.runtime.deployment.server_folders import folder_of
from fedvul.runtime.deployment.stalls import Workload

VALUES = [None, True, False, 0, 1, -1, 99, 101, 2**53, 2**63 - 1, 10**400, 0.5, 1e308, -1e308, float("nan")]
VALUES += ["", "1.2", "a\n", "\x1b[2J", "\ud800", "\0", "../x", "é", "x" * 65, [], [1], {}, {"release": 1}]


def test_whatever_a_peer_states_is_refused_or_safe_to_show():
    rng, outcomes = random.Random(0), set()
    for _ in range(1500):
        kind = rng.choice([SiteFacts, ServerFacts, ProgressNote])
        stated = {name: rng.choice(VALUES) for name in rng.sample([*kind.model_fields, "later"], rng.randint(0, 2))}
        try:
            facts = kind.stated(Greeting.among([("fedvul-greeting", json.dumps({"facts": stated}))]).facts)
        except Refused as fault:
            assert str(fault).isprintable()
            outcomes.add((kind, False))
            continue
        outcomes.add((kind, True))
        assert kind.stated(facts.as_json()) == facts
        assert (release_remark("acme", getattr(facts, "release", "")) or "").isprintable()
        (work := Workload()).add("training")
        work.follow(facts if kind is ProgressNote else ProgressNote(), None, time.monotonic())
        site = SiteStatus(name="acme", work=work.as_work(), certificate_ends=getattr(facts, "certificate_ends", None))
        status = Status(role="site", total_rounds=getattr(facts, "rounds", None), sites=[site])
        shown = [headline(status), *details(status), *site_row(site, time.time())]
        assert "".join([*shown, expiry_warning("acme", site.certificate_ends) or ""]).isprintable()
        assert "nan" not in as_prometheus(Status.model_validate(json.loads(json.dumps(status.as_json()))))
    assert len(outcomes) == 6


def test_a_run_that_a_site_names_is_never_a_path():
    assert {folder_of(run, None) for run in VALUES if isinstance(run, str)} == {None}


@pytest.mark.parametrize(
    ("reports", "advances_every", "busy", "given_up_at"),
    [(True, None, False, 610), (True, None, True, 3610), (True, 590, False, None), (False, None, False, None)],
)
def test_only_a_site_that_reports_and_stands_still_is_given_up(reports, advances_every, busy, given_up_at):
    (work := Workload()).add("training")
    work.reports, began, found = reports, time.monotonic() - 1, None
    for seconds in range(0, 86400, 10):
        work.follow(ProgressNote(advances=seconds // (advances_every or 10**9), busy=busy), None, began + seconds)
        found = found or (seconds if work.hangs(600, began + seconds) else None)
    assert found == given_up_at


def test_a_link_that_keeps_dropping_neither_grows_the_roll_nor_hides_a_drop():
    site = SiteAttendance(name="acme", number=1)
    for round, change in enumerate(["joined", "dropped", *["returned", "left"] * 500]):
        site.add(AttendanceChange(time="", round=round, change=change))
    assert len(site.changes) == 50 and site.times["left"] == 500
    assert site.setbacks() == ["acme was dropped in round 1."]
