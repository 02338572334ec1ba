import json

import pytest
from typer.testing import CliRunner

import fedvul
from fedvul.cli.app import app
from fedvul.data.synthetic.corpus import generate


def test_scoring_the_training_rows_is_warned_of(small_run, tmp_path, caplog):
    def evaluate(rows, *options):
        (tmp_path / "d.json").write_text(json.dumps([{"text": row.code, "verdict": row.label} for row in rows]))
        words = ["evaluate", tmp_path / "d.json", "--model", model, "--columns", "label: verdict", "--json", *options]
        caplog.clear()
        return json.loads(CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout)

    model = small_run({"federate.total_round_num": 1}).model_dir
    rows = list(generate(20, 0))
    assert evaluate(rows)["rows"] == 200
    assert "flatter" in caplog.text
    assert evaluate(list(generate(30, 1)), "--type", "table")["vulnerable"] == 150
    assert "flatter" not in caplog.text
    # As a deployment exports it: the sizes are sums over the sites, and the format is each site's own affair.
    card = json.loads((model / "model.json").read_text())
    card["trained_on"] |= {"format": "", "train": 1000}
    (model / "model.json").write_text(json.dumps(card))
    evaluate(rows)
    assert "the sites' own data" in caplog.text


def test_the_warning_stays_if_the_run_used_a_part_of_a_named_data_set(small_run, tmp_path, caplog):
    rows = [
        {"func_before": row.code, "func_after": "", "vul": row.label, "flaw_lines": row.flaw_lines}
        for row in generate(20, 0)
    ]
    (data := tmp_path / "d.json").write_text(json.dumps(rows))
    keys = {"data.type": "bigvul", "data.root": data, "data.max_safe": 60, "federate.total_round_num": 1}
    words = ["evaluate", str(data), "--model", str(small_run(keys).model_dir), "--lines", "none"]
    CliRunner().invoke(app, words, catch_exceptions=False)
    assert "bigvul format too" in caplog.text


def test_lines_calibration_and_a_budget_are_reported(small_run, tmp_path):
    def evaluate(*options):
        words = ["evaluate", tmp_path / "d.json", "--model", model, *options]
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout

    model = small_run({"federate.total_round_num": 1, "lines.head": True, "lines.bits": 10}).model_dir
    code = "void f(int n)\n{\n\n  // a comment that is longer than any line of code\n  g(n, n, n);\n  %s = 0; }"
    marks = {"a": (1, [5]), "b": (1, [3, 6]), "c": (1, [4, 99]), "d": (1, []), "e": (0, [])}
    rows = [{"code": code % name, "label": label, "flaw_lines": lines} for name, (label, lines) in marks.items()]
    (tmp_path / "d.json").write_text(json.dumps(rows))
    report = json.loads(evaluate("--json", "--lines", "all", "--max-fpr", "0.5"))
    lines, detector = report["lines"], fedvul.load(model)
    assert (lines["functions"], lines["left_out"]) == (2, 1)
    assert list(lines["rankings"]) == ["head", "attribution", "longest_line", "random"]
    # The four lines of code have 6, 1, 9 and 5 tokens.
    assert lines["rankings"]["longest_line"] == {"top_1": 0.5, "top_5": 1, "top_10": 1, "ifa": 1}
    assert lines["rankings"]["random"] == {"top_1": 0.25, "top_5": 1, "top_10": 1, "ifa": 1.5}
    scores = detector.score([row["code"] for row in rows])
    assert lines["flagged"]["functions"] == (scores[:2] >= detector.threshold).sum()
    assert report["budget"]["recall"] == (scores[:4] >= detector.threshold_for(0.5)).mean()
    assert report["calibration"]["probability"]["mean"] == pytest.approx(detector.probability(scores).mean())
    shown = evaluate("--max-fpr", "0.5")
    assert all(text in shown for text in ("longest line", "brier", "budget")) and "attribution" not in shown
    assert json.loads(evaluate("--json", "--lines", "none"))["lines"] is None
