"""A page as a reader meets it, through an HTML parser that knows nothing of how it was made."""

import json
import shutil
from html.parser import HTMLParser

from fedvul.results.report import write_report

#: Markup, a formula, a template, a terminal's escape, and a script that no font here draws.
ODD_NAMES = ["<script>alert(1)</script>", '"><img src=x>&amp;', "_$x^{$ {{7*7}}", "\x1b[31m安全\u202e"]


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.ids, self.tables, self.headings, self._texts, self._into = [], [], [], [], [], None
        self.path = write_report(folder)
        self.feed(self.path.read_text("utf-8"))
        self.text, self.verdict = "".join(self._texts), self.headings[0]
        self.figures = {path.stem for path in self.path.parent.glob("figures/*.svg")}

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.ids += [value for name, value in attrs if name == "id"]
        if tag == "table":
            self.tables.append([])
        if tag == "tr":
            self.tables[-1].append([])
        if tag in ("td", "th", "h1", "h2"):
            self._into = self.tables[-1][-1] if tag.startswith("t") else self.headings
            self._into.append("")

    def handle_endtag(self, tag):
        if tag in ("td", "th", "h1", "h2"):
            self._into = None

    def handle_data(self, data):
        self._texts.append(data)
        if self._into is not None:
            self._into[-1] += data

    def row(self, first):
        """The first table row that starts so, by its table's header."""
        return next(dict(zip(table[0], row, strict=True)) for table in self.tables for row in table if row[0] == first)


def sound_page(folder):
    page = Page(folder)
    assert "Left out:" not in page.text and "could not be read" not in page.text
    assert len(set(page.ids)) == len(page.ids)
    return page


def copy_of(folder, target):
    return shutil.copytree(folder, target, ignore=shutil.ignore_patterns("report.html", "figures"))


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))
