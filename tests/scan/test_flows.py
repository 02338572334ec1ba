import json
import multiprocessing
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import fedvul
from fedvul import InputError
from fedvul.analysis.facts.weights import Weights
from fedvul.scan import scanner
from fedvul.scan.flows import Flows
from fedvul.scan.formats.sarif import FINGERPRINT
from fedvul.scan.model import GivenModel
from fedvul.scan.options import ScanOptions
from tests.scan.sources import function, names
from tests.scan.test_formats import accepted

FLAWED, SAFE = function("f"), function("f", 'strcpy(b, "a");')
COMMAND = "import os\n\ndef clean():\n    name = input()\n    os.system('rm ' + name)\n"


def fingerprints(report):
    return {
        (result["partialFingerprints"][FINGERPRINT], result["locations"][0]["physicalLocation"]["region"]["startLine"])
        for result in accepted(report.sarif())["results"]
    }


def test_every_format_gives_the_variable_the_reason_and_the_path(write):
    write({"a.py": COMMAND})
    report = fedvul.scan_tree(".")
    (finding,) = json.loads(report.json())["findings"]
    (evidence,) = finding["evidence"]
    assert (evidence["kind"], evidence["cwe"], evidence["variable"]) == ("flow", "CWE-78", "name")
    assert [line["line"] for line in evidence["lines"]] == [4, 5] and evidence["flow"]["features"]
    assert finding["score"] is None and "OS Command" in finding["cwe_name"]
    for shown in (report.text(), report.html()):
        assert "`name`" in shown and "name = input()" in shown and "a.py:5" in shown
    (result,) = accepted(report.sarif())["results"]
    steps = [step["location"] for step in result["codeFlows"][0]["threadFlows"][0]["locations"]]
    assert [step["physicalLocation"]["region"]["startLine"] for step in (steps[0], steps[-1])] == [4, 5]
    assert fingerprints(report) == {(evidence["id"], 5)} and result["message"]["text"] == evidence["reason"]


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ({}, ["model"]),
        ({"fail_on": "any"}, ["model"]),
        ({"fail_on": "flaw"}, ["flow", "model"]),
        ({"evidence": "all"}, ["flow", "model"]),
        ({"evidence": "flow"}, ["flow"]),
        ({"evidence": "model", "fail_on": "flaw"}, ["model"]),
    ],
)
def test_beside_a_model_flows_are_looked_for_only_if_asked(loaded, write, options, kinds):
    write({"a.c": FLAWED})
    assert loaded.scan(".", **options).summary.evidence == kinds


def test_flows_come_before_the_model_and_are_more_severe(everything, write):
    write({"a.c": SAFE.replace("f(", "g(") + FLAWED})
    report = everything(evidence="all")
    assert [[one.kind for one in finding.evidence] for finding in report.findings] == [["flow", "model"], ["model"]]
    run = accepted(report.sarif())
    rules = run["tool"]["driver"]["rules"]
    for result in run["results"]:  # GitHub's high starts at 7, and its low ends at 3.9. GitLab's scale is ten times it.
        for severity in (float(rules[result["ruleIndex"]]["properties"]["security-severity"]), result["rank"] / 10):
            assert 7 <= severity < 9 if result["properties"]["kind"] == "flow" else severity < 4
    budgeted = everything(evidence="all", budget=1, history=0)
    assert names(budgeted) == ["f"] and "flow evidence exceed the budget" in budgeted.text()


def test_a_model_s_alerts_stay_where_they_were_after_retraining(everything, trained, write):
    write({"a.c": FLAWED + function("g", "free(s);\n    puts(s);\n    gets(b);")})
    other = fedvul.load(trained()).scan(".", threshold=0)
    assert fingerprints(everything()) == fingerprints(other) == {(one.id, one.start_line) for one in other.findings}


def test_an_id_survives_moves_and_renames_and_is_unique(write):
    def ids():
        return [one.id for finding in fedvul.scan_tree(".").findings for one in finding.evidence]

    write({"a.c": FLAWED})
    first = ids()
    Path("a.c").unlink()
    write({"src/b.c": "\n\nint g(char *text) { char out[8]; strcpy(out,\n text); return 0; }"})
    assert ids() == first and len(first) == 1
    write({"a.c": FLAWED + function("h", "strcpy(b, s);\n    strcpy(b, s);")})
    assert len(set(ids())) == len(ids()) == 4


def test_a_team_describes_its_wrappers(write):
    write({"a.c": function("f", "put(b, s);"), "ours.yaml": "c:\n  put: {like: strcpy}\n"})
    assert [names(fedvul.scan_tree(".", wrappers=files)) for files in ([], "ours.yaml")] == [[], ["f"]]
    write({"ours.yaml": "c:\n  put: {like: strcmp}\n"})
    assert names(fedvul.scan_tree(".", wrappers="ours.yaml")) == []
    with pytest.raises(InputError, match="absent"):
        fedvul.scan_tree(".", wrappers="absent.yaml")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{releases: banana}", "releases takes the number of an argument"),
        ("{command: -1}", "command takes the number or the keyword"),
        ("{like: strcpy, copies: strng}", "copies takes string, append or fill"),
        ("{sanitises: comand}", "sanitises takes all, or any of command"),
        ("{relases: 0}", "Did you mean 'releases'"),
        ("", "put is not described"),
    ],
)
def test_a_mistyped_wrapper_is_refused(write, entry, message):
    write({"a.c": FLAWED, "ours.yaml": f"c:\n  put: {entry}\n"})
    with pytest.raises(InputError, match=message):
        fedvul.scan_tree(".", wrappers="ours.yaml")


def test_a_model_s_weights_replace_the_built_in_ones(write):
    write({"a.c": FLAWED})
    features = fedvul.scan_tree(".").findings[0].evidence[0].flow.features
    for weight, found in ((-1, []), (1, ["f"])):
        model = GivenModel(weights=lambda weight=weight: Weights(dict.fromkeys(features, weight)))
        assert names(scanner.scan(["."], ScanOptions(), model)) == found


@pytest.mark.parametrize("baseline", ["scan.json", "scan.sarif"])
def test_a_stored_scan_still_holds_back_its_flows(write, baseline):
    shutil.copytree(Path(__file__).parents[1] / "formats" / "flows-v1", ".", dirs_exist_ok=True)
    assert len(fedvul.scan_tree(".").findings) == 2 and not fedvul.scan_tree(".", baseline=baseline).findings
    for path in list(Path().glob("example.*")):
        write({f"moved/{path}": path.read_text().replace("name", "text")})
        path.unlink()
    assert fedvul.scan_tree(".", baseline=baseline).summary.in_baseline == 2


@pytest.mark.integration
def test_the_command_needs_no_torch_and_only_the_gate_exits_with_1(write):
    write({"a.c": FLAWED})
    command = [sys.executable, "-m", "fedvul", "scan", "."]
    done = subprocess.run([sys.executable, "-X", "importtime", *command[1:]], capture_output=True, text=True)
    assert "`strcpy`" in done.stdout and not re.search(r"\| +(torch|pyarrow)$", done.stderr, re.M)
    reader, closed = os.pipe()
    os.close(reader)
    for gate, status in (("never", 0), ("flaw", 1)):
        done = subprocess.run([*command, "--fail-on", gate], stdout=closed, stderr=subprocess.PIPE)
        assert (done.returncode, done.stderr) == (status, b"")
    os.close(closed)
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and re.fullmatch("Error: Cannot write to standard output: No space.*\n", done.stderr)


def test_flows_that_are_found_beside_the_other_evidence_are_the_same(write):
    """With signatures to open, a few files are analysed in another process."""
    write({"a.c": "void f(char *s) { system(s); }\n", "b.py": "import os\nos.system(input())\n"})
    signatures = Path(__file__).parents[1] / "formats/signatures-v2/fixes.safetensors"
    alone, beside = (fedvul.scan_tree(".", cache=False, **more) for more in ({}, {"fixes": signatures}))
    assert len(alone.findings) == 2 and beside.findings == alone.findings
    assert not multiprocessing.active_children()


def test_a_scan_waits_for_another_thread_that_is_writing_to_the_cache(write, tmp_path, monkeypatch):
    """A forked worker would inherit that thread's lock, and give up on the cache."""
    monkeypatch.setenv("FEDVUL_CACHE", str(tmp_path / "cache"))
    write({"a.c": "void f(char *s) { system(s); }\n"})
    (cache := Flows(Weights({}), [], True)._cache._values._path).parent.mkdir(parents=True, exist_ok=True)
    other = sqlite3.connect(cache, check_same_thread=False)
    other.execute("BEGIN EXCLUSIVE")
    (release := threading.Timer(0.3, other.close)).start()
    fedvul.scan_tree("a.c", fixes=Path(__file__).parents[1] / "formats/signatures-v2/fixes.safetensors")
    release.join()
    assert b"system" in cache.read_bytes()
