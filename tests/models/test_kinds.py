import numpy as np
import pytest
import torch

import fedvul
from fedvul.analysis.c.lexer import token_texts
from fedvul.config.loading import load_config
from fedvul.models.light.kinds import HashedKinds, kind_of
from fedvul.scan.detector import Detector
from tests.docs.pages import ROOT
from tests.models.training import MIXED_LENGTHS, randomize

CODE = "int f(size_t n) { memcpy(p->to, L\"a\", n + 1, 7, 0x7, 'c', MAX_N); }"


def built(classes=("safe", "vulnerable"), **options):
    values = {"model.type": "kinds"} | {f"kinds.{key}": value for key, value in options.items()}
    return Detector(load_config(values), classes, torch.device("cpu"))


def ids(text):
    return HashedKinds(3, 16).encode([text])[0].sequences[0].tolist()


def test_only_the_languages_own_words_are_kept():
    assert " ".join(map(kind_of, token_texts(CODE))) == (
        "int name ( size_t name ) { memcpy ( name -> name , string , name + 1 , number , hexadecimal , character , "
        "macro ) ; }"
    )
    assert ids(CODE) == ids(CODE.replace("p->to", "q /* c */ ->\ndest")) != ids(CODE.replace("+ 1", "- 1"))


def test_exported_models_keep_their_ids():
    assert ids("a[i] = 0;") == [1128, 6784, 10143, 24465, 40965]


@pytest.mark.parametrize("slope", [0, 0.5])
def test_an_untrained_model_is_length_alone(slope):
    texts = ["f(x);" * count for count in (1, 60, 600)]
    assert built(length_slope=slope).logits(texts)[:, 1] == pytest.approx(
        slope * np.log(np.array([6, 301, 3001]) / 300), abs=1e-6
    )


def test_logits_add_a_mean_over_distinct_runs_whatever_the_batch():
    randomize(detector := built(("safe", "CWE-1", "CWE-2"), length_slope=0))
    weight, bias = (detector.host.own[name].detach().numpy() for name in ("weight", "bias"))
    texts = [*MIXED_LENGTHS, "", "a b c", "a b c d", "x++; x++; x++;"]
    for text, logits in zip(texts, detector.logits(texts), strict=True):
        own = list(set(ids(text)))
        assert logits == pytest.approx([0, *(10 * weight[own].sum(0) / (len(own) + 5) + bias)], abs=1e-5)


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
    keys = {"data.root": data, "data.test_projects": ["p0"], "data.splitter": "project", "federate.total_round_num": 15}
    quiet = {"outdir": tmp_path / "run", "verbose": False, "report.html": False, "federate.process_num": 1}
    assert fedvul.run(ROOT / "configs/cve_cpu.yaml", keys | quiet).test["matched_auc"] > 0.95
