import json
from dataclasses import dataclass
from typing import Any

import pytest
from sklearn.metrics import roc_auc_score

import fedvul
from fedvul.data.synthetic.corpus import generate
from fedvul.models.light.ngram import Ngram


def test_evaluate_gives_a_prediction_for_each_function_and_figures_of_those(model, tmp_path):
    rows = list(generate(20, 7))
    (data := tmp_path / "rows.json").write_text(json.dumps([{"code": row.code, "bad": row.label} for row in rows]))
    found = fedvul.evaluate(model, data, columns={"label": "bad"})
    scores = fedvul.load(model).score([row.code for row in rows])
    assert found.predictions["score"].to_pylist() == pytest.approx(scores)
    assert found.figures["roc_auc"] == pytest.approx(roc_auc_score([row.label for row in rows], scores))
    assert (found.split, found.rows, found.synthetic_model) == ("all", 200, True)
    assert json.loads(json.dumps(found.as_json()))["roc_auc"] == found.figures["roc_auc"]
    with pytest.raises(fedvul.InputError, match="has no val split"):
        fedvul.evaluate(fedvul.load(model), data, split="val", columns={"label": "bad"})


@fedvul.register_model("asks_for_train")
@dataclass
class AsksForTrain(Ngram):
    train: Any = fedvul.section("train")

    defaults = {"dataloader.batch_size": 7}


def test_a_users_model_that_asks_for_a_section_of_training_loads(small_run):
    result = small_run({"model.type": "asks_for_train", "asks_for_train.bits": 8})
    assert fedvul.load(result.model_dir).model.train.dataloader.batch_size == 7


def test_a_model_with_a_key_of_a_later_release_is_refused_by_name(small_run):
    path = small_run({"ngram.bits": 8}).model_dir / "model.json"
    about = json.loads(path.read_text())
    path.write_text(json.dumps(about | {"config": about["config"] | {"ngram.novelty": 1}}))
    with pytest.raises(fedvul.InputError, match=r"the key 'ngram\.novelty', which is unknown here"):
        fedvul.load(path.parent)


def test_a_detectors_config_has_every_key(model):
    config = fedvul.load(model).config
    assert (config["model.type"], config["federate.method"], config.as_node().seed) == ("ngram", ("fedavg",), 0)
