import json

import pytest

import fedvul
from fedvul.data.synthetic.corpus import generate
from fedvul.study.demo import run_demo
from tests.conftest import SMALL_RUN
from tests.results.report.reading import ODD_NAMES

STUDY = """
title: "<b>Worth</b> it?"
seeds: [0, 1]
base: {data.type: demo, demo.functions: 20, ngram.bits: 10, federate.client_num: 4, federate.total_round_num: 2}
parts:
  arms:
    grid:
      arm: {alone: {federate.method: local}, "<i>$fed$": {federate.method: fedavg}}
    baseline: {arm: alone}
  rates:
    grid:
      federate.method: [fedavg, scaffold]
      train.optimizer.lr: [0.05, 1e38]
"""


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """Alone, federated and pooled. Tests that change a folder take a copy."""
    folder = tmp_path_factory.mktemp("demo")
    own = {"demo.functions": 150, "federate.client_num": 10, "federate.total_round_num": 4, "ngram.bits": 12}
    run_demo(folder, SMALL_RUN | own)
    return folder


@pytest.fixture(scope="session")
def odd_run(tmp_path_factory):
    """A run as a user would start it, on projects with odd names, of which one has no vulnerable function."""
    folder = tmp_path_factory.mktemp("odd")
    rows = [
        {"func": sample.code, "target": sample.label * (number % 4 > 0), "project": ODD_NAMES[number % 4]}
        for number, sample in enumerate(generate(20, 0))
    ]
    (data := folder / "<u>data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    own = {"data.type": "auto", "data.root": data, "data.splitter": "project", "report.html": True, "ngram.bits": 10}
    return fedvul.run(SMALL_RUN | own | {"outdir": folder / "<marquee>run"})


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Its runs at the higher learning rate diverge."""
    from fedvul.study.grids.runner import Options, StudyRunner

    folder = tmp_path_factory.mktemp("study")
    (file := folder / "study.yaml").write_text(STUDY)
    StudyRunner(file, {"use_gpu": False}, Options(folder / "out", jobs=1, estimate=False)).run()
    return folder / "out"
