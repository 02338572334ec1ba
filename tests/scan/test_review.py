import json
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

import fedvul
from fedvul import InputError
from fedvul.cli.app import app
from fedvul.data.fixes.signature_set import SignatureSet
from fedvul.scan.gate import Gate
from tests.scan.known.fixes import FLAWED, fix, table
from tests.scan.sources import commit, function, git, names
from tests.scan.test_formats import accepted

SAFE = "int add{0}(int a, int b)\n{{\n    return a + b + {0};\n}}\n"


def padded(lines):
    """Blank lines change the length of this function, and not its probability."""
    return function("f").replace("{\n", "{\n" + "\n" * (lines - 6))


def order(report):
    return [finding.file for finding in report.findings]


def run(*words):
    return CliRunner().invoke(app, ["scan", ".", *map(str, words)], catch_exceptions=False)


@pytest.fixture
def tree(write):
    write({"a.c": padded(40), "b.c": padded(10), "c.c": padded(20), "d.c": padded(24), "tests/e.c": padded(6)})


@pytest.fixture
def cautious(model):
    """This model flags nothing at its own threshold."""
    detector = fedvul.load(model)
    detector.threshold = 1.0
    return detector


def test_review_orders_by_probability_per_line_with_tests_last(everything, tree):
    assert order(everything()) == ["a.c", "b.c", "c.c", "d.c", "tests/e.c"]
    report = everything(order="review", history=0)
    assert order(report) == ["b.c", "c.c", "d.c", "a.c", "tests/e.c"]
    first, *_, last = report.findings
    assert first.priority.value == pytest.approx(first.probability / 10) and "over 10 lines" in first.priority.reason
    assert last.priority.rank == 5 and "Test code comes last" in last.priority.reason
    assert "hold 100 of 100 lines" in report.text() and not report.summary.review.history_gaps


def test_other_scans_say_nothing_of_a_review(everything, tree):
    report = everything()
    assert not re.search(
        r'"priority"|"review":|Rank \d', report.json() + report.sarif() + report.text() + report.html()
    )


def test_history_outweighs_length(everything, tree, write):
    git("init")
    commit()
    for number in range(3):
        write({"c.c": f"/* {number} */\n{padded(20)}"})
        git("commit", "-am", "Fix CVE-2099-0001")
    report = everything(order="review")
    first = report.findings[0]
    assert order(report)[:2] == ["c.c", "b.c"]
    assert first.priority.value == pytest.approx(first.probability * (1 + 2 / 4 + 2 / 2) / 20)
    assert "times 2.50 for the file's 3 recent commits and 3 fixes" in first.priority.reason
    assert order(everything(order="review", history=0))[0] == "b.c"


@pytest.mark.parametrize(
    ("options", "listed", "lines"),
    [
        ({"budget": 30}, ["b.c", "c.c"], 30),
        ({"budget": "29.9%"}, ["b.c", "tests/e.c"], 16),
        ({"budget": "100%", "top": 2}, ["b.c", "c.c"], 30),
        ({"budget": "50", "order": "score"}, ["a.c", "b.c"], 50),
        ({"budget": 5}, [], 0),
    ],
)
def test_a_budget_takes_what_fits(everything, tree, options, listed, lines):
    report = everything(**options)
    assert order(report) == listed and report.summary.review.listed_lines == lines
    assert (report.summary.findings, report.summary.omitted) == (5, 5 - len(listed))
    assert Gate("any").fails(report) and Gate("0").fails(report)


def test_a_budget_goes_under_the_models_threshold_and_fails_no_build(cautious, tree):
    report = cautious.scan(".", budget="30%")
    assert order(report) == ["b.c", "c.c"] and all(finding.priority.under_threshold for finding in report.findings)
    assert not Gate("any").fails(report) and not Gate("0").fails(report)
    assert "left out 3 functions under the threshold" in report.text()
    assert {result["level"] for result in accepted(report.sarif())["results"]} == {"note"}
    assert not cautious.scan(".", budget="30%", threshold=1).findings


def test_a_baseline_gives_the_next_lines_and_cannot_hide_a_rise(cautious, tree):
    Path("read.json").write_text(cautious.scan(".", budget=30).json())
    second = cautious.scan(".", budget=30, baseline="read.json")
    assert order(second) == ["d.c", "tests/e.c"]
    Path("read.sarif").write_text(second.sarif())
    assert order(cautious.scan(".", budget="100%", baseline="read.sarif")) == ["a.c"]
    assert len(cautious.scan(".", threshold=0, baseline="read.sarif").findings) == 5
    Path("flagged.json").write_text(cautious.scan(".", threshold=0).json())
    assert not cautious.scan(".", budget="100%", baseline="flagged.json").findings


def test_with_diff_a_share_is_of_the_changed_functions(everything, tree, write):
    git("init")
    commit()
    write({"new.c": padded(10), "newer.c": padded(30)})
    report = everything(diff="HEAD", budget="25%")
    assert order(report) == ["new.c"] and (report.summary.review.budget, report.summary.review.examined_lines) == (
        10,
        40,
    )


def test_a_budget_never_hides_a_known_fix(model, tree, write):
    write({"tests/record.c": FLAWED})
    words = (
        "--model",
        model,
        "--fixes",
        table("fixes.jsonl", fix()),
        "--evidence=known-fix,model",
        "--fail-on=flaw",
        "--format=json",
    )
    for budget, listed in ((1, []), (28, ["b.c"])):
        done = run(*words, "--budget", budget)
        assert done.exit_code == 1
        assert [finding["file"] for finding in json.loads(done.stdout)["findings"]] == ["tests/record.c", *listed]
    assert "exceed the budget" in run("--fixes=fixes.jsonl", "--budget=1").stdout


def test_every_format_follows_the_order_and_says_why(everything, tree):
    report = everything(budget=60)
    reasons = [f"Rank {rank}. {finding.priority.reason}" for rank, finding in enumerate(report.findings, 1)]
    results = accepted(report.sarif())["results"]
    ranks = [result["rank"] for result in results]
    assert len(set(ranks)) == 4 and ranks == sorted(ranks, reverse=True) and ranks[0] < 100
    for shown in (report.text(), report.html(), report.sarif()):
        places = [shown.index(reason) for reason in reasons]
        assert places == sorted(places) and "--top 0" not in shown
        assert "hold 60 of 100 lines" in shown and "left out 1 finding that the model flags (40 lines)" in shown
        assert "No history for 5 files outside any git repository" in shown
    content = json.loads(report.json())
    assert [finding["priority"]["lines"] for finding in content["findings"]] == [10, 20, 24, 6]
    assert content["summary"]["review"]["over_budget_lines"] == 40


def test_text_lists_the_whole_budget(model, write):
    write({"a.c": "".join(map(SAFE.format, range(25)))})
    assert "Rank 25." in run("--model", model, "--budget=100%", "--lines=0").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"budget": budget}, "such as 5000 or 20%") for budget in (0, -1, 0.2, "", "0%", "101%", "nan%", "many")),
        ({"order": "reveiw"}, "Did you mean 'review'"),
        ({"order": "review", "history": -1}, "number of commits"),
        ({"history": 5}, "only with --order review"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        fedvul.scan_tree(".", **options)


def test_an_empty_set_of_signatures_is_named(write, caplog):
    write({"a.c": FLAWED})
    Path("shared").mkdir()
    SignatureSet.of([]).write(Path("shared/fixes.safetensors"))
    report = fedvul.scan_tree(".", model="shared", evidence="known-fix")
    assert not names(report) and not Gate("flaw").fails(report)
    assert "--fail-on flaw cannot fail" in caplog.text and "signatures is empty" in caplog.text
    assert all("signatures is empty" in shown for shown in (report.text(), report.html(), report.sarif()))


def test_output_overwrites_a_baseline_but_not_the_fixes(write):
    write({"a.c": FLAWED, "shared/fixes.safetensors": "signatures"})
    before = Path(table("fixes.jsonl", fix())).read_text()
    Path("link").symlink_to("fixes.jsonl")
    for words in ("--output=fixes.jsonl", "--output=link", "--fixes=shared --output=shared/fixes.safetensors"):
        with pytest.raises(InputError, match="--output would overwrite"):
            run("--fixes=fixes.jsonl", *words.split())
    assert Path("fixes.jsonl").read_text() == before
    run("--fixes=fixes.jsonl", "--output=old.json")
    assert run("--fixes=fixes.jsonl", "--output=old.json", "--baseline=old.json", "--fail-on=flaw").exit_code == 0
