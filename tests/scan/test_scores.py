import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import fedvul
from fedvul.data.loading import load_samples
from fedvul.data.settings import DataSettings
from fedvul.data.synthetic.corpus import generate
from fedvul.models.peft.adapters import merged_adapters
from tests.scan.sources import function, names

MODELS = {
    "ngram": (),
    "cwe": ("data.task=cwe", "cwe.min_count=3"),
    "slices": ("data.representation=sevc",),
    "graphs": ("model.type=gcn", "model.max_length=8", "federate.total_round_num=1"),
    "renamed": ("model.type=bilstm", "model.max_length=48", "data.representation=renamed", "bilstm.hidden=8"),
    "lora": ("model.type=transformer", "peft.method=lora", "model.max_length=48", "federate.total_round_num=1"),
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_function_gets_the_score_and_the_verdict_that_evaluation_gave_it(kind, trained, checkpoint, write):
    run = trained(*MODELS[kind], *[f"model.pretrained={checkpoint('bert')}"] * (kind == "lora"))
    evaluated = {row["id"]: row for row in pq.read_table(run / "predictions.parquet").to_pylist()}
    codes = {sample.id: sample.code for sample in generate(20, 0) if sample.id in evaluated}
    write({"all.c": "#include <stdio.h>\n\n" + "\n\n/* next */\n".join(codes.values())})
    rows, detector = [evaluated[name] for name in codes], fedvul.load(run)

    found = sorted(detector.scan("all.c", threshold=0, lines=1).findings, key=lambda item: item.start_line)
    assert len(rows) == len(evaluated) > 10
    assert [item.score for item in found] == pytest.approx([row["score"] for row in rows], abs=1e-6)
    assert any(item.lines for item in found)
    assert all(item.start_line <= line.line <= item.end_line for item in found for line in item.lines)
    assert any(item.window_score for item in found) == (kind in ("graphs", "renamed", "lora"))

    flagged = {item.id: item for item in detector.scan("all.c", windows=False, lines=0).findings}
    assert [item.id in flagged for item in found] == [row["prediction"] > 0 for row in rows]
    if kind == "cwe":
        assert flagged
        assert all(
            item.cwe == row["predicted_class"] for item, row in zip(found, rows, strict=True) if row["prediction"]
        )


def test_a_flaw_on_the_last_line_of_a_long_function_is_found_in_a_window(write, tmp_path):
    def code(number, statements):
        return f"void f{number}(char *s)\n{{\n" + "".join(f"    {statement}\n" for statement in statements) + "}\n"

    calls = ("puts(s);", "gets(s);")
    bodies = [[f"n = {n};"] + ["n++;"] * (n // 2 % 4) + [calls[n % 2]] for n in range(200)]
    rows = [{"func": code(n, body), "target": n % 2} for n, body in enumerate(bodies)]
    rows += [{"func": "n++; " * 20 + f"n = {n};", "target": 0} for n in range(40)]  # as a window in the middle looks
    write({"data.jsonl": "\n".join(map(json.dumps, rows))})
    recipe = {"data.root": "data.jsonl", "model.type": "bilstm", "model.max_length": 32, "federate.method": "global"}
    small = {"federate.total_round_num": 10, "eval.freq": 0, "eval.threshold": "half", "report.html": False}
    small |= {"federate.threads_per_client": 1}
    detector = fedvul.load(fedvul.run(recipe | small | {"outdir": tmp_path / "run", "verbose": False}).outdir)
    long = [code(n, ["n++;"] * 120 + [calls[n]]) for n in (0, 1)]  # more than the eight windows of training hold
    write({"safe.c": long[0], "flawed.c": long[1]})

    report = detector.scan(".")
    assert len(report.findings) == 1, report.text()
    (finding,) = report.findings
    assert (finding.file, finding.lines[0].line, finding.lines[0].text) == ("flawed.c", 123, "gets(s);")
    assert finding.score == pytest.approx(detector.score(long[1])[0]) and finding.score < 0.5 < finding.window_score
    assert (report.summary.long_functions, report.summary.partly_read, report.summary.from_windows) == (2, 0, 1)
    without = detector.scan(".", windows=False)
    assert (without.findings, without.summary.partly_read) == ([], 2)


@pytest.mark.parametrize(("family", "scheme"), [("bert", "lora"), ("gpt2", "lora"), ("gpt2", "loha"), ("t5", "ia3")])
def test_merged_adapters_score_alike_and_leave_the_model_as_it_was(detector, family, scheme):
    built, code = detector(family, scheme), [function("f"), function("g", "free(s); free(s);")]
    plain = built.logits(code)
    torch.manual_seed(0)
    adapters = {name: tensor for name, tensor in built.host.trainable.items() if scheme[:2] in name or "hada" in name}
    built.host.load({name: tensor + 0.2 * torch.randn_like(tensor) for name, tensor in adapters.items()})
    adapted, count = built.logits(code), built.host.parameter_count
    with merged_adapters(built.host.network):
        assert built.host.parameter_count < count
        assert built.logits(code) == pytest.approx(adapted, abs=1e-5) != plain
    assert np.array_equal(built.logits(code), adapted)


def test_only_lines_that_raise_the_score_are_called_suspicious(model, write):
    write({"a.c": function("f") + function("g", "n++;")})
    detector = fedvul.load(model)
    detector.host.own["weight"].data.zero_()[detector.encoder.encode(["strcpy"])[0].sequences[0]] = 5
    report = detector.scan(".", threshold=0)
    assert [[line.text for line in item.lines] for item in report.findings] == [["strcpy(b, s);"], []]
    assert "a.c:7  g" in report.text()


def test_findings_are_ranked_with_calibrated_probabilities(loaded, write):
    write({"a.c": "\n".join(sample.code for sample in generate(20, 5))})
    found = loaded.scan("a.c", lines=0).findings
    scores = np.array([item.score for item in found])
    assert 20 < len(found) < 180 and (np.diff(scores) <= 0).all() and scores[-1] >= loaded.threshold
    assert [item.probability for item in found] == pytest.approx(loaded.probability(scores))
    best = loaded.scan("a.c", lines=0, top=5)
    assert best.findings == found[:5] and best.summary.omitted == len(found) - 5


def test_max_fpr_holds_on_the_validation_functions(loaded, write):
    samples = load_samples(
        DataSettings(type="demo"), 0, loaded.config.with_values({"demo.functions": 100}).section("demo")
    )
    safe = samples.where((samples.column("split") == "val") & (samples.column("label") == 0))
    write({"safe.c": "\n".join(safe.codes())})
    report = loaded.scan("safe.c", max_fpr=0.1, lines=0)
    assert 0 < report.summary.findings / len(safe) == pytest.approx(report.model.validation["fpr"])
    assert report.model.validation["fpr"] <= 0.1 and "on validation data gave precision" in report.json()


def test_every_format_says_what_was_measured_and_on_what(everything, model, write):
    write({"a.c": function("f")})
    report, summary = everything(), json.loads((model / "summary.json").read_text())
    measured = f"precision {summary['test']['precision']:.1%} and recall {summary['test']['recall']:.1%}"
    for content in (report.text().replace("\n", " "), report.json(), report.sarif()):
        assert f"On {summary['data']['test']} synthetic test functions it had {measured}" in content
        assert "for which nothing was measured" in content


def test_a_cwe_has_its_name(trained, write):
    write({"a.c": function("f")})
    run = trained("data.task=cwe", "cwe.names=416")
    (finding,) = fedvul.load(run).scan(".", threshold=0).findings
    assert (finding.cwe, finding.cwe_name) == ("CWE-416", "Use After Free")


def test_a_model_without_calibration_data_still_scans_and_says_so(model, write, tmp_path):
    old = shutil.copytree(model / "model", tmp_path / "old")
    card = json.loads((old / "model.json").read_text())
    del card["calibration"]
    write({"old/model.json": json.dumps(card), "a.c": function("f")})
    report = fedvul.load(old).scan("a.c", threshold=0)
    assert names(report) == ["f"] and report.findings[0].probability is None
    assert "its scores are not probabilities" in report.json() and " score 0." in report.text()
    with pytest.raises(fedvul.InputError, match="not calibrated"):
        fedvul.load(old).scan("a.c", max_fpr=0.1)
