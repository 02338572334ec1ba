from datetime import UTC, datetime

import pytest

from fedvul.core.errors import InputError
from fedvul.data.fixes.withholding import withheld_among
from tests.data.fixes.invented import fixed, flawed, pair

COMMIT = "0123456789abcdef0123456789abcdef01234567"


def day(number):
    return datetime(2025, 1, number, tzinfo=UTC).timestamp()


def kept(pairs, names=(), first_day="", only_public=False):
    withheld = withheld_among(pairs, names, first_day, only_public)
    return [at for at, one in enumerate(pairs) if one in withheld]


@pytest.mark.parametrize("name", ["CVE-2025-1000", "cve-2025-1000", "CVE_2025_1000", COMMIT[:7].upper(), "read_a"])
def test_a_fix_is_named_by_its_id_in_any_spelling_its_commit_or_its_function(name):
    assert kept([pair("a", "CVE-2025-1000", commit=COMMIT), pair("b", "CVE-2025-10001")], [name]) == [0]


@pytest.mark.parametrize(
    "name", ["CVE-2025-1001", COMMIT[:6], "", "CVE-2025-1000 read_b", "CVE-2025-1000;CVE-2025-1001", f"{COMMIT} read_b"]
)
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
        before, after = (fixed("a").replace("-1", str(value)) for value in (number, number + 1))
        return pair("a", f"CVE-2025-100{number}", time=time)._replace(flawed=before, fixed=after)

    assert kept([version(0, day(1)), version(1, day(2)), version(2, day(3)), version(3, None)], ["CVE-2025-1001"]) == [
        1,
        2,
        3,
    ]


SECRET, PUBLIC = "CVE-2025-1000", "CVE-2025-2000"


def next_fix(code, **known):
    """A public fix of `code`, which leaves the check of `fixed` alone."""
    return pair("a", PUBLIC)._replace(flawed=code, fixed=code.replace("{", "{ if (!s) return 0;", 1), **known)


def renamed(code):
    return code.replace("read_a", "load_a")


@pytest.mark.parametrize("is_private", [False, True])
@pytest.mark.parametrize(
    "later",
    [
        next_fix(fixed("a"), time=day(2), path="moved.c"),
        next_fix(renamed(fixed("a")), time=day(2), name="load_a"),
        next_fix(renamed(fixed("a")).replace("text", "bytes"), time=day(2), name="load_a", project="fork"),
        next_fix(fixed("a"), time=day(1) - 1),
    ],
    ids=["moved", "renamed by another commit", "copied", "rebased"],
)
def test_a_fix_that_holds_the_check_of_a_kept_one_stays(later, is_private):
    secret = pair("a", *[SECRET] * (not is_private), time=day(1), path="a.c")
    earlier = next_fix(flawed("a"), time=day(1) - 2)._replace(ids=("CVE-2025-3000",))
    pairs = [secret, later, earlier, pair("b", "CVE-2025-4000", time=day(3))]
    assert kept(pairs, [SECRET] * (not is_private), only_public=True) == [0, 1]


@pytest.mark.parametrize("name", [SECRET, "read_a", "load_a"])
def test_a_function_is_followed_through_the_fixes_that_rename_it_however_it_is_rewritten(name):
    secret = pair("a", SECRET, time=day(1))._replace(fixed=renamed(fixed("a")))
    second = next_fix("int load_a(S *s) { return g(s); }", time=day(2), name="load_a")
    second = second._replace(fixed=second.fixed.replace("load_a", "take_a"))
    third = next_fix("int take_a(S *s) { return h(s, 1); }", time=day(3), name="take_a")
    assert kept([third._replace(ids=("CVE-2025-3000",)), second, secret, pair("b")], [name]) == [0, 1, 2]


def test_a_backport_without_an_id_does_not_keep_the_public_fix_back():
    public = pair("a", PUBLIC, time=day(2))
    older = (code.replace("s->a_reads++;", "") for code in public[:2])
    assert kept([public, pair("a", time=day(1))._replace(flawed=next(older), fixed=next(older))], only_public=True) == [
        1
    ]
