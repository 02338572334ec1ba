import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from pytest import approx
from sklearn import metrics as sk

import fedvul
from fedvul import InputError, Output, Sample
from fedvul.config.loading import load_config
from fedvul.data.samples import Samples
from fedvul.data.synthetic.corpus import generate
from fedvul.models.batch import Batch


def task(**overrides):
    return load_config({key.replace("__", "."): value for key, value in overrides.items()}).chosen("data.task")


def test_cwe_classes_follow_the_study():
    rows = (
        [(1, ("CWE-787", "CWE-20"))] * 2 + [(1, ("CWE-20",))] * 2 + [(1, ())] * 2 + [(1, ("CWE-9",)), (0, ("CWE-9",))]
    )
    samples, cwe = Samples.of(Sample("x", *row) for row in rows), task(data__task="cwe", cwe__min_count=2)
    cwe.classes = cwe.find_classes(samples)
    assert cwe.classes == ("safe", "CWE-20", "CWE-787", "CWE-None")
    assert cwe.labels(samples).tolist() == [2, 2, 1, 1, 3, 3, -1, 0]
    with pytest.raises(InputError, match=r"cwe\.min_count 100 leaves no CWE: the largest has 2"):
        task(data__task="cwe").find_classes(samples)
    with pytest.raises(InputError, match="no vulnerable function in this data has a CWE"):
        cwe.find_classes(Samples.of([Sample("x", 1), Sample("y", 0, ("CWE-9",))]))


def test_losses_by_hand():
    logits = torch.tensor([[0.8, 0.2], [0.8, 0.2]]).log()
    arguments = (
        Output(logits, logits),
        Batch([[]] * 2, np.array([0, 1]), torch.device("cpu")),
        {"classes": np.array([9, 1])},
    )
    plain = -np.log([0.8, 0.2])
    assert task(criterion__class_weight="none").loss(*arguments).tolist() == approx(plain)
    assert task().loss(*arguments).tolist() == approx(plain * [10 / 18, 5])
    focal = task(criterion__class_weight="none", criterion__type="focalloss")
    assert focal.loss(*arguments).tolist() == approx(plain * [0.2**2, 0.8**2], rel=1e-5)


def test_the_summary_is_scikit_learns_on_the_predictions(small_run):
    result = small_run({"demo.functions": 100, "federate.client_num": 5, "federate.unseen_clients_rate": 0.4})
    table = {
        name: np.array(values)
        for name, values in pq.read_table(result.outdir / "predictions.parquet").to_pydict().items()
    }
    assert (table["prediction"] == (table["score"] >= result.summary["threshold"])).all()
    assert result.test["f1"] == approx(sk.f1_score(table["label"], table["prediction"]))
    assert result.test["roc_auc"] == approx(sk.roc_auc_score(table["label"], table["score"]))
    for entry in result.summary["clients"]:
        own = table["client"] == entry["client"]
        assert entry["test"]["acc"] == approx(sk.accuracy_score(table["label"][own], table["prediction"][own]))
    unseen = [entry["client"] for entry in result.summary["clients"] if entry["unseen"]]
    assert len(unseen) == 2 and not {client for line in result.history for client in line["clients"]} & set(unseen)
    right, held_out = table["label"] == table["prediction"], np.isin(table["client"], unseen)
    assert result.summary["unseen"]["gap"]["acc"] == approx(right[~held_out].mean() - right[held_out].mean())
    assert result.summary["baselines"]["always_vulnerable"]["f1"] == approx(sk.f1_score(table["label"], np.ones(100)))


def test_a_cwe_run_reports_macro_f1_and_each_class(small_run):
    result = small_run({"demo.functions": 100, "data.task": "cwe", "cwe.min_count": 40, "data.splitter": "iid"})
    table = pq.read_table(result.outdir / "predictions.parquet").to_pydict()
    classes = result.summary["classes"]
    assert 2 < len(classes) < 12  # some are left out
    assert result.test["f1"] == approx(sk.f1_score(table["label"], table["prediction"], average="macro"))
    assert result.best_round == 1 + np.argmax([line["val_f1"] for line in result.history])
    recalls = sk.recall_score(
        table["label"], table["prediction"], labels=range(len(classes)), average=None, zero_division=0
    )
    for name, entry in result.summary["per_cwe"].items():
        assert (entry["count"], entry["rate"]) == approx(
            (table["label"].count(classes.index(name)), recalls[classes.index(name)])
        )
    assert fedvul.load(result.model_dir).predict("int f() { return 0; }")[0] in classes


def test_the_test_split_picks_neither_round_nor_threshold(small_run, tmp_path):
    def run(flip):
        path = tmp_path / f"{flip}.jsonl"
        rows = (
            {"code": s.code, "label": s.label ^ (flip and s.split == "test"), "split": s.split} for s in generate(40, 0)
        )
        path.write_text("\n".join(map(json.dumps, rows)))
        return small_run(
            {"data.type": "auto", "data.root": path, "federate.client_num": 1, "federate.total_round_num": 8}
        )

    honest, flipped = run(0), run(1)
    assert [honest.summary[key] == flipped.summary[key] for key in ("model_sha256", "best_round", "threshold")] == [
        True
    ] * 3
    assert flipped.test["roc_auc"] == approx(1 - honest.test["roc_auc"])


def test_a_model_that_predicts_one_class_is_called_out(small_run, caplog):
    small_run({"eval.threshold": "half", "criterion.class_weight": "none", "data.undersample": 0.05})
    assert "predicts one class, vulnerable" in caplog.text
