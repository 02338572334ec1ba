import numpy as np
import pytest
import torch

import fedvul
from fedvul.analysis.languages.c.lexer import token_texts
from fedvul.config.loading import load_config
from fedvul.models.light.portable.offset import CountAndRuns, kind_of
from fedvul.scan.detector import Detector
from tests.docs.pages import ROOT
from tests.models.training import MIXED_LENGTHS, randomize

CODE = "int f(size_t n) { memcpy(p->to, L\"a\", n + 1, 7, 0x7, 'c', MAX_N); }"


def built(classes=("safe", "vulnerable"), **options):
    values = {"model.type": "offset"} | {f"offset.{key}": value for key, value in options.items()}
    return Detector(load_config(values), classes, torch.device("cpu"))


def ids(text, kinds=3):
    return CountAndRuns(2, kinds, 18).encode([text])[0].sequences[0].tolist()


def test_only_the_languages_own_words_are_kept():
    assert " ".join(map(kind_of, token_texts(CODE))) == (
        "int name ( size_t name ) { memcpy ( name -> name , string , name + 1 , number , hexadecimal , character , "
        "macro ) ; }"
    )
    assert ids(CODE) == ids(CODE.replace("p->to", "p /* c */ ->\nto"))
    assert len(set(ids("a[i] = b")[1:]) & set(ids("c[j] = d")[1:])) == 3 + 1 + 4  # tokens, a pair, and runs of kinds
    assert len(ids("a[i] = b", kinds=0)) == 1 + 6 + 5


def test_exported_models_keep_their_ids():
    assert ids("i = 0;") == [4, 44031, 44892, 71078, 86359, 99777, 129806, 134862, 148877, 196558]


def test_an_untrained_model_is_length_alone():
    assert built().logits(["f(x);" * count for count in (6, 60, 600)])[:, 1] == pytest.approx(
        [-1.1513, 0, 1.1513], abs=1e-4
    )


def test_logits_add_the_weights_to_the_offset_whatever_the_batch():
    randomize(detector := built(("safe", "CWE-1", "CWE-2"), slope=2))
    weight, bias = (detector.host.own[name].detach().numpy() for name in ("weight", "bias"))
    texts = [*MIXED_LENGTHS, "", "x++; x++; x++;"]
    for text, logits in zip(texts, detector.logits(texts), strict=True):
        own, offset = ids(text)[1:], 2 * np.log(max(1, len(token_texts(text))) / 300)
        assert logits == pytest.approx([0, *(weight[own].sum(0) / len(own) ** 0.5 + bias + offset)], abs=1e-4)


def test_the_recipe_learns_what_length_does_not_say(tmp_path):
    """In this synthetic table, an index marks a flaw and a field does not, at every length."""
    rng, rows = np.random.default_rng(0), ["code,label,pair,project"]
    for number in range(240):
        head = f"int f{number}() {{ {'g(); ' * rng.integers(1, 40)}"
        rows += [
            f"{head} v{number}[i] = n; }},1,{number},p{number % 4}",
            f"{head} if (i) v{number}[i] = n; }},0,{number},p{number % 4}",
        ]
        rows += [f"{head} v{number}.i = n; }},0,,p{number % 4}"]
    (data := tmp_path / "fixes.csv").write_text("\n".join(rows))
    keys = {"data.root": data, "data.test_projects": ["p0"], "data.splitter": "project", "federate.total_round_num": 30}
    quiet = {"outdir": tmp_path / "run", "verbose": False, "report.html": False, "federate.process_num": 1}
    assert fedvul.run(ROOT / "configs/cve_cpu.yaml", keys | quiet).test["matched_auc"] > 0.95
