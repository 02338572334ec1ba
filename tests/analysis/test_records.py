"""A record behaves as a named tuple with the same fields does."""

from collections import namedtuple
from dataclasses import astuple

import pytest

from fedvul.analysis.records import Record, record


@record
class Span(Record):
    name: str | None
    start: int = 0
    end: int = 9


@pytest.mark.parametrize("changes", [{}, {"name": None}, {"end": 0}, {"end": 1, "name": "", "start": 5}])
def test_a_copy_has_the_changes_and_the_original_does_not(changes):
    original, expected = Span("a", 3), namedtuple("Span", "name start end")("a", 3, 9)._replace(**changes)
    changed = original._replace(**changes)
    assert astuple(changed) == expected
    assert astuple(original) == ("a", 3, 9)
    assert {changed} == {Span(*expected)}


def test_an_unknown_field_is_refused():
    with pytest.raises(TypeError, match="stop"):
        Span("a")._replace(stop=1)
