import json
import shutil
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import fedvul
from fedvul.cli.app import app
from fedvul.data.synthetic.corpus import generate
from fedvul.models.int8 import Int8Linear, quantise
from tests.conftest import slow_but

STORED = Path(__file__).parents[1] / "formats/v1"
BERT = {"pretrained": str(STORED / "backbones/bert")}
CODES = [sample.code for sample in generate(1, 0)]


def test_an_outlier_in_a_channel_a_row_or_an_output_costs_the_others_little():
    torch.manual_seed(0)
    layer, rows = torch.nn.Linear(128, 32, bias=False).requires_grad_(False), torch.randn(4, 128)
    rows[:, 5], layer.weight[:, 5] = 100, 0  # With steps of 100 / 127, the others would be wrong by a fifth.
    of_rows, of_outputs = torch.tensor([1e3, 1e-3, 1, 1])[:, None], torch.logspace(-3, 3, 32)
    expected = layer(rows)
    layer.weight *= of_outputs[:, None]
    found = Int8Linear(layer)(rows * of_rows) / of_rows / of_outputs
    assert ((found - expected).norm(dim=1) < 0.1 * expected.norm(dim=1)).all()
    assert not Int8Linear(layer)(torch.zeros(2, 1, 128)).any()


FAMILIES = ("bert", "gpt2", "opt", "t5", "modernbert", "llama")
CASES = [(family, scheme, fast) for family in FAMILIES for scheme in ("lora", "ia3") for fast in (True, False)]


@pytest.mark.parametrize(
    ("family", "scheme", "fast"), slow_but([("modernbert", "lora", True), ("gpt2", "ia3", False)], CASES)
)
def test_a_network_in_int8_keeps_its_adapters_and_nearly_its_states(detector, family, scheme, fast):
    built = detector(family, scheme, {"model.fast_path": fast, "model.max_length": 64})
    examples, generator = built._examples(CODES), torch.Generator().manual_seed(0)
    plain = built.host.infer(examples).pooled
    adapters = {name: tensor for name, tensor in built.host.trainable.items() if scheme in name}
    built.host.load({name: one + 0.5 * torch.randn(one.shape, generator=generator) for name, one in adapters.items()})
    adapted = built.host.infer(examples).pooled
    quantise(built.host.network)
    assert 0 < (built.host.infer(examples).pooled - adapted).norm() < (plain - adapted).norm() / 4
    assert type(built.host.network.last_linear) is torch.nn.Linear


def test_a_backbone_that_is_quantised_already_is_refused(detector):
    with pytest.raises(fedvul.InputError, match="quantised already"):
        quantise(detector("llama", "lora", {"model.quantization": "nf4"}).host.network)


def test_the_cache_keeps_each_precision_apart():
    def scores(*words):
        words = ["scan", STORED / "source", "--model", STORED / "models/bert-lora", *words]
        common = ["--threshold=0", "--lines=0", "--no-windows", "--format=json"]
        done = CliRunner().invoke(app, [*map(str, words), "--pretrained", BERT["pretrained"], *common])
        return {one["id"]: one["score"] for one in json.loads(done.stdout)["findings"]}

    exact, rounded = scores(), scores("--precision=INT8")
    assert exact != rounded == pytest.approx(exact, abs=0.02) and scores() == exact
    for precision, expected in (("float32", exact), ("int8", rounded)):
        loaded = fedvul.load(STORED / "models/bert-lora", precision=precision, **BERT)
        found = loaded.scan(STORED / "source", threshold=0, lines=0, windows=False).findings
        assert {one.id: one.score for one in found} == expected


@pytest.mark.parametrize("trained_in", ["auto", "bfloat16"])
def test_an_export_scores_in_float32_unless_asked(trained_in, tmp_path):
    card = shutil.copytree(STORED / "models/bert-lora", tmp_path / "model") / "model.json"
    card.write_text(card.read_text().replace('"train.precision": "auto"', f'"train.precision": "{trained_in}"'))
    plain, asked = fedvul.load(card.parent, **BERT), fedvul.load(card.parent, precision="bfloat16", **BERT)
    # The key is all that a GPU would go by.
    assert plain.model_config.train.precision == plain.host.precision == "float32"
    assert asked.host.precision == "bfloat16" and asked.score(CODES).tolist() != plain.score(CODES).tolist()


def test_a_precision_that_cannot_be_had_is_refused():
    with pytest.raises(fedvul.InputError, match="Did you mean 'int8'"):
        fedvul.scan_tree(STORED / "source", model=STORED / "models/ngram", precision="int4")
    with pytest.raises(fedvul.InputError, match="int8 is for a transformer"):
        fedvul.scan_tree(STORED / "source", model=STORED / "models/ngram", precision="int8")
    with pytest.raises(fedvul.InputError, match="scores in float32"):
        fedvul.evaluate(fedvul.load(STORED / "models/ngram"), STORED / "functions.jsonl", precision="int8")
