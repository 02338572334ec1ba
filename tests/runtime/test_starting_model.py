"""A run can start from an exported model."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

import fedvul
from tests.conftest import FEW_ROWS, integration_but

V1 = Path(__file__).parents[1] / "formats" / "v1"
RELEASED = sorted(path.name for path in (V1 / "models").iterdir())
#: Steps this small leave every weight where it started.
STILL = {"train.optimizer.type": "SGD", "train.optimizer.lr": 1e-12, "federate.total_round_num": 1}
SMALL = {"ngram.bits": 10}
CODE = ["int f(char *s) { char b[8]; strcpy(b, s); return 0; }", "int g(int n) { return n + 1; }"]


def weights(folder):
    return safetensors.torch.load_file(folder / "weights.safetensors")


def card(folder):
    return json.loads((folder / "model.json").read_text())


def start(source):
    return {"federate.restore_from": source}


def test_two_rounds_and_then_one_are_three_rounds_of_gradient_descent(small_run):
    descent = SMALL | {"train.optimizer.type": "SGD", "dataloader.batch_size": 1000, "eval.freq": 0}
    first, whole = (small_run(descent | {"federate.total_round_num": rounds}) for rounds in (2, 3))
    second = small_run(descent | start(first.outdir) | {"federate.total_round_num": 1})
    torch.testing.assert_close(weights(second.model_dir), weights(whole.model_dir), atol=1e-7, rtol=1e-4)
    assert not torch.allclose(weights(first.model_dir)["weight"], weights(whole.model_dir)["weight"], atol=1e-5)


@pytest.mark.parametrize("name", integration_but(["ngram", "line-head"], RELEASED))
def test_every_released_model_brings_its_keys_and_its_weights(small_run, name):
    source = V1 / "models" / name
    saved = next(source.rglob("model.json")).parent
    keys = STILL | FEW_ROWS | start(saved) | {"seed": 1, "federate.total_round_num": 2}
    if backbone := card(saved)["config"]["model.pretrained"]:
        keys["model.pretrained"] = backbone.replace("/stored", str(V1))
    if name == "line-head":
        keys["lines.gain"] = card(saved)["config"]["lines.gain"]
    result = small_run(keys)
    before, after = weights(saved), weights(result.model_dir)
    assert before.keys() == after.keys()
    for key in before.keys() - {key for key in before if "running_" in key}:
        torch.testing.assert_close(after[key], before[key])
    assert [one["weights_sha256"] for one in card(result.model_dir)["lineage"]] == [card(saved)["weights_sha256"]]


@pytest.mark.parametrize("model", integration_but(["ngram"], ["ngram", "bilstm"]))
def test_each_cwe_keeps_its_weights_when_the_classes_change(small_run, model):
    first = small_run(FEW_ROWS | {"model.type": model, "data.task": "cwe", "cwe.names": "134,416,787"})
    second = small_run(STILL | FEW_ROWS | start(first.outdir) | {"cwe.names": "78,134,787"})
    before, after = (fedvul.load(run.model_dir) for run in (first, second))
    assert after.classes == ("safe", "CWE-78", "CWE-134", "CWE-787")
    assert after.logits(CODE)[:, [0, 2, 3]] == pytest.approx(before.logits(CODE)[:, [0, 1, 3]], abs=1e-5)


def test_a_line_head_ranks_as_before_under_another_rate_and_can_be_added_or_dropped(small_run, plain_run):
    first = small_run(start(plain_run.outdir) | {"lines.head": True, "lines.bits": 10})
    second = small_run(STILL | start(first.outdir) | {"lines.gain": 3})
    text = "int f(char *s) {\nchar b[8];\nstrcpy(b, s);\nreturn 0;\n}"
    before, after = (fedvul.load(run.model_dir).line_scores(text)[0] for run in (first, second))
    assert after == pytest.approx(before, abs=1e-5) and before.std() > 0
    assert "line_head.weight" not in weights(small_run(STILL | start(first.outdir) | {"lines.head": False}).model_dir)


def test_each_client_keeps_its_private_tensors_and_a_new_one_gets_the_mean(small_run):
    private = SMALL | {"personalization.local_param": "bias"}
    first = small_run(private | {"federate.client_num": 3})
    second = small_run(private | STILL | start(first.outdir))
    before = [weights(first.model_dir / f"client_{client}") for client in (1, 2, 3)]
    mean = {name: sum(own[name] for own in before) / 3 for name in ("weight", "bias")}
    for client, own in enumerate([*before, mean], start=1):
        torch.testing.assert_close(weights(second.model_dir / f"client_{client}"), mean | {"bias": own["bias"]})


def test_a_mixture_starts_from_one_model(small_run, plain_run):
    result = small_run(STILL | start(plain_run.outdir) | {"federate.method": "fedem", "federate.client_num": 2})
    source, mixture = weights(plain_run.model_dir)["weight"], weights(result.model_dir / "client_1")
    torch.testing.assert_close(mixture["components.0.weight"], source)
    assert 0 < (mixture["components.2.weight"] - source).norm() < source.norm() / 5


@pytest.mark.parametrize("processes", integration_but([1], [1, 2]))
def test_a_run_resumes_to_the_same_model_after_its_source_has_gone(small_run, tmp_path, processes):
    source = small_run(SMALL | {"federate.method": "local", "federate.total_round_num": 1})
    keys = start(source.outdir) | {"personalization.local_param": "bias", "federate.sample_client_num": 1}
    whole, part = small_run(keys), small_run(keys | {"federate.total_round_num": 1, "federate.process_num": processes})
    shutil.rmtree(source.outdir)
    resumed = fedvul.resume(part.outdir, {"federate.total_round_num": 3})
    assert resumed.model_sha256 == whole.model_sha256
    with pytest.raises(fedvul.InputError, match="give a new outdir"):
        fedvul.resume(part.outdir, start(whole.outdir))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"ngram.bits": 9, "ngram.order": 3}, "ngram.order is 3 here and 2 there; ngram.bits is 9 here and 18 there"),
        ({"model.type": "bilstm"}, "model.type is bilstm here and ngram there"),
        (start("nowhere"), "nowhere does not exist"),
        (start(V1), "holds no exported model"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_and_the_outdir_stays_free(small_run, plain_run, tmp_path, keys, cause):
    with pytest.raises(fedvul.InputError, match=cause):
        small_run(start(plain_run.outdir) | keys)
    assert not (tmp_path / "run-0").exists()


def test_the_card_has_the_chain_of_models_and_warns_of_rows_that_may_have_been_trained_on(small_run, plain_run):
    second = small_run(start(plain_run.model_dir) | {"federate.method": "global", "federate.total_round_num": 1})
    third = small_run(start(second.outdir) | {"federate.total_round_num": 1})
    hashes = [card(run.model_dir)["weights_sha256"] for run in (plain_run, second)]
    lineage = card(third.model_dir)["lineage"]
    assert [(one["weights_sha256"], one["method"]) for one in lineage] == [
        *zip(hashes, (["fedavg"], ["global"]), strict=True)
    ]
    text, rows = (third.model_dir / "README.md").read_text(), plain_run.summary["data"]["train"]
    assert f"descends from model `{hashes[0][:12]}`, trained by `fedavg` on {rows} synthetic functions" in text
    assert "may have been trained on" in text and "data.split_by stable" in third.summary["warnings"][-1]
    assert "lineage" not in card(plain_run.model_dir)


def test_the_card_counts_only_the_clients_that_trained_by_the_exported_round(small_run):
    result = small_run(SMALL | {"federate.sample_client_num": 1, "federate.total_round_num": 1})
    (trained,) = result.history[0]["clients"]
    assert card(result.model_dir)["trained_on"]["train"] == result.summary["clients"][trained - 1]["train_samples"]


def test_under_a_stable_split_no_test_row_was_trained_on_and_nothing_warns(small_run):
    keys = SMALL | {"data.split_by": "stable", "federate.total_round_num": 1}
    first = small_run(keys)
    assert "may have been" not in (small_run(keys | start(first.outdir)).model_dir / "README.md").read_text()
    moved = small_run(keys | start(first.outdir) | {"data.splits": "0.5,0.2,0.3"})
    assert "may have been" in (moved.model_dir / "README.md").read_text()


@pytest.mark.integration
def test_a_privacy_budget_covers_every_run_of_a_lineage(small_run, plain_run, tmp_path):
    from opacus.accountants import RDPAccountant

    keys = {"federate.method": "dpsgd", "federate.client_num": 1, "federate.total_round_num": 2, "dpsgd.epsilon": 3}
    first = small_run(keys | start(plain_run.outdir))
    with pytest.raises(fedvul.InputError, match=r"have spent epsilon 3, .* Raise it"):
        small_run(keys | start(first.model_dir))
    second = small_run(keys | start(first.model_dir) | {"dpsgd.epsilon": 5})
    reference = RDPAccountant()
    for (ledger,) in (run.summary["privacy"] for run in (first, second)):
        reference.history.append((ledger["noise_multiplier"], ledger["sample_rate"], 2 * ledger["steps_a_release"]))
    assert ledger["epsilon_spent"] == pytest.approx(reference.get_epsilon(1e-5), rel=0.01)
    assert 4.9 < card(second.model_dir)["privacy"]["epsilon"] == ledger["epsilon_spent"] <= 5
    unprotected = card(plain_run.model_dir)["weights_sha256"][:12]
    assert f"does not hold for any data that the earlier model {unprotected} was" in second.summary["warnings"][-1]
    # A model that has left its ledgers behind still has its spending on its card.
    apart = small_run(keys | start(shutil.copytree(second.model_dir, tmp_path / "apart")))
    assert card(apart.model_dir)["privacy"]["epsilon"] == pytest.approx(8, abs=0.05)
    assert "privacy" not in card(small_run(start(second.outdir) | {"federate.total_round_num": 1}).model_dir)


def test_a_model_of_other_data_starts_a_run_too(tmp_path):
    keys = {"data.type": "toy", "federate.total_round_num": 1, "federate.process_num": 1, "report.html": False}
    first = fedvul.run(keys, {"outdir": tmp_path / "first"})
    second = fedvul.run(keys, STILL | start(first.outdir) | {"outdir": tmp_path / "second", "seed": 1})
    torch.testing.assert_close(weights(second.model_dir), weights(first.model_dir))
