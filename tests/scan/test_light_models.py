"""A scan scores light models in NumPy. The torch networks, and the scores that the release stored, are the truth."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import fedvul
from fedvul.config.loading import load_config
from fedvul.data.readers import READERS, holds_slices
from fedvul.data.representations import REPRESENTATIONS, Raw
from fedvul.data.synthetic.corpus import generate
from fedvul.models.base import MODELS
from fedvul.models.host import snapshot
from fedvul.models.light.portable.network import PORTABLE
from fedvul.models.settings import ModelSettings
from fedvul.results.model_folder import ModelDescription, ModelFolder
from fedvul.scan.detector import Detector
from fedvul.scan.light_detector import LightDetector

STORED = Path(__file__).parents[1] / "formats"
CODES = [sample.code for sample in generate(2, 0)] + ["", "{", "int f(char *s) { gets(s); }"]
CASES = {
    "ngram": {"ngram.order": 3, "lines.head": True, "lines.gain": 0.5, "lines.bits": 10},
    "names": {"names.gate_gain": 40},
    "offset": {"offset.slope": 0.7},
    "flow_weights": {},
    "bilstm": {"bilstm.hidden": 5, "bilstm.width": 7, "model.max_length": 40, "model.long_functions": "head_tail"},
    "ngram of slices": {"data.representation": "sevc", "sevc.max_slices": 2},
    "names as a mixture": {"model.model_num_per_trainer": 3},
}


def both_forms(case, classes):
    """A torch detector with random weights, and the light one that reads its export."""
    config = load_config({"model.type": case.split()[0]} | CASES[case])
    network, generator = Detector(config, classes, torch.device("cpu")), torch.Generator().manual_seed(0)
    tensors = {name: torch.randn(tensor.shape, generator=generator) / 2 for name, tensor in network.host.own.items()}
    network.host.load(tensors | ({"shares": torch.tensor([0.7, 0.3, 0.0])} if "shares" in tensors else {}))
    about = ModelDescription(
        config=json.loads(json.dumps(network.defining_config())), classes=list(classes), threshold=0.5,
        fingerprints=network.fingerprints(), weights_sha256="", stage=0,
    )  # fmt: skip
    return network, LightDetector(Path("model"), about, safetensors.torch.save(snapshot(network.host.own)))


def test_leaving_out_hashes_ranks_lines_as_leaving_out_text_does():
    network, light = both_forms("offset", ("safe", "CWE-1", "CWE-2"))
    long = "void f(int *a) {\n" + "".join(f"if (a[{n}]) {{ /* (\n */ g(\n'}}', {n}); }}\n" for n in range(30)) + "}"
    codes = [*CODES, long, "x;", "int f() {\n#error don't\nx;\n#error won't\n}", 'int f() {\nx = "open\ny;\nz;\n}']
    for found, expected in zip(light.line_scores(codes), network.line_scores(codes), strict=True):
        assert found == pytest.approx(expected, abs=5e-5)


@pytest.mark.parametrize("case", CASES)
def test_numpy_gives_the_logits_of_the_network(case):
    network, light = both_forms(case, ("safe", "CWE-1", "CWE-2")[: 2 if case == "flow_weights" else 3])
    for expected, found in ((network, light), (network.in_windows(), light.in_windows())):
        (logits, cut), (own_logits, own_cut) = expected.logits_and_cut(CODES), found.logits_and_cut(CODES)
        assert logits.std(0).max() > 0.01 and own_logits == pytest.approx(logits, abs=2e-5)
        assert own_cut.tolist() == cut.tolist()
    assert light.line_method == network.line_method == ("head" if case == "ngram" else "attribution")
    for method in ("auto", "attribution"):
        assert light.line_scores(CODES[0], method)[0] == pytest.approx(
            network.line_scores(CODES[0], method)[0], abs=5e-5
        )
    assert light.logits([]).shape == (0, len(light.classes))


def test_every_light_model_has_a_portable_form():
    assert set(PORTABLE) == {name for name, kind in MODELS.entries().items() if ".models.light." in kind.__module__}


def test_the_formats_of_slices_are_known_without_their_readers(monkeypatch):
    readers = READERS.entries()
    monkeypatch.setattr(READERS, "_entries", {})
    assert {name: holds_slices(name) for name in readers if ".readers." in readers[name].__module__} == {
        name: kind.sliced for name, kind in readers.items() if ".readers." in kind.__module__
    }


@pytest.mark.parametrize(
    "name", ["ngram", "ngram-sevc", "names", "bilstm", "cwe", "line-head", "mixture/client_1", "personal/client_1"]
)
def test_a_released_model_finds_in_numpy_what_it_finds_in_torch(name):
    model, source = STORED / "v1/models" / name, STORED / "v1/source"
    light, network = fedvul.scan_tree(source, model=model, threshold=0), fedvul.load(model).scan(source, threshold=0)
    assert light.model == network.model and len(light.findings) > 1
    for own, expected in zip(light.findings, network.findings, strict=True):
        assert (own.id, own.lines, own.cwe) == (expected.id, expected.lines, expected.cwe)
        assert (own.score, own.window_score) == pytest.approx((expected.score, expected.window_score), abs=1e-6)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ngram.later": 1}, "'ngram.later', which is unknown"),
        ({"ngram.order": 3}, "tokenizer of ngram is not the one"),
        ({"ngram.bits": "many"}, "ngram.bits must be a whole number"),
        ({"model.model_num_per_trainer": 2}, "do not fit"),
        ({"lines.head": True}, "do not fit"),
        ({"data.representation": "later"}, "no representation 'later'"),
    ],
)
def test_an_export_that_would_score_wrongly_is_refused(keys, message, tmp_path):
    folder = ModelFolder(shutil.copytree(STORED / "v1/models/ngram", tmp_path / "model"))
    about = folder.description()
    about.config |= keys
    about.write(folder.path / "model.json")
    with pytest.raises(fedvul.InputError, match=message):
        fedvul.scan_tree(STORED / "v1/source", model=folder.path)


def test_a_plug_ins_representation_gets_the_section_that_it_asks_for(tmp_path, monkeypatch):
    monkeypatch.setattr(REPRESENTATIONS, "_entries", dict(REPRESENTATIONS.entries()))

    @fedvul.register_representation("first_tokens")
    @dataclass
    class FirstTokens(Raw):
        model: ModelSettings = fedvul.section("model")

        def render(self, code):
            return " ".join(super().render(code).split()[: self.model.max_windows])

    folder = ModelFolder(shutil.copytree(STORED / "v1/models/ngram", tmp_path / "model"))
    about, source = folder.description(), STORED / "v1/source"
    about.config["data.representation"] = "first_tokens"
    about.write(folder.path / "model.json")
    found = fedvul.scan_tree(source, model=folder.path, threshold=0, lines=0).findings
    assert found and found == fedvul.load(folder.path).scan(source, threshold=0, lines=0).findings


def test_more_sequences_than_one_step_keep_their_order():
    network, light = both_forms("bilstm", ("safe", "vulnerable"))
    codes = ["x++; " * length + f"f{at}();" for at, length in enumerate(np.random.default_rng(0).integers(0, 9, 100))]
    windows = [code * 9 for code in codes]
    assert light.in_windows().logits(windows) == pytest.approx(network.in_windows().logits(windows), abs=2e-5)
