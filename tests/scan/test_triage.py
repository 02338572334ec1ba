import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import fedvul
from fedvul import InputError
from fedvul.cli.data import app
from fedvul.data.flow_rows import row_facts
from fedvul.data.loading import read_samples
from fedvul.data.settings import DataSettings
from fedvul.scan.triage.words import FALSE, REAL, TOLERATED, UNDECIDED, verdict_in
from tests.scan.sources import function, names

ACROSS = """static void run(char *text) { system(text); }

void serve(void)
{
    char name[8];
    run(getenv("JOB"));
    gets(name);
}
"""
TREE = {"a.c": function("first") + function("second", "strcat(b, s);") + function("third", "gets(b);")}


def scanned(write, files=TREE):
    write(files)
    report = fedvul.scan_tree(".")
    write({"scan.json": report.json()})
    return report, {finding.function: finding for finding in report.findings}


def triage(verdicts, out="rows.jsonl", scan="scan.json"):
    Path("verdicts").write_text(verdicts if isinstance(verdicts, str) else json.dumps(verdicts))
    done = CliRunner().invoke(app, ["triage", "verdicts", "--scan", scan, "--out", out], catch_exceptions=False)
    return done.stdout


def table(*rows):
    return "Finding ID,Verdict\n" + "".join(f"{own},{word}\n" for own, word in rows)


def labels(out="rows.jsonl"):
    samples = read_samples(DataSettings(root=out))
    return dict(zip(samples.column("name"), samples.column("label").tolist(), strict=True))


@pytest.mark.parametrize(
    ("verdict", "cells"),
    [
        (REAL, ["TP", "True Positive", "confirmed: see the ticket", "yes", 1, 1.0, True]),
        (FALSE, ["false_positive", "FP - the caller checks", "Not a bug", "no", 0, False]),
        (TOLERATED, ["won't fix", "Won\u2019t Fix", "used in tests", "accepted risk"]),
        (UNDECIDED, ["", None, "N/A", "needs review", "?"]),
        (None, ["accepted", "not a false positive", "FP?", "no, this is real", "2"]),
    ],
)
def test_the_words_of_reviewers(verdict, cells):
    assert [verdict_in(cell) for cell in cells] == [verdict] * len(cells)


@pytest.mark.parametrize("out", ["rows.jsonl", "rows.csv", "rows.parquet"])
def test_a_table_gives_rows_and_names_what_it_cannot_match(write, out):
    _, found = scanned(write)
    rows = [(found["first"].id, "FP"), (found["second"].evidence[0].id, "TP"), (found["third"].id, "won't fix")]
    said = triage(table(*rows, rows[0], ("0123abcd", "FP"), ("4567", "")), out)
    assert labels(out) == {"first": 0, "second": 1}
    assert "'0123abcd' at verdicts, line 6" in said and "no verdict yet: 1" in said and "covers them: 1" in said
    report = fedvul.scan_tree(".", verdicts=out)
    assert names(report) == ["second"] and "2 dismissed by a reviewer" in report.text()


def test_sarif_suppressions(write):
    report, _ = scanned(write, {"a.c": TREE["a.c"] + function("fourth", "sprintf(b, s);")})
    given = {
        "first": {"justification": "The caller bounds it."},
        "second": {"status": "accepted", "justification": "We accept this risk."},
        "third": {"status": "rejected"},
        "fourth": {"status": "underReview"},
    }
    sarif = json.loads(report.sarif())
    for result in sarif["runs"][0]["results"]:
        name = result["locations"][0]["logicalLocations"][0]["fullyQualifiedName"]
        result["suppressions"] = [{"kind": "external"} | given[name]]
    triage(sarif)
    assert labels() == {"first": 0} and names(fedvul.scan_tree(".", verdicts="rows.jsonl")) == ["fourth", "third"]


def test_githubs_alerts_are_matched_by_their_place(write):
    report, _ = scanned(write)

    def alert(result, reason, state="dismissed", shift=0, tool="fedvul"):
        line = result["locations"][0]["physicalLocation"]["region"]["startLine"] + shift
        instance = {"message": result["message"], "location": {"path": "a.c", "start_line": line, "end_line": line}}
        about = {"number": 7, "state": state, "dismissed_reason": reason, "rule": {"id": result["ruleId"]}}
        return about | {"tool": {"name": tool}, "most_recent_instance": instance}

    results = json.loads(report.sarif())["runs"][0]["results"]
    first, second, third = sorted(results, key=lambda result: result["properties"]["start_line"])
    page = [alert(first, "false positive"), alert(second, "used in tests"), alert(third, None, "fixed")]
    other_page = [alert(third, "false positive", shift=1), alert(third, "false positive", tool="CodeQL")]
    said = triage(json.dumps(page) + json.dumps(other_page))
    assert labels() == {"first": 0} and names(fedvul.scan_tree(".", verdicts="rows.jsonl")) == ["third"]
    assert f"alert 7, {third['ruleId']} at a.c:17" in said and "of other tools: 1" in said


def test_a_row_holds_the_flow_that_was_judged_even_across_functions(write):
    _, found = scanned(write, {"a.c": ACROSS})
    (across,) = (one for one in found["serve"].evidence if one.cwe == "CWE-78")
    triage(table((found["serve"].id, "TP"), (across.id, "FP")))
    samples = read_samples(DataSettings(root="rows.jsonl"))
    facts = dict(zip(samples.column("label").tolist(), map(row_facts, samples.codes()), strict=True))
    assert [list(fact.features) for fact in facts[0]] == [across.flow.features]
    assert [fact.operation for fact in facts[1]] == ["gets"]
    (finding,) = fedvul.scan_tree(".", verdicts="rows.jsonl").findings
    assert [one.flow.operation for one in finding.evidence] == ["gets"]


def test_a_dismissed_finding_stays_dismissed_after_a_move_and_under_another_model(write, everything):
    _, found = scanned(write)
    triage(table((found["first"].evidence[0].id, "FP")))
    assert names(everything(evidence="all", verdicts="rows.jsonl")) == ["second", "third"]
    Path("a.c").unlink()
    write({"lib/b.c": "\n\n" + TREE["a.c"]})
    assert names(everything(evidence="all", verdicts="rows.jsonl")) == ["second", "third"]
    write({"lib/c.c": function("twin")})
    assert names(fedvul.scan_tree(".", verdicts="rows.jsonl")) == ["second", "third", "twin"]


def test_a_later_verdict_reopens_a_finding(write):
    _, found = scanned(write)
    triage(table((found["first"].id, "FP")), "old.jsonl")
    triage(table((found["first"].id, "TP")), "new.jsonl")
    assert "first" in names(fedvul.scan_tree(".", verdicts=["old.jsonl", "new.jsonl"]))


def test_code_that_was_fixed_since_the_scan_is_not_labelled_vulnerable(write, everything):
    write(TREE)
    report = everything(lines=0)
    write({"scan.json": report.json(), "a.c": TREE["a.c"].replace("gets(b)", "fgets(b, 8, stdin)")})
    said = triage(table(*((finding.id, "TP") for finding in report.findings)))
    assert labels() == {"first": 1, "second": 1} and "third in a.c" in said


def test_bad_input_is_refused_and_nothing_is_written(write):
    _, found = scanned(write)
    own = found["first"].id
    cases = {
        "line 2: The verdict 'hmm' is unclear": table((own, "hmm")),
        "Two verdicts disagree": table((own, "FP"), (own, "TP")),
        "needs the columns `id` and `verdict`": "name,opinion\na,b\n",
        "nothing was written": table(("0123", "FP")),
        "is not an alert": [{"state": "dismissed", "most_recent_instance": {}}],
    }
    for message, verdicts in cases.items():
        with pytest.raises(InputError, match=message):
            triage(verdicts)
    with pytest.raises(InputError, match="would overwrite"):
        triage(table((own, "FP")), out="scan.json")
    with pytest.raises(InputError, match="is not a scan's JSON"):
        triage(table((own, "FP")), scan="a.c")
    with pytest.raises(InputError, match="what `fedvul data triage` writes"):
        fedvul.scan_tree(".", verdicts="verdicts")
    assert not Path("rows.jsonl").exists()
