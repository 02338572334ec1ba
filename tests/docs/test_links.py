import re
from collections import Counter
from importlib import import_module

import pytest

from tests.docs.pages import PAGES, ROOT, prose, read


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


def anchors(page):
    """As GitHub makes them from the headings."""
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    slugs = Counter(re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{slug}-{number}" if number else slug for slug, times in slugs.items() for number in range(times)}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = (ROOT / page).parent / path if path else ROOT / page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    assert [link for link in links(page) if not leads_somewhere(page, link)] == []


@pytest.mark.parametrize("page", PAGES)
def test_the_files_that_a_page_names_exist(page):
    paths = re.findall(r"(?<![\w/.~-])(?:fedvul|tests|configs|benchmarks|examples)/[\w./-]*[\w/]", read(page))
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", PAGES)
def test_what_the_examples_import_exists(page):
    for module, names in re.findall(r"^from ((?:fedvul|tests)[\w.]*) import (.+)", read(page), re.M):
        assert [name for name in names.split(", ") if not hasattr(import_module(module), name)] == []


def test_the_readme_lists_every_page():
    assert set(PAGES) - set(links("README.md")) == {"README.md"}
