"""The pages in a real browser, at the widths of a desktop and a phone."""

import shutil

import pytest

from fedvul.results.report import write_report
from tests.browser import started_browser

pytestmark = pytest.mark.integration


#: For each text in a figure: its height on the screen, and how far it sticks out of its card.
MEASURE_TEXTS = """() => [...document.querySelectorAll("figure svg text")].map(text => {
    const own = text.getBoundingClientRect(), card = text.closest("figure").getBoundingClientRect();
    const size = parseFloat(getComputedStyle(text).fontSize) * Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b);
    return [size, Math.max(card.left - own.left, own.right - card.right, card.top - own.top, own.bottom - card.bottom)];
})"""


@pytest.fixture(scope="module")
def pages(demo, study, odd_run):
    return {"demo": write_report(demo), "study": study / "report.html", "odd names": odd_run.report}


@pytest.fixture(scope="module")
def browser(pages):  # after the study, which forks
    yield from started_browser()


@pytest.mark.parametrize("width", [1280, 375])
@pytest.mark.parametrize("name", ["demo", "study", "odd names"])
def test_a_page_opens_offline_and_fits_the_screen(pages, browser, tmp_path, name, width):
    alone = shutil.copy(pages[name], tmp_path / "mailed.html")
    with browser.new_context(viewport={"width": width, "height": 800}, offline=True) as context:
        page, requests, complaints = context.new_page(), [], []
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(complaint))
        page.goto(alone.as_uri())
        assert page.locator("h1").bounding_box()["y"] < 200
        page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        sizes, overhangs = zip(*page.evaluate(MEASURE_TEXTS), strict=True)
        assert sorted(sizes)[len(sizes) // 2] >= 9 and max(overhangs) <= 0
        page.locator("nav a").last.click()
        assert 0 <= page.get_by_role("heading", name="Config", exact=True).bounding_box()["y"] < 800
        assert requests == [alone.as_uri()] and not complaints


def test_figures_follow_a_dark_screen(pages, browser):
    with browser.new_context(color_scheme="dark", offline=True) as context:
        (page := context.new_page()).goto(pages["demo"].as_uri())
        text, ink = page.evaluate(
            "[getComputedStyle(document.querySelector('svg text')).fill, getComputedStyle(document.body).color]"
        )
        assert text == ink == "rgb(228, 232, 239)"
