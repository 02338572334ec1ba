import json
import random

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

from fedvul.cli.data import app
from fedvul.core.errors import InputError
from fedvul.data.audit import audit, quick_warnings
from fedvul.data.loading import load_samples, read_samples
from fedvul.data.partitions import partition
from fedvul.data.samples import Sample, Samples
from fedvul.data.settings import DataSettings


def clean(count=400):
    """Unrelated functions, whose labels nothing predicts. The first 80% are for training."""
    rng = random.Random(0)

    def function():
        lines = (f"    v{rng.randrange(10**6)} = w{rng.randrange(10**6)};\n" for _ in range(rng.randrange(15, 30)))
        return f"int f(void)\n{{\n{''.join(lines)}}}"

    splits = ["train"] * 8 + ["val", "test"]
    return [Sample(function(), rng.randrange(2), split=splits[n * 10 // count], id=str(n)) for n in range(count)]


def audited(rows, client_num=None, **settings):
    return audit(Samples.of(rows), DataSettings(**settings), 0, client_num)


def quick(rows, representation="raw"):
    samples = Samples.of(rows)
    return quick_warnings(samples, partition(samples, DataSettings(), 2, 0), representation)


def counts(findings):
    return {kind: found["count"] for kind, found in findings.items() if found["count"]}


def test_clean_data_raises_no_alarm():
    report = audited(clean(), 3)
    assert report["warnings"] == quick(clean(), "verbatim") == []
    assert counts(report["across_splits"]) == counts(report["across_clients"]) == {}


def test_planted_copies_are_found_across_splits():
    rows = clean()
    planted = {
        390: rows[0].code,
        391: "/* vendored */\n" + rows[1].code.replace("\n", " // x\r\n\t").replace(" = ", "="),
        392: rows[2].code.replace("{\n", "{\n    check();\n"),
        393: rows[3].code[:150] + rows[4].code[150:300] + rows[5].code[300:],  # borrows, but is no copy
        394: rows[380].code,  # both are held out
    }
    for (row, code), source in zip(planted.items(), (0, 1, 2, 3, 380), strict=True):
        rows[row] = rows[row]._replace(code=code, label=rows[source].label)
    report = audited(rows)
    assert counts(report["across_splits"]) == {"exact": 1, "reformatted": 2, "near": 3}
    assert report["across_splits"]["near"]["examples"] == [["0", "390"], ["1", "391"], ["2", "392"]]
    assert counts(report["copies"]) == {"exact": 2, "reformatted": 3}
    assert quick(rows) == ["2 of 80 validation and test rows have a copy in training."]


def test_near_copies_agree_with_comparing_every_pair():
    rng, rows = random.Random(1), clean(200)
    for row in range(160, 200):
        lines = rows[row - 160].code.split("\n")
        rows[row] = rows[row]._replace(code="\n".join(line for line in lines if rng.random() > 0.1))
    texts = ["".join(row.code.split()) for row in rows]
    pieces = [{text[start : start + 8] for start in range(len(text) - 7)} for text in texts]
    expected = sum(any(len(a & b) >= 0.8 * len(a | b) for a in pieces[:160]) for b in pieces[160:])
    assert 10 < expected < 35
    assert audited(rows)["across_splits"]["near"]["count"] == expected


def test_the_split_is_that_of_a_run_which_leaves_out_other_languages():
    rows = [row._replace(split="", language=["c", "python"][n % 2]) for n, row in enumerate(clean())]
    assert audited(rows)["held_out_rows"] == audited(rows[1::2])["held_out_rows"] == 40


def test_text_inside_a_string_is_not_a_comment():
    rows = [Sample(f'char *u = "http://{host}";', label) for label, host in enumerate("ab")]
    assert counts(audited(rows)["conflicts"]) == {}


def test_conflicts_commits_and_clients():
    rows = [row._replace(project="ab"[n % 2], commit="c" if n in (4, 6, 398) else "") for n, row in enumerate(clean())]
    rows[1] = rows[1]._replace(code=rows[0].code, label=1 - rows[0].label)
    report = audited(rows, 0, splitter="project")
    assert counts(report["conflicts"]) == {"exact": 1, "reformatted": 1}
    assert counts(report["across_splits"]) == {"commits": 1, "projects": 2}
    assert counts(report["across_clients"]) == {"exact": 1, "reformatted": 1, "near": 1}
    assert len(quick(rows)) == 2


@pytest.mark.parametrize(
    ("kind", "spoil", "survives_raw"),
    [
        ("layout", lambda code: code.replace("{\n", "{\n \n"), False),
        ("braces", lambda code: code[:-2], True),
        ("names", lambda code: code.replace("int f", "int copyBadSink"), True),
        ("length", lambda code: code + code, True),
    ],
)
def test_each_planted_shortcut_is_found_and_no_other(kind, spoil, survives_raw):
    rows = [row._replace(code=spoil(row.code)) if row.label and n % 4 else row for n, row in enumerate(clean())]
    shortcuts = audited(rows)["shortcuts"]
    assert [name for name, found in shortcuts.items() if found["shortcut"]] == [kind]
    assert shortcuts[kind]["roc_auc"] == pytest.approx(0.87, abs=0.05)
    lengths = roc_auc_score([row.label for row in rows], [len(row.code) for row in rows])
    assert shortcuts["length"]["roc_auc"] == pytest.approx(lengths)
    assert kind in quick(rows, "verbatim")[0]
    assert bool(quick(rows)) == survives_raw


def test_clients_without_a_vulnerable_row_are_named():
    assert "1 of 2 clients" in quick([row._replace(label=int(row.id == "0")) for row in clean()])[0]


@pytest.fixture
def command(tmp_path):
    def run(name, text, *options):
        (tmp_path / "d.csv").write_text(text)
        return CliRunner().invoke(app, [name, str(tmp_path / "d.csv"), *options], catch_exceptions=False).stdout

    return run


def test_inspect_prints_counts(command):
    text = 'routine,label,cwe,project\nint f();,1,"20,89",\x1b[2J\nint gg();,0,20,b\nint hhh();,1,,b\n,1,,b\n'
    report = json.loads(command("inspect", text, "--json", "--columns", "code: routine"))
    assert [report[key] for key in ("format", "rows", "vulnerable", "rejected")] == ["table", 3, 2, 1]
    assert report["rejected_reasons"] == {"no code": 1}
    assert {name: tuple(row.values()) for name, row in report["cwes"].items()} == {
        "CWE-20": (2, 1),
        "CWE-89": (1, 1),
        "unknown": (1, 1),
    }
    assert [report["lengths"][point] for point in ("min", "median", "max")] == [8, 9, 10]
    shown = command("inspect", text, "--columns", "{code: routine}")
    assert "CWE-89" in shown and "\\x1b[2J" in shown


def test_audit_copes_with_a_single_row(command):
    report = json.loads(command("audit", "code,label\nx,1\n", "--json"))
    assert (report["rows"], report["across_splits"], report["shortcuts"]["length"]["roc_auc"]) == (1, None, None)
    assert report["warnings"] == ["Every row is vulnerable. A detector needs both labels."]
    assert "undefined" in command("audit", "code,label\nx,1\n")


def test_column_names_are_taken_as_text(command):
    text = "007,no,2024-13-45\nint f();,1,b\n"
    report = json.loads(command("inspect", text, "--json", "--columns", "code: 007, label: no, project: 2024-13-45"))
    assert report["projects"] == {"b": {"rows": 1, "vulnerable": 1}}


@pytest.mark.parametrize("options", [("--columns", "a: b: c"), ("--split-by", "tim"), ("--splitter", "x")])
def test_bad_options_are_input_errors(command, options):
    with pytest.raises(InputError):
        command("audit", "code,label\nx,1\n", *options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "conflicts", "marks"),
    [
        ("devign", 60, {"no doubled newline": (749, 747), "unbalanced braces": (766, 739)}),
        ("bigvul", 0, {"a line that is one space": (7447, 6075)}),
        ("sysevr", 43, {"the word 'bad'": (25_557, 12_140), "the word 'good'": (24_831, 126)}),
    ],
)
def test_the_known_faults_of_real_data_are_found(real_data, name, conflicts, marks):
    settings = DataSettings(root=str(real_data / name))
    report = audit(read_samples(settings), settings, 0)
    found = {m["mark"]: (m["rows"], m["vulnerable"]) for kind in report["shortcuts"].values() for m in kind["marks"]}
    assert marks.items() <= found.items()
    assert report["conflicts"]["exact"]["count"] == conflicts


@pytest.mark.slow
def test_a_run_on_devign_is_warned_of_what_its_representation_keeps(real_data):
    settings = DataSettings(root=str(real_data / "devign"))
    samples = load_samples(settings, 0)
    shares = partition(samples, settings, 10, 0)
    texts = [" ".join(quick_warnings(samples, shares, name)) for name in ("raw", "verbatim")]
    assert np.array([["braces" in text, "newline" in text] for text in texts]).tolist() == [[True, False], [True, True]]
