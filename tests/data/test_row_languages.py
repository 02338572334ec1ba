"""Rows are selected, measured and audited in their own languages."""

import numpy as np
import pytest

from fedvul.core.errors import InputError
from fedvul.data.audit import audit
from fedvul.data.features import cached_features
from fedvul.data.lines import Listing
from fedvul.data.pairing import with_fixed_rows
from fedvul.data.representations import Neutral, Raw
from fedvul.data.samples import Sample, Samples
from fedvul.data.selection import in_languages
from fedvul.data.settings import DataSettings
from fedvul.models.light.portable.offset import CountAndRuns
from fedvul.results.metrics.length import sizes_of

DEFAULT = DataSettings.languages
INSIDE = "def f(a):\n    if a:\n        check(a)\n        run(a)\n"
OUTSIDE = "def f(a):\n    if a:\n        check(a)\n    run(a)\n"


def table(language, *codes):
    return Samples.of(Sample(code, at % 2, language=language, id=str(at)) for at, code in enumerate(codes))


@pytest.mark.parametrize(
    ("stated", "key", "kept"),
    [
        (["c", "python", "cpp", ""], DEFAULT, ["c", "cpp", ""]),
        (["python", "java", "rust"], DEFAULT, ["python", "java"]),
        (["python", "rust"], (), ["python", "rust"]),
        (["javascript", "typescript"], ("javascript",), ["javascript"]),
        (["c", "typescript"], ("js",), ["typescript"]),
        (["", ""], ("python",), ["python", "python"]),
        (["", "python"], ("python",), ["", "python"]),
    ],
)
def test_the_rows_that_a_key_selects(stated, key, kept):
    samples = Samples.of(Sample("f();", 0, language=name) for name in stated)
    assert in_languages(samples, key).column("language").tolist() == kept


@pytest.mark.parametrize(("stated", "key"), [("rust", DEFAULT), ("python", ("java",))])
def test_a_key_that_selects_nothing_is_refused(stated, key):
    with pytest.raises(InputError, match=f"Every row is in {stated}"):
        in_languages(table(stated, "f();"), key)


def test_the_same_text_has_other_features_and_another_length_in_another_language():
    tables = [table(language, "x = a // b") for language in ("c", "python", "rust")]
    counts = [cached_features(own, Raw(), CountAndRuns(2, 3, 14)).sequences(0)[0][0] for own in tables]
    # Python's line end is a token too.
    assert counts == [sizes_of(own.codes())[0, 0] for own in tables] == [3, 6, 3]


def test_a_python_comment_is_no_line_of_code():
    (code,) = table("python", "def f(a):\n    # why\n    return (a\n        // 2)\n").codes()
    assert Listing.of(code).numbers.tolist() == [1, 3, 4]


def test_in_python_indentation_tells_copies_apart_and_comments_do_not():
    samples = table("python", INSIDE, OUTSIDE, INSIDE.replace("    ", "\t") + "# a note\n", "x = a // b", "x = a // c")
    report = audit(samples, DataSettings(), 0)
    assert report["copies"]["reformatted"]["examples"] == [["0", "2"]]
    assert report["conflicts"]["reformatted"]["count"] == 0


@pytest.mark.parametrize(("ending", "marks"), [("  # unsafe", ["a comment"]), (" // 2", [])])
def test_a_comment_that_gives_the_label_away_is_one_of_the_rows_language(ending, marks):
    samples = table("python", *(f"x = f({number}){ending * (number % 2)}" for number in range(80)))
    assert [mark["mark"] for mark in audit(samples, DataSettings(), 0)["shortcuts"]["layout"]["marks"]] == marks


@pytest.mark.parametrize(("language", "labels"), [("python", [1, 0]), ("c", [1])])
def test_a_fix_that_only_indents_is_a_fix_in_python(language, labels):
    samples = Samples.of([Sample(OUTSIDE, 1, language=language, split="train", id="a", fixed=INSIDE)])
    assert np.array_equal(with_fixed_rows(samples).column("label"), labels)


def test_rows_that_are_plainly_not_c_are_refused_where_statements_are_needed():
    samples, encoder = table("", INSIDE, OUTSIDE, "int f() { return 1; }"), CountAndRuns(2, 3, 14)
    with pytest.raises(InputError, match=r"look like Python.*data\.languages to \[python\]"):
        cached_features(samples, Neutral(), encoder)
    assert len(cached_features(samples, Raw(), encoder)) == 3
    assert len(cached_features(in_languages(samples, ("python",)), Neutral(), encoder)) == 3
    assert len(cached_features(table("", "f(a)", "int f(", "g(b);", INSIDE), Neutral(), encoder)) == 4
