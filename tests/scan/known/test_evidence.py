import json
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

import fedvul
from fedvul import InputError
from fedvul.cli.app import app
from tests.scan.known.fixes import COPY, CVE, FIXED, FLAWED, FLAWED_LINE, LATER_CVE, OTHER, OTHER_FIXED, fix, table
from tests.scan.sources import commit, function, git, names
from tests.scan.test_formats import accepted

LATER = fix(OTHER, OTHER_FIXED, LATER_CVE, commit="b" * 40)


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_json_says_which_fix_is_missing_and_where(scan):
    content = json.loads(scan("\n\n" + FLAWED).json())
    (finding,) = content["findings"]
    (evidence,) = finding["evidence"]
    assert (finding["score"], finding["probability"], finding["cwe"], content["model"]) == (None, None, "CWE-787", None)
    assert [evidence[name] for name in ("kind", "cwe", "cves", "variable")] == ["known-fix", "CWE-787", [CVE], None]
    assert evidence["lines"] == [{"line": FLAWED_LINE + 2, "column": 5, "text": COPY.strip()}]
    assert all(word in evidence["reason"] for word in (CVE, "librecord", "100%"))
    assert evidence["fix"]["change"][1:3] == ["+if (length > RECORD_MAX)", "+    return ERR_LONG;"]
    assert (content["summary"]["evidence"], content["summary"]["evidence_off"]) == (["known-fix", "flow"], ["model"])


def test_one_cve_in_several_functions_is_one_problem(scan):
    report = scan({"a.c": FLAWED + OTHER, "b.c": FLAWED}, fix(), LATER)
    assert [(problem.id, len(problem.findings)) for problem in report.problems] == [(CVE, 2), (LATER_CVE, 1)]
    assert report.text().count("is not fixed") == 2 and f"{CVE}  is not fixed in 2 places\n" in report.text()
    run = accepted(report.sarif())
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == [CVE, LATER_CVE]
    assert [result["ruleId"] for result in run["results"]] == [CVE, CVE, LATER_CVE]
    assert names(scan({}, fix(), LATER, top=2)) == ["close_session", "read_record"]


def test_a_fix_with_no_advisory_is_named_by_its_commit(scan):
    assert [(problem.id, problem.cves) for problem in scan(FLAWED, fix(cve=None)).problems] == [("0123456789ab", [])]


def test_text_from_a_table_cannot_drive_a_terminal(scan):
    report = scan(FLAWED, fix(fixed=FIXED.replace("ERR_LONG;", "1; // \x1b[2J"), project="a\x1b[31m\nb"))
    assert report.findings and "\x1b" not in report.text()


def test_known_fixes_rank_above_the_model_and_share_a_finding_with_it(scan, model):
    report = scan({"a.c": function("f"), "z.c": FLAWED}, model=model, threshold=0)
    assert [[one.kind for one in finding.evidence] for finding in report.findings] == [
        ["known-fix", "model"],
        ["model"],
    ]
    assert len(accepted(report.sarif())["results"]) == 3
    assert names(scan({}, model=model, evidence="known-fix")) == ["read_record"]
    assert scan({}, model=model, evidence="model", threshold=0).problems == []


@pytest.mark.parametrize("form", ["json", "sarif"])
def test_a_baseline_does_not_hide_a_new_cve_in_an_old_finding(scan, named, form):
    Path("old").write_text(getattr(scan(FLAWED), form)())
    second = fix(fixed=FLAWED.replace("size_t length", "uint16_t length"), cve=LATER_CVE)
    assert named({}, baseline="old") == {}
    assert named({}, fix(), second, baseline="old") == {"read_record": [LATER_CVE]}


def test_diff_and_comments_apply_to_known_fixes(named, write):
    write({"a.c": FIXED, "b.c": FLAWED.replace("read_record", "old_copy")})
    git("init")
    commit()
    assert named({"a.c": FLAWED}, diff="HEAD") == {"read_record": [CVE]}
    assert named({"a.c": "// fedvul: ignore\n" + FLAWED}, diff="HEAD") == {}


def test_fail_on_flaw_ignores_the_model(scan, model):
    statuses = []
    for code in (FLAWED, FIXED):
        scan(code)
        for gate in ("flaw", "any", "never"):
            words = ("--fixes=fixes.jsonl", "--model", model, "--threshold=0", "--fail-on", gate)
            statuses.append(command("scan", ".", *words).exit_code)
    assert statuses == [1, 1, 0, 0, 1, 0]


def test_a_patch_series_names_its_cves_until_it_is_applied(write):
    macro = "#define RECORD_MAX 4096\n"
    write({"a/record.c": macro + FLAWED, "b/record.c": macro.replace("4096", "1024") + FLAWED, "c/record.c": ""})
    write({"c/record.c": macro.replace("4096", "1024") + FIXED})
    for name, sides in ((CVE, "ab"), (LATER_CVE, "bc")):
        change = subprocess.run(["diff", "-u", *(f"{side}/record.c" for side in sides)], capture_output=True).stdout
        write({f"patches/{name}.patch": change})
    command("data", "mine", "a", "--patches", "patches", "--out", "mined.jsonl")
    write({"c/.pc/first.patch/record.c": macro + FLAWED})
    reports = [fedvul.scan_tree(tree, fixes="mined.jsonl") for tree in "abc"]
    assert [[problem.id for problem in report.problems] for report in reports] == [[CVE, LATER_CVE], [LATER_CVE], []]
    assert names(reports[0]) == ["RECORD_MAX", "read_record"] and reports[2].summary.skipped == {"quilt's backups": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"evidence": "known-fix"}, "needs --fixes"),
        ({"fixes": "fixes.jsonl", "evidence": "model"}, "--evidence model needs a trained model"),
        ({"fixes": "fixes.jsonl", "evidence": "known"}, "known-fix"),
        ({"fixes": "fixes.jsonl", "max_fpr": 0.1}, "uses no model"),
        ({"fixes": "none.jsonl"}, "none.jsonl"),
        ({"fixes": "labels.csv"}, "has no fix pairs"),
    ],
)
def test_what_cannot_be_scanned_with_is_refused(write, options, message):
    write({"a.c": FLAWED, "labels.csv": "code,label\nint f() { return 1; },1\n"})
    table("fixes.jsonl", fix())
    with pytest.raises(InputError, match=message):
        fedvul.scan_tree(".", **options)
