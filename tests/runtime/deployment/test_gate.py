"""The gate judges each hello, here by a clock that the tests move."""

from types import SimpleNamespace

import pytest

from fedvul.core.errors import Refused
from fedvul.runtime.deployment import gate
from fedvul.runtime.deployment.grpc.frames import PROTOCOL, Hello, Passing
from fedvul.runtime.deployment.grpc.greeting import Greeting
from fedvul.runtime.deployment.grpc.session import SiteSession, Stream
from fedvul.runtime.deployment.roll import Roll


def stream(**facts):
    return Stream(None, "acme", "", greeting=Greeting(facts=facts))


@pytest.fixture
def ask(tmp_path, monkeypatch):
    """The server has a heartbeat of 10 s, and has resumed from round 3."""
    judge, session = gate.Gate(Roll(tmp_path / "roll"), 10, "now", 3), SiteSession()

    def ask(at=0, **facts):
        monkeypatch.setattr(gate, "time", SimpleNamespace(monotonic=lambda: at))
        try:
            judge(1, Hello(PROTOCOL, "acme", "run", {}), stream(**facts), session)
        except Refused as fault:
            return "wait" if isinstance(fault, Passing) else str(fault)
        return "in"

    ask.session = session
    return ask


@pytest.mark.parametrize(("earlier", "later", "pause"), [("b", "c", 20), ("b", "b", 10**6), ("", "", 10**6)])
def test_a_process_that_once_asked_does_not_count_against_a_later_restart(ask, earlier, later, pause):
    ask.session.take(stream(process="a"))
    assert ask(100, process=earlier) == "wait"
    ask.session.activity.heard_at = 110  # The first is last heard here, and its link stays half open.
    assert [ask(100 + pause + step, process=later) for step in (0, 5)] == ["wait", "wait"]
    ask.session.leave(ask.session.stream)
    assert ask(110 + pause, process=later) == "in"


def test_copies_that_ask_in_turn_are_each_refused_once_the_first_is_heard(ask):
    ask.session.take(stream(process="a"))
    assert [ask(100, process="b"), ask(101, process="c")] == ["wait", "wait"]
    ask.session.activity.heard_at = 105
    assert "second copy" in ask(106, process="b") and "second copy" in ask(107, process="c")


def test_only_private_state_from_beyond_a_restored_server_needs_rejoin(ask):
    ahead = {"session": "before", "saved_round": 4, "has_private_state": True}
    assert "gone back to round 3" in ask(**ahead)
    for change in ({"rejoins": True}, {"saved_round": 3}, {"session": "now"}, {"has_private_state": False}):
        assert ask(**ahead | change) == "in"
