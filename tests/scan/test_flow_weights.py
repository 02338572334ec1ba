import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import expit

import fedvul
from fedvul import InputError
from fedvul.analysis.code import Code
from fedvul.analysis.facts.weights import built_in_weights
from fedvul.config.loading import load_config
from fedvul.data.flow_rows import row_facts
from fedvul.data.tables.writing import write_table
from fedvul.scan.detector import Detector
from fedvul.scan.model import exported
from fedvul.scan.options import ScanOptions
from tests.scan.sources import function, names
from tests.scan.test_independence import imported
from tests.scan.test_triage import labels, scanned, table, triage

ROOT = Path(__file__).parents[2]
RUN = {"federate.process_num": 1, "use_gpu": False, "verbose": False, "flow_weights.bits": 16}


def user(name, callee, is_fixed=False):
    call, use = f"{callee}(p);", "n = p->size;"
    return (
        f"int {name}(struct item *p)\n{{\n    int n;\n    {use + call if is_fixed else call + use}\n    return n;\n}}\n"
    )


def copier(name, callee, check=""):
    return function(name, f'char *t = getenv("A"); {check} {callee}(b, t);')


def train(rows, folder, keys):
    values = RUN | {"data.root": rows, "outdir": folder / "run"} | keys
    return fedvul.run(ROOT / "configs" / "flow_weights.yaml", values).outdir


def untrained(keys):
    return Detector(load_config({"model.type": "flow_weights"} | keys), ("safe", "vulnerable"), torch.device("cpu"))


def fixes(folder):
    """One member's `item_drop` releases, and the other's `put_text` copies. Their other functions do neither."""
    rows = []
    for number in range(20):
        own = {
            "north": [user(f"a{number}", "item_drop", fixed) for fixed in (False, True)]
            + [user(f"b{number}", "item_log")],
            "south": [copier(f"c{number}", "put_text", check) for check in ("", "if (strlen(t) >= 8) return 1;")]
            + [copier(f"d{number}", "find_text")],
        }
        for client, codes in own.items():
            pairs = [f"{client} {number}"] * 2 + [""]
            rows += [
                {"code": code, "label": label, "pair": pair, "client": client}
                for code, label, pair in zip(codes, (1, 0, 0), pairs, strict=True)
            ]
    write_table(folder / "fixes.jsonl", rows)
    return folder / "fixes.jsonl"


SOURCE = "".join(
    [
        *(user("stale", "item_drop"), user("in_time", "item_drop", True), user("logs", "item_log")),
        *(copier("overflows", "put_text"), copier("finds", "find_text"), user("unheard_of", "item_show")),
        function("plain"),
    ]
)


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flow-weights")
    return train(fixes(folder), folder, {"data.splitter": "column"})


def test_untrained_it_equals_the_built_in_weights():
    detector = untrained({})
    codes = [function("f"), user("g", "drop"), Code("def f():\n    eval(input())\n", "python")]
    best = np.array([max(map(built_in_weights().logit, row_facts(code))) for code in codes])
    assert (best > 0).tolist() == [True, False, True]
    # The other cause starts at one half.
    assert detector.score([*codes, "int f(void) { return 0; }"]) == pytest.approx([*(1 + expit(best)) / 2, 0.5], 1e-3)


def test_a_federation_learns_that_its_members_functions_release_and_copy(learned, write):
    write({"a.c": SOURCE})
    assert names(fedvul.scan_tree(".")) == ["plain"]
    report = fedvul.scan_tree(".", model=learned)
    found = {one.function: (one.cwe, one.evidence[0].variable) for one in report.findings}
    assert found.keys() == {"stale", "overflows", "plain"} and found["stale"] == ("CWE-416", "p")
    assert report.summary.evidence == ["flow"] and f"by the model {report.summary.flow_weights}" in report.text()
    detector = fedvul.load(learned)
    assert detector.scan(".").findings == report.findings
    assert not any(b"item_drop" in file.read_bytes() for file in (learned / "model").iterdir())
    # The network and the scan, which has no torch, give a fact the same probability.
    (stale,) = (one.evidence[0].flow.probability for one in report.findings if one.function == "stale")
    other, either = detector.score(["int f(void) { return 0; }", user("stale", "item_drop")])
    assert either == pytest.approx(1 - (1 - other) * (1 - stale), abs=1e-3)
    assert fedvul.scan_tree(".", model=learned, evidence="all").summary.evidence == ["flow", "model"]


def test_an_export_keeps_its_meaning_when_the_built_in_weights_change(learned, write, monkeypatch):
    write({"a.c": SOURCE})
    (fact,) = (fact for fact in row_facts(function("f")) if built_in_weights().is_evidence(fact))

    def answers():
        weights = exported(learned, ScanOptions(), None, "cpu", ()).weights()
        return weights.logit(fact), fedvul.load(learned).score(function("f")).tolist()

    before = answers()
    monkeypatch.setitem(built_in_weights().of_feature, fact.features[0], -20.0)
    assert answers() == before and not built_in_weights().is_evidence(fact)


@pytest.mark.integration
def test_lookalikes_of_dismissed_flows_fall_after_retraining(learned, write, tmp_path):
    def job(name, program):
        callee = f"static void to_{name}(char *c) {{ system(c); }}\n"
        return f'{callee}void {name}(void) {{ to_{name}(getenv("{program}")); }}\n'

    _, found = scanned(write, {"a.c": "".join(job(f"job{n}", n) + function(f"copy{n}") for n in range(12))})
    triage(table(*((one.id, "FP" if "job" in name else "TP") for name, one in found.items())))
    assert sorted(labels().values()) == [0] * 12 + [1] * 12
    keys = {"federate.client_num": 2, "data.split_by": "random", "federate.restore_from": learned}
    model = train("rows.jsonl", tmp_path, keys)
    write({"b.c": job("lookalike", "X") + function("real") + user("stale", "item_drop")})
    assert names(fedvul.scan_tree("b.c")) == ["lookalike", "real"]
    assert names(fedvul.scan_tree("b.c", model=model)) == ["real", "stale"]


@pytest.mark.integration
@pytest.mark.parametrize("keys", [{"pairs.weight": 1}, {"federate.method": "fedem"}, {"federate.method": "ditto"}])
def test_other_methods_learn_it_too(write, tmp_path, keys):
    model = train(fixes(tmp_path), tmp_path, {"data.splitter": "column"} | keys) / "model"
    write({"a.c": SOURCE})
    assert "stale" in names(fedvul.scan_tree("a.c", model=next(model.glob("client_1"), model)))


@pytest.mark.integration
def test_a_scan_with_learned_weights_needs_no_torch(learned, write):
    write({"a.c": SOURCE})
    assert "torch" not in imported("scan", "a.c", "--model", learned, "--output", "scan.json")
    assert len(json.loads(Path("scan.json").read_text())["findings"]) == 3


def test_what_the_model_cannot_read_is_refused():
    for keys in ({"data.representation": "raw"}, {"data.task": "cwe"}):
        with pytest.raises(InputError, match="representation facts"):
            untrained(keys)
    with pytest.raises(InputError, match="Upgrade fedvul"):
        row_facts("int f(void) { return 0; }\n// fedvul flows v2 []")


def test_stored_weights_and_verdicts_keep_their_meaning(write):
    shutil.copytree(ROOT / "tests" / "formats" / "flow-weights-v1", ".", dirs_exist_ok=True)
    assert names(fedvul.scan_tree("example.c", model="model")) == ["overflows", "plain", "stale"]
    assert names(fedvul.scan_tree("example.c", model="model", verdicts="verdicts.jsonl")) == ["stale"]
    rows = [json.loads(line) for line in Path("verdicts.jsonl").read_text().splitlines()]
    scores = fedvul.load("model").score([row["code"] for row in rows])
    assert labels("verdicts.jsonl") == {"plain": 0, "stale": 1}
    assert scores == pytest.approx(json.loads(Path("scores.json").read_text()), abs=1e-5)
