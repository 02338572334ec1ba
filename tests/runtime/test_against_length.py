"""Wherever a detector's score stands, function length stands beside it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import fedvul
from tests.conftest import SMALL_RUN
from tests.formats.comparing import read
from tests.released.command import output
from tests.results.report.reading import sound_page

V1 = Path(__file__).parents[1] / "formats" / "v1"
NEW = ("untouched_auc", "matched_auc", "recall_at_20_lines", "pair_order")


def mined(telling=False):
    """Flawed functions are the longer ones, with more kinds of call. If `telling`, they also call `gets`."""
    rng, rows = np.random.default_rng(0), []

    def add(calls, label, pair, number):
        body = "".join(f"  {call}();\n" for call in calls)
        rows.append({"code": f"void f{number}() {{\n{body}}}", "label": label, "pair": pair, "id": str(len(rows))})
        rows[-1] |= {"project": f"p{number % 11}", "split": ("train", "train", "val", "test", "test")[number % 5]}
        rows[-1] |= {"cwe": f"CWE-{(20, 787)[number % 2]}", "statements": len(calls)}

    for number in range(600):
        calls = [f"step{step}" for step in range(rng.integers(8, 22) if number < 200 else rng.integers(2, 16))]
        if number < 200:
            add([*calls, "gets" if telling else "step0"], 1, str(number), number)
            add(calls + ["step1"] * rng.choice([0, 2]), 0, str(number), number)
        else:
            add(calls, 0, "", number)
    return rows


def write(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def train(folder, rows, keys=()):
    recipe = {key: value for key, value in SMALL_RUN.items() if not key.startswith(("data", "demo"))}
    own = {"data.root": write(folder / "rows.jsonl", rows), "outdir": folder / "run", "federate.client_num": 2}
    return fedvul.run(recipe | own | {"ngram.bits": 12} | dict(keys))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("length"), mined())


def test_the_model_and_length_are_scored_on_the_same_rows(run):
    table = pq.read_table(run.outdir / "predictions.parquet").to_pydict()
    by_id = {row["id"]: row for row in mined()}
    flawed, scores, client = (np.array(table[name]) for name in ("label", "score", "client"))
    sizes, pairs = (np.array([by_id[id][name] for id in table["id"]]) for name in ("statements", "pair"))
    kept = (flawed == 1) | (pairs == "")
    for figures, ranking in ((run.test, scores), (run.summary["baselines"]["length"], sizes)):
        assert figures["roc_auc"] == pytest.approx(roc_auc_score(flawed, ranking))
        assert figures["untouched_auc"] == pytest.approx(roc_auc_score(flawed[kept], ranking[kept]))
    own = run.summary["clients"][0]["length"]["roc_auc"]
    assert own == pytest.approx(roc_auc_score(flawed[client == 1], sizes[client == 1]))
    found, left = run.summary["against_length"], 0.2 * (sizes[kept] + 2).sum()
    assert (found["measure"], found["resampled"], found["units"]) == ("untouched_auc", "projects", 11)
    assert found["low"] < found["model"] - found["length"] < found["high"]
    order = np.argsort(-fedvul.load(run.model_dir).probability(scores[kept]) / (sizes[kept] + 2))
    reached = flawed[kept][order][(sizes[kept][order] + 2).cumsum() <= left]
    assert run.test["recall_at_20_lines"] == pytest.approx(reached.sum() / flawed.sum())


def test_a_model_that_has_learned_only_length_gets_no_credit_anywhere(run, tmp_path):
    assert run.test["untouched_auc"] > 0.8 and run.summary["against_length"]["verdict"] in ("level", "worse")
    (tmp_path / "a.c").write_text("int f(void) { return 0; }\n")
    page, data = sound_page(run.outdir), run.outdir.parent / "rows.jsonl"
    texts = [page.text, (run.model_dir / "README.md").read_text(), output("evaluate", data, "--model", run.outdir)]
    texts.append(json.loads(output("scan", tmp_path, "--model", run.outdir, "--format", "json"))["model"]["statement"])
    found = run.summary["against_length"]
    for text in texts:
        assert f"function length: ROC-AUC without fixes {found['model']:.3f}, against {found['length']:.3f}" in text
        assert f"{found['low']:+.3f} to {found['high']:+.3f}, from resampling projects" in text
        assert all(f"{run.test[name]:.3f}" in text for name in NEW) and "better than function length" not in text
    assert "function length" in page.verdict and "tells vulnerable" not in page.text
    evaluation = json.loads(json.dumps(fedvul.evaluate(run.outdir, data).as_json()))
    assert evaluation["against_length"] == pytest.approx(found) == read(run.model_dir / "model.json")["against_length"]
    assert [evaluation[name] for name in NEW] == pytest.approx([run.test[name] for name in NEW])


@pytest.mark.parametrize("keys", [{"federate.method": "local"}, {"data.task": "cwe", "cwe.min_count": 1}])
def test_a_model_that_reads_the_code_is_better(tmp_path, keys):
    result = train(tmp_path, mined(telling=True), {"federate.total_round_num": 4} | keys)
    assert result.summary["against_length"]["verdict"] == "better"
    assert result.summary["against_length"]["model"] == pytest.approx(result.test["untouched_auc"])
    assert result.test["matched_auc"] > 0.8 and "is better than function length" in sound_page(result.outdir).text


@pytest.mark.parametrize(
    ("change", "measure", "undefined"),
    [
        (lambda rows: rows[:400], "pair_order", set(NEW[:3])),
        (lambda rows: [row | {"pair": ""} for row in rows], "roc_auc", {"pair_order"}),
    ],
)
def test_a_table_is_judged_by_what_it_has(run, tmp_path, change, measure, undefined):
    found = fedvul.evaluate(run.outdir, write(tmp_path / "other.jsonl", change(mined())))
    assert found.against_length["measure"] == measure
    for figures in (found.figures, found.baselines["length"]):
        assert {name for name in NEW if figures[name] is None} == undefined


@pytest.mark.parametrize("keys", [{}, {"personalization.local_param": "bias"}])
def test_a_fix_within_its_flawed_row_gives_pair_order_and_changes_nothing_else(tmp_path, keys):
    rows = mined(telling=True)
    after = {row["pair"]: row["code"] for row in rows if row["pair"] and not row["label"]}
    rows = [
        row | {"pair": "", "func_after": after.get(row["pair"], "")} for row in rows if row["label"] or not row["pair"]
    ]
    keys = keys | {"federate.total_round_num": 1, "train.optimizer.lr": 1e-3}
    bare = train(tmp_path, [row | {"func_after": ""} for row in rows], keys | {"outdir": tmp_path / "bare"})
    result = train(tmp_path, rows, keys)
    assert result.test | {"pair_order": None} == bare.test and result.model_sha256 == bare.model_sha256
    predictions = pq.read_table(result.outdir / "predictions.parquet")
    assert predictions.equals(pq.read_table(bare.outdir / "predictions.parquet"))
    model = fedvul.load(next(result.model_dir.rglob("model.json")).parent)  # A bias does not change an order.
    pairs = [(row["code"], row["func_after"]) for row in rows if row["label"] and row["split"] == "test"]
    wins = np.array([np.subtract(*model.score(pair)) > 0 for pair in pairs])
    longer = np.array([fixed.count(";") > flawed.count(";") for flawed, fixed in pairs])
    expected = pytest.approx((wins[longer].mean() + wins[~longer].mean()) / 2)
    assert (
        result.test["pair_order"] == expected == fedvul.evaluate(model, tmp_path / "rows.jsonl").figures["pair_order"]
    )
    assert result.summary["baselines"]["length"]["pair_order"] == 0.5


def test_with_few_rows_it_cannot_tell(run, tmp_path):
    assert "cannot tell" in output("evaluate", write(tmp_path / "few.jsonl", mined()[390:430]), "--model", run.outdir)


def test_data_that_is_not_code_says_nothing_of_length(tmp_path):
    said = output("run", "data.type=toy", "toy.rows=10", "federate.total_round_num=1", f"outdir={tmp_path / 'toy'}")
    summary = read(tmp_path / "toy" / "summary.json")
    assert "function length" not in (said + sound_page(tmp_path / "toy").text).lower()
    assert "against_length" not in summary and not summary["baselines"] and summary["test"].keys().isdisjoint(NEW)


def test_what_an_earlier_release_stored_says_that_length_was_not_measured(tmp_path):
    run, study = (shutil.copytree(V1 / name, tmp_path / Path(name).name) for name in ("finished/binary", "study"))
    scan = output("scan", V1 / "source", "--model", run, "--format", "json", "--threshold", 0)
    for text in (sound_page(run).text, sound_page(study).text, scan):
        assert "Function length was not measured" in text
    assert "not measured" in output("tables", study)


def test_a_study_sets_each_setting_beside_length(run, tmp_path):
    base = {"data.root": str(run.outdir.parent / "rows.jsonl"), "ngram.bits": 10, "federate.total_round_num": 1}
    study = {"seeds": [0, 1], "base": base | {"federate.client_num": 2}, "grid": {"federate.method": ["fedavg"]}}
    (file := tmp_path / "study.yaml").write_text(json.dumps(study | {"metrics": ["matched_auc", "length_matched_auc"]}))
    said = output("study", file, "--out", out := tmp_path / "out", "--jobs", 1, "--no-estimate")
    model = np.mean([read(path)["test"]["matched_auc"] for path in out.glob("cells/*/summary.json")])
    length = run.summary["baselines"]["length"]["matched_auc"]
    means = {row["metric"]: row["mean"] for row in pq.read_table(out / "results.parquet").to_pylist()}
    assert (means["matched_auc"], means["length_matched_auc"]) == pytest.approx((model, length))
    assert f"{100 * model:.2f} ({100 * length:.2f})" in said
    assert f"{model:.3f} ({length:.3f})" in sound_page(out).text
