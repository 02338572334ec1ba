"""The page in a real browser, used as a reviewer would use it."""

import time
from contextlib import ExitStack
from dataclasses import replace

import pytest

from tests.browser import started_browser

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def browser(mixed, hostile):  # after the scans, which fork
    yield from started_browser()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report offline. The test fails if the page makes a request, opens a dialog or logs anything."""
    file, requests, complaints = tmp_path / "scan.html", [], []

    def opened(report, **settings):
        file.write_text(report.html())
        page = contexts.enter_context(browser.new_context(offline=True, **settings)).new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.goto(file.as_uri(), timeout=120_000)
        return page

    with ExitStack() as contexts:
        yield opened
    assert set(requests) == {file.as_uri()} and not complaints


def functions(page):
    return page.locator("#findings summary b").all_text_contents()


def count(page):
    return page.locator("[role=status]").text_content()


def repeated(report, total):
    """Gives the report with its last finding copied until there are so many."""
    copies = [
        replace(report.findings[-1], id=str(number), function=f"f{number}_", file=f"src/{number % 500}.c")
        for number in range(total - len(report.findings))
    ]
    return replace(report, findings=report.findings + copies, summary=replace(report.summary, findings=total))


def test_filters(visit, mixed):
    page = visit(mixed)
    assert count(page) == "5 findings, 2 problems"
    for words, expected in {
        "cve-2020-10000": {"copy_name", "copy_title"},
        "a9.c": {"parse_header", "plain"},
        "libparse": {"parse_header"},
        " CWE-787  TITLE ": {"copy_title"},
    }.items():
        page.get_by_label("Filter").fill(words)
        assert set(functions(page)) == expected
    assert count(page) == "1 of 5 findings, 1 of 2 problems"
    assert page.locator("h3").all_inner_texts() == ["CVE-2020-10000"]

    page.get_by_label("Filter").fill("z.c")
    page.get_by_label("Evidence").select_option("known-fix")
    assert functions(page) == ["copy_name"] and page.get_by_text("No finding matches").is_hidden()
    page.get_by_label("Filter").fill("safe")
    assert not functions(page) and page.get_by_text("No finding matches").is_visible()
    page.get_by_role("button", name="Clear the filters").click()
    assert len(functions(page)) == 5


def test_orders(visit, mixed):
    first, *rest = mixed.findings
    known, model = first.evidence
    distant = replace(first, evidence=[replace(known, fix=replace(known.fix, closeness=0.6)), model])
    page = visit(replace(mixed, findings=[distant, *rest]))

    def by(label):
        page.get_by_label("Sort by").select_option(label=label)
        return functions(page)

    assert by("File") == ["parse_header", "plain", "copy_title", "copy_name", "safe"]
    headings = ["CVE-2020-9999", "Model evidence", "CVE-2020-10000", "Model evidence"]
    assert page.locator("h3").all_inner_texts() == headings
    assert by("CVE or CWE")[:3] == ["parse_header", "copy_title", "copy_name"]
    assert by("Match")[:3] == ["copy_name", "parse_header", "copy_title"]
    assert by("Probability") == [one.function for one in sorted(mixed.findings, key=lambda one: -one.probability)]
    assert by("Rank") == [one.function for one in mixed.findings]


def test_the_keyboard_is_enough(visit, mixed):
    page = visit(mixed)
    page.keyboard.type("/copy_name\n")
    assert functions(page) == ["copy_name"] and page.locator("ins").first.is_hidden()
    for key in ["Tab"] * 6 + ["Enter"]:  # past two lists, two buttons and the CVE's link
        page.keyboard.press(key)
    assert page.locator("ins").first.is_visible()
    page.get_by_role("button", name="Collapse all").press("Enter")
    assert page.locator("ins").first.is_hidden()


def test_without_javascript_all_is_there_but_the_controls(visit, mixed):
    page = visit(repeated(mixed, 150), java_script_enabled=False)
    assert len(functions(page)) == 150 and page.get_by_label("Filter").is_hidden()
    (row := page.locator("details", has_text="copy_name")).locator("summary").click()
    assert row.locator("ins").first.is_visible()


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (320, "dark")])
def test_users_text_stays_text_and_fits_the_screen(visit, hostile, width, scheme):
    page = visit(hostile, viewport={"width": width, "height": 800}, color_scheme=scheme)
    page.get_by_role("button", name="Expand all").click()
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.querySelectorAll('article, .code')].every(e => e.scrollWidth <= e.clientWidth)")
    assert page.evaluate("getComputedStyle(document.body).color").startswith(
        "rgb(228" if scheme == "dark" else "rgb(31"
    )
    page.get_by_label("Filter").fill(r"caf\xe9 </script>")
    assert (
        len(functions(page)) == 1 and functions(page)[0].startswith("</script><img") and not page.locator("img").all()
    )


def test_print_has_every_matching_finding_unfolded(visit, mixed):
    page = visit(repeated(mixed, 130))
    page.evaluate(
        "addEventListener('beforeprint', () => window.printed = document.querySelectorAll('summary b').length)"
    )
    page.pdf()
    assert page.evaluate("printed") == 130 and len(functions(page)) == 100
    page.emulate_media(media="print")
    assert page.locator("details:not([open]) ins").first.evaluate("line => line.checkVisibility()")
    assert page.get_by_label("Filter").is_hidden()


def test_20000_findings_stay_responsive(visit, mixed):
    page = visit(repeated(mixed, 20_000))
    assert count(page) == "20,000 findings, 2 problems" and len(functions(page)) == 100
    page.locator("#more").click()
    assert len(functions(page)) == 200 and page.locator(":focus b").text_content() == functions(page)[100]
    started = time.monotonic()
    page.locator("[name=order]").select_option("file")
    page.locator("[name=text]").fill("f19994_")
    assert functions(page) == ["f19994_"] and time.monotonic() - started < 5
