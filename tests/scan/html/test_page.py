"""The page as a reader without JavaScript meets it, through an HTML parser that knows nothing of how it was made."""

import re
from base64 import b64encode
from dataclasses import replace
from hashlib import sha256
from html.parser import HTMLParser
from pathlib import Path

from typer.testing import CliRunner

from fedvul.cli.app import app
from fedvul.scan.findings import Evidence, Line
from tests.scan.sources import function


class Element:
    def __init__(self, tag, attributes=()):
        self.tag, self.attributes, self.children = tag, dict(attributes), []

    @property
    def text(self):
        return "".join(child if isinstance(child, str) else child.text for child in self.children)

    def all(self, tag=None):
        inside = [one for child in self.children if not isinstance(child, str) for one in (child, *child.all())]
        return [one for one in inside if tag in (None, one.tag)]

    def texts(self, tag):
        return [" ".join(one.text.split()) for one in self.all(tag)]


class Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("")]

    def handle_starttag(self, tag, attrs):
        self.open[-1].children.append(element := Element(tag, attrs))
        if tag not in ("meta", "link", "input", "hr"):
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def read(content):
    (parser := Parser()).feed(content)
    (page,) = parser.open
    return page


def test_one_cve_in_two_functions_is_one_problem_and_known_fixes_come_first(mixed):
    page = read(mixed.html())
    assert page.texts("h1") == ["2 missing fixes and 2 other functions to review"]
    assert page.texts("h3") == ["CVE-2020-10000", "CVE-2020-9999", "Model evidence"]
    places = [sorted(summary.split()[0] for summary in card.texts("summary")) for card in page.all("article")]
    assert places == [["copy_name", "copy_title"], ["parse_header"], ["plain", "safe"]]
    assert page.all("article")[0].texts("header") == [
        "CVE-2020-10000 is not fixed in 2 places CWE-787: Out-of-bounds Write Fixed in libname by abc123"
    ]


def test_a_known_fix_shows_its_match_its_lines_and_the_missing_change(mixed):
    copy, parse, _ = read(mixed.html()).all("article")
    assert copy.all("details")[0].texts("ins") == ["+if (length >= NAME_SIZE)", "+ return -1;"]
    assert parse.texts("del") == ["-header->table = malloc(count * sizeof(int));"]
    assert parse.texts("ins") == ["+header->table = calloc(count, sizeof(int));"]
    assert parse.texts("mark")[0] == "7header->table = malloc(count * sizeof(int));"
    assert re.fullmatch(r"parse_header a9\.c:7 100% match probability \d\.\d\d", parse.texts("summary")[0])


def test_a_models_finding_shows_its_probability_its_weakness_and_its_lines(mixed):
    rows = read(mixed.html()).all("article")[-1].all("details")
    for row, finding in zip(rows, mixed.findings[3:], strict=True):
        assert f"probability {finding.probability:.2f}" in row.texts("summary")[0]
        assert f"Likely {finding.cwe}: {finding.cwe_name}" in row.texts("p")
        assert set(row.texts("mark")) == {f"{line.line}{line.text}" for line in finding.lines}


def test_a_function_that_lacks_two_fixes_stands_under_both(mixed):
    first, second, third, *rest = mixed.findings
    both = replace(first, evidence=[first.evidence[0], third.evidence[0], first.evidence[1]])
    copy, parse, _ = read(replace(mixed, findings=[both, second, third, *rest]).html()).all("article")
    assert first.function in copy.texts("b") and first.function in parse.texts("b")
    assert "calloc" not in copy.text and "NAME_SIZE" not in parse.text


def test_another_kind_of_evidence_shows_its_general_fields(mixed):
    flow = Evidence("id", "flow", "Nothing checks it.", "CWE-120", [], "size", [Line(4, 5, "strcpy(b, s);")])
    page = read(replace(mixed, findings=[replace(mixed.findings[-1], evidence=[flow])], problems=[]).html())
    (card,) = page.all("article")
    assert card.texts("h3") == ["Flow evidence"] and card.texts("mark") == ["4strcpy(b, s);"]
    assert card.texts("p")[1:] == ["Flow. Nothing checks it.", "CWE-120", "Variable size"]
    assert "Flow (1)" in page.texts("option") and "Probability" not in page.texts("option")


def test_the_page_says_what_the_text_says_of_coverage_and_trust(mixed):
    page = read(mixed.html())
    said = " ".join(page.texts("li") + page.texts("p"))
    *_, summary, fixes, model = mixed.text().split("\n\n")
    assert all(sentence in said for sentence in summary.splitlines()) and "blob.c" in summary
    assert " ".join(fixes.split()) in said and model.splitlines()[-1] in said


def test_omitted_findings_are_told_at_the_top(everything, write):
    write({"a.c": function("f") + function("g") + function("h")})
    page = read(everything(top=1).html())
    assert page.texts("h1") == ["3 functions to review"] and "omits 2 weaker findings" in page.texts("header")[0]


def test_a_scan_without_findings(loaded, write):
    page = read(loaded.scan(".").html())
    assert page.texts("h1") == ["No findings"] and not page.all("form") + page.all("script")
    assert "Not looked for: known-fix evidence." in page.texts("li")


def test_users_text_stays_text(hostile):
    content = hostile.html()
    page = read(content)
    assert content.isascii() and len(page.all("script")) == 1 and not page.all("img")
    assert not [name for one in page.all() for name in one.attributes if name.startswith("on")]
    (body,) = page.all("body")
    shown = "</script><img src=x onerror=alert(1)>\"'&amp;{{7*7}}\\u202e\\x1b[2J安全"
    assert body.text.replace("\n", "").isprintable() and r"\ncaf\xe9.c:" in body.text
    assert all(any(shown in text for text in body.texts(tag)) for tag in ("h3", "h4", "summary", "mark", "code"))


def test_the_policy_allows_only_the_pages_own_script_and_style(mixed):
    page = read(mixed.html())
    (policy,) = [
        one.attributes["content"] for one in page.all("meta") if "Content-Security-Policy" in one.attributes.values()
    ]
    allowed = dict(rule.strip().split(" ", 1) for rule in policy.split(";"))
    for tag in ("script", "style"):
        (element,) = page.all(tag)
        assert allowed[f"{tag}-src"] == f"'sha256-{b64encode(sha256(element.text.encode()).digest()).decode()}'"
    assert allowed["default-src"] == "'none'"


def test_the_command_writes_every_finding_to_a_page(model, write):
    write({"a.c": "".join(function(f"f{number}") for number in range(30))})
    words = ["scan", ".", "--model", str(model), "--threshold=0"]
    printed = CliRunner().invoke(app, [*words, "--format=html"], catch_exceptions=False).stdout
    CliRunner().invoke(app, [*words, "--output=scan.HTML"], catch_exceptions=False)
    assert Path("scan.HTML").read_text() == printed and len(read(printed).all("details")) == 30
