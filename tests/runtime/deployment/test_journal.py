import pytest

from fedvul import InputError
from fedvul.core.codec import decode
from fedvul.runtime.deployment.grpc.frames import Order
from fedvul.runtime.deployment.grpc.journal import Journal
from fedvul.runtime.jobs import Done


@pytest.fixture
def site(tmp_path):
    """A site whose state is all that it has been told, and which is restarted before every message."""

    def tell(text, sequence, committed, session="first", resumed_from=0):
        def handle(record):
            tell.work.append(text)
            return Done([(record.decode() + text)], record + text.encode())

        order = Order("run", session, resumed_from, committed, sequence, 0, 1, committed + 1)
        return decode(Journal(tmp_path).answer(order, text.encode(), handle)[0])[0]

    tell.work = []
    return tell


def test_a_message_that_comes_again_is_answered_from_file(site):
    assert [site("a", 1, 0), site("b", 2, 1), site("b", 2, 1), site("c", 3, 2)] == ["a", "ab", "ab", "abc"]
    assert site.work == ["a", "b", "c"]


def test_a_restarted_server_gets_the_same_answers_or_the_state_that_it_saved(site):
    site("a", 1, 0), site("b", 2, 1), site("c", 3, 1)
    assert [site("b", 7, 1, "second", 1), site("c", 8, 1, "second", 1)] == ["ab", "abc"]
    assert site.work == ["a", "b", "c"]
    assert site("x", 1, 1, "third", 1) == "ax"
    assert site("y", 1, 2, "fourth", 2) == "axy"
    with pytest.raises(InputError, match=r"gone back to round 1.*--rejoin"):
        site("b", 1, 1, "from an old copy", 1)


def test_saved_rounds_are_cleared_away_and_damage_is_named(site, tmp_path):
    for round in range(20):
        site("a", round + 1, round)
    files = list(tmp_path.glob("*.safetensors"))
    assert len(files) == 3  # the state before and after the open round, and its answer
    for file in files:
        file.write_bytes(b"rubbish")
    with pytest.raises(InputError, match=r"missing or damaged.*--rejoin"):
        site("a", 21, 20)
