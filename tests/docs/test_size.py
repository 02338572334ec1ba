"""The manual has to stay short enough to read."""

from tests.docs.pages import GENERATED, PAGES, ROOT, read

WRITTEN = [page for page in PAGES if page.startswith("docs/") and page not in (*GENERATED, "docs/results.md")]


def test_the_manual_has_at_most_14_pages():
    assert not list(ROOT.glob("docs/*/**/*.md")), "Keep the pages directly under docs/, where the tests look for them."
    assert len(WRITTEN) <= 14


def test_the_manual_has_at_most_22000_words():
    assert sum(len(read(page).split()) for page in WRITTEN) <= 22_000
