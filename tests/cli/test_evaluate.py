import json

from typer.testing import CliRunner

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
