import zlib

import numpy as np
import pytest
import torch
from scipy.special import softmax

import fedvul
from fedvul.config.loading import load_config
from fedvul.models.light.portable.names import HashedNames
from fedvul.scan.detector import Detector
from tests.models.training import MIXED_LENGTHS, logits_and_gradients, randomize

CODE = """static int copy_name(char *dst, const char *src)
{
    if (src) {
        strcpy(dst, src);
    }
    log_copy("done", 2);
    return 0;
}
"""


def built(classes=("safe", "vulnerable"), **options):
    values = {"model.type": "names"} | {f"names.{key}": value for key, value in options.items()}
    detector = Detector(load_config(values), classes, torch.device("cpu"))
    randomize(detector)
    return detector


def ids(text, bits=18):
    return HashedNames(bits).encode([text])[0].sequences[0]


@pytest.mark.parametrize(
    ("text", "features"),
    [
        ("getURL_len", ["=getURL_len", "get", "url", "len", "get url", "url len"]),
        ("AVFrame h264", ["=AVFrame", "av", "frame", "av frame", "=h264", "h", "264", "h 264"]),
        ("größe_Maß", ["=größe_Maß", "größe", "maß", "größe maß"]),
        ('if (n > 8) return n + L"a b" + 0x1f; // c', ["=n", "n"]),
    ],
)
def test_features_are_names_words_and_pairs(text, features):
    """Exported models depend on these ids."""
    assert ids(text) == sorted(zlib.crc32(feature.encode()) >> 14 for feature in features)


def test_a_text_without_names_still_has_a_feature():
    assert ids("") == ids("{ return 0; }") == [0]


@pytest.mark.parametrize(
    "damaged",
    [CODE.replace("\n", "\n\n \n"), CODE.replace("}", ""), CODE[: CODE.index("    return")], CODE.replace("(", "((")],
    ids=["white space", "unbalanced braces", "a cut-off end", "no parse"],
)
def test_the_known_shortcuts_leave_the_score_alone(damaged):
    detector = built()
    assert detector.score(damaged) == detector.score(CODE) != detector.score(CODE.replace("strcpy", "strlcpy"))


@pytest.mark.parametrize("gain", [0, 3])
def test_logits_are_a_gated_mean_whatever_the_batch(gain):
    detector = built(("safe", "CWE-1", "CWE-2"), gate_gain=gain)
    weight, gate, bias = (detector.host.own[name].detach().numpy() for name in ("weight", "gate", "bias"))
    for text, logits in zip(MIXED_LENGTHS, detector.logits(MIXED_LENGTHS), strict=True):
        own = ids(text)
        mean = softmax(gain * gate[own, 0]) @ weight[own]
        assert logits == pytest.approx([0, *(10 * len(own) / (len(own) + 8) * mean + bias)], abs=1e-5)


def test_huge_gates_give_finite_scores_and_gradients():
    logits, gradients = logits_and_gradients(built(gate_gain=1e4), MIXED_LENGTHS)
    assert all(tensor.isfinite().all() for tensor in (logits, *gradients.values()))


def test_a_length_limit_is_refused(small_run):
    with pytest.raises(fedvul.InputError, match="names reads whole functions"):
        small_run({"model.type": "names", "model.max_length": 64})


def test_it_learns_a_name_and_a_scan_points_at_its_line(small_run, tmp_path):
    rng, data = np.random.default_rng(0), tmp_path / "data.csv"
    rows = (f"int f{n}() {{ {('fgets', 'gets')[n % 2]}(b); g{rng.integers(9)}(); }},{n % 2}\n" for n in range(200))
    data.write_text("code,label\n" + "".join(rows))
    result = small_run({"model.type": "names", "names.bits": 12, "data.type": "table", "data.root": data})
    assert result.test["roc_auc"] > 0.99

    (tmp_path / "a.c").write_text("int one() {\n  g1();\n  gets(b);\n}\nint two() {\n  g1();\n  fgets(b);\n}\n")
    (finding,) = fedvul.load(result.outdir).scan(tmp_path / "a.c", lines=1).findings
    assert (finding.start_line, [line.line for line in finding.lines]) == (1, [3])
