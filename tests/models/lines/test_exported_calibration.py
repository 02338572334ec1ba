import json
import shutil

import numpy as np
import pytest

import fedvul
from fedvul.config.loading import load_config
from fedvul.data.loading import load_samples
from tests.conftest import SMALL_RUN

RARE = {"demo.functions": 60, "data.max_safe": 150, "eval.threshold": "fpr", "eval.max_fpr": 0.2}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return fedvul.run(SMALL_RUN | RARE | {"outdir": tmp_path_factory.mktemp("calibrated") / "run"})


def test_it_describes_the_exported_model_on_validation_without_class_weights(trained, caplog):
    config, detector = load_config(SMALL_RUN | RARE), fedvul.load(trained.model_dir)
    samples = load_samples(config.section("data"), 0, config.chosen("data.type"))
    val = samples.take(samples.rows_of("val"))
    scores, labels = detector.score(val.codes()), val.column("label") > 0
    assert detector.calibration.prevalence == labels.mean() > 0.6
    assert detector.probability(scores).mean() == pytest.approx(labels.mean(), abs=0.02)
    assert detector.threshold_for(0.2) == detector.threshold
    assert (scores[~labels] >= detector.threshold).mean() == detector.calibration.within(0.2).fpr <= 0.2
    assert "too few" not in caplog.text
    assert not np.any(scores[~labels] >= detector.threshold_for(0.001)) and "too few" in caplog.text


def test_earlier_exports_load_and_damaged_ones_are_named(trained, tmp_path):
    def load(**calibration):
        card = json.loads((trained.model_dir / "model.json").read_text())
        del card["calibration"]
        (tmp_path / "model.json").write_text(json.dumps(card | calibration))
        return fedvul.load(tmp_path)

    shutil.copy(trained.model_dir / "weights.safetensors", tmp_path)
    earlier, sound = load(), fedvul.load(trained.model_dir).card["calibration"]
    for use in (earlier.probability, earlier.threshold_for):
        with pytest.raises(fedvul.InputError, match="not calibrated"):
            use(earlier.score("f();")[0])
    for damaged in ("x", {}, sound | {"slope": "1"}, sound | {"points": []}, sound | {"safe": None}):
        with pytest.raises(fedvul.InputError, match="no usable calibration"):
            load(calibration=damaged)
