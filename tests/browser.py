import shutil

import pytest

NO_NETWORK = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]


def started_browser():
    """The body of a fixture, which each module starts after whatever it forks."""
    playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright: pip install '.[dev]'")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield (started := driver.chromium.launch(executable_path=chromium, args=NO_NETWORK))
        started.close()
