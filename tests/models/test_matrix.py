"""Every language model under every training scheme."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from scipy.special import logit

import fedvul
from fedvul.data.synthetic.corpus import generate
from fedvul.trainer.hooks import hook
from fedvul.trainer.trainer import Trainer
from tests.checkpoints import ARCHITECTURES, FUNCTIONS, POSITIONS, ROTARY, SCHEMES
from tests.conftest import SMALL_RUN, slow_but
from tests.models.training import MIXED_LENGTHS, batch_of, context, examples, logits_and_gradients, randomize

PAIRS = list(itertools.product(ARCHITECTURES, SCHEMES))
#: Each architecture and each scheme once.
DIAGONAL = list(zip(ARCHITECTURES, SCHEMES, strict=True))
VARIANTS = list(itertools.product(("t5-gated", "opt-post-norm"), ("none", "ia3", "ptuning_v1", "ptuning_v2")))
MODERN = list(itertools.product(("modernbert", "llama"), SCHEMES))
VARIANTS += [*MODERN, *itertools.product(sorted(ROTARY.keys() - {"modernbert", "llama"}), ("none", "ptuning_v2"))]
LIGHT = [("ngram", "none"), ("bilstm", "none"), ("distilbert", "lora")]
# A key's bias adds the same to every score of a row, and softmax ignores that: its gradient is only rounding error.
NO_GRADIENT = ("key.bias", "k_proj.bias")


@pytest.mark.parametrize(("model", "scheme"), PAIRS + VARIANTS)
def test_fast_and_stock_agree_in_logits_and_gradients(detector, model, scheme):
    fast, stock = detector(model, scheme), detector(model, scheme, {"model.fast_path": False})
    assert (fast.host.network.forward_path, stock.host.network.forward_path) == ("fast", "stock")
    randomize(fast)
    randomize(stock)
    torch.testing.assert_close(
        logits_and_gradients(fast, MIXED_LENGTHS), logits_and_gradients(stock, MIXED_LENGTHS), atol=2e-5, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("model", "scheme"),
    slow_but(
        [("bert", "lora"), ("bert", "loha"), ("opt", "ia3"), ("modernbert", "lora"), ("llama", "ptuning_v2")],
        PAIRS + MODERN,
    ),
)
def test_fast_and_stock_agree_in_bfloat16(detector, model, scheme):
    found = []
    for fast in (True, False):
        randomize(built := detector(model, scheme, {"model.fast_path": fast, "train.precision": "bfloat16"}))
        logits, gradients = logits_and_gradients(built, MIXED_LENGTHS)
        found.append((logits, torch.cat([gradient.flatten() for gradient in gradients.values()])))
    for ours, stock in zip(*found, strict=True):
        assert (ours - stock).norm() < 0.1 * stock.norm()


@pytest.mark.parametrize(("model", "scheme"), slow_but(DIAGONAL + LIGHT, PAIRS + MODERN + LIGHT))
def test_every_tensor_learns_and_the_model_overfits(detector, model, scheme):
    class Watch:
        moved = set()

        @hook("on_before_step")
        def note_gradients(self, ctx):
            if ctx.steps < 2:
                self.moved |= {name for name, gradient in ctx.gradients.items() if gradient.any()}

    rate = {"ngram": 0.1, "bilstm": 0.01}.get(model, {"none": 0.004, "ia3": 0.03}.get(scheme, 0.01))
    recipe = {"train.optimizer.lr": rate, "train.local_update_steps": 25, "dataloader.batch_size": 32}
    if model in ARCHITECTURES:
        recipe |= {"model.dropout": 0, "model.attention_dropout": 0}
    if scheme.startswith("ptuning"):
        recipe[f"{scheme}.virtual_tokens"] = 4
    built = detector(model, scheme, recipe)
    for name, weight in built.host.backbone.items():
        if ".attention." in name and weight.dim() == 2:
            weight.data *= 4  # or a frozen random BERT's first token hardly depends on the others
    rng = np.random.default_rng(0)
    data = examples(built, [" ".join(rng.choice(["if", "int", "(", ";", "p", "0", "*", "="], 6)) for _ in range(32)])
    for _ in range(20):
        Trainer([Watch()]).fit(context(built, data))
        if fitted := (built.host.infer(data).logits.argmax(-1).numpy() == data.labels).all():
            break
    assert fitted
    assert [name for name in built.host.trainable.keys() - Watch.moved if not name.endswith(NO_GRADIENT)] == []
    if model in ARCHITECTURES:
        assert built.host.network.last_linear.weight.requires_grad


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize(("model", "scheme"), PAIRS)
def test_a_score_ignores_a_neighbour_of_full_length(detector, model, scheme, fast):
    built = detector(model, scheme, {"model.fast_path": fast})
    randomize(built)
    built.host.network.eval()
    short, long = 'puts("</s> <pad> [SEP] <|endoftext|>");'[:28], FUNCTIONS[0] * 3
    together = batch_of(built, [short, long])
    assert together.lengths[0] < together.lengths[1] == POSITIONS - 20 * scheme.startswith("ptuning")
    alone = built.host.forward(batch_of(built, [short])).logits
    torch.testing.assert_close(built.host.forward(together).logits[:1], alone, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(("model", "scheme"), LIGHT)
def test_a_light_models_score_ignores_its_neighbours(detector, model, scheme):
    built = detector(model, scheme)
    randomize(built)
    alone = np.concatenate([built.logits(function) for function in MIXED_LENGTHS])
    np.testing.assert_allclose(built.logits(MIXED_LENGTHS), alone, atol=1e-5)


RELOAD = """
import json, sys, torch, fedvul
torch.manual_seed(1234)
functions, folders = json.load(sys.stdin)
print(json.dumps([fedvul.load(folder, device="cpu").score(functions).tolist() for folder in folders]))
"""


@pytest.mark.integration
@pytest.mark.parametrize("pairs", [DIAGONAL, pytest.param(PAIRS, marks=pytest.mark.slow)], ids=["diagonal", "all"])
def test_every_export_scores_the_same_in_a_new_process(checkpoint, tmp_path, pairs):
    cases = [(model, {"peft.method": scheme}) for model, scheme in pairs]
    cases += [("bert-without-pooler", {"peft.method": "lora", "lora.aggregation": "frozen_a"})]
    cases += [("codebert", {"peft.method": "head"}), ("distilbert", {"peft.method": "lora"})]
    quick = {"federate.client_num": 2, "federate.total_round_num": 1, "train.batch_or_epoch": "batch"}
    quick |= {"train.local_update_steps": 2, "train.optimizer.lr": 0.01}
    folders = [str(tmp_path / str(number)) for number in range(len(cases))]
    for (model, own), folder in zip(cases, folders, strict=True):
        kind = model if model in ARCHITECTURES else "transformer"
        fedvul.run(
            SMALL_RUN | quick | own | {"model.type": kind, "model.pretrained": checkpoint(model), "outdir": folder}
        )
    tables = [pq.read_table(f"{folder}/predictions.parquet") for folder in folders]
    corpus = {sample.id or str(row): sample.code for row, sample in enumerate(generate(20, 0))}
    request = json.dumps([[corpus[name] for name in tables[0]["id"].to_pylist()], folders])
    answer = subprocess.run([sys.executable, "-c", RELOAD], input=request, capture_output=True, text=True)
    assert answer.returncode == 0, answer.stderr
    for case, table, scores in zip(cases, tables, json.loads(answer.stdout), strict=True):
        assert np.ptp(logit(scores)) > 1e-3, case
        np.testing.assert_allclose(logit(scores), logit(table["score"].to_numpy()), atol=1e-5, err_msg=str(case))
