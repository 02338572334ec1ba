from datetime import UTC, datetime

import pytest

from fedvul.core.errors import InputError
from fedvul.data.fixes.withholding import withheld_among
from tests.data.fixes.invented import fixed, pair

COMMIT = "0123456789abcdef0123456789abcdef01234567"


def day(number):
    return datetime(2025, 1, number, tzinfo=UTC).timestamp()


def kept(pairs, names=(), first_day=""):
    withheld = withheld_among(pairs, names, first_day)
    return [at for at, one in enumerate(pairs) if one in withheld]


@pytest.mark.parametrize("name", ["CVE-2025-1000", "cve-2025-1000", "CVE_2025_1000", COMMIT[:7].upper(), "read_a"])
def test_a_fix_is_named_by_its_id_in_any_spelling_its_commit_or_its_function(name):
    assert kept([pair("a", "CVE-2025-1000", commit=COMMIT), pair("b", "CVE-2025-10001")], [name]) == [0]


@pytest.mark.parametrize("name", ["CVE-2025-1001", COMMIT[:6], ""])
def test_a_name_that_fits_no_fix_is_refused_since_it_may_be_a_slip(name):
    with pytest.raises(InputError, match=r"fixes\.withhold has .* Nothing was shared"):
        kept([pair("a", "CVE-2025-1000", commit=COMMIT), pair("b")], [name])


def test_aliases_the_same_commit_and_the_same_text_go_with_it():
    alias = "GHSA-2222-3333-4444"
    pairs = [pair("a", "CVE-2025-1000"), pair("b", "CVE-2025-1000", alias), pair("c", alias, commit=COMMIT)]
    pairs += [pair("d", commit=COMMIT), pair("a", "CVE-2025-2000", project="fork"), pair("e", "CVE-2025-3000")]
    assert kept(pairs, [alias.upper()]) == [0, 1, 2, 3, 4]


def test_a_date_withholds_that_day_later_ones_and_undated_fixes():
    pairs = [pair("a", time=day(10) - 1), pair("b", time=day(10)), pair("c", time=day(11)), pair("d")]
    assert kept(pairs, first_day="2025-01-10") == [1, 2, 3]
    with pytest.raises(InputError, match=r"fixes\.withhold_from is a date"):
        kept(pairs, first_day="01/02/2025")


def test_a_later_fix_of_the_function_stays_since_it_shows_the_withheld_one():
    def version(number, time):
        return pair("a", f"CVE-2025-100{number}", time=time)._replace(fixed=fixed("a").replace("-1", str(number)))

    assert kept([version(0, day(1)), version(1, day(2)), version(2, day(3)), version(3, None)], ["CVE-2025-1001"]) == [
        1,
        2,
        3,
    ]
