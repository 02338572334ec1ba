import numpy as np
import pytest
import torch

from fedvul.config.loading import load_config
from fedvul.data.lines import Listing
from fedvul.models.lines.attribution import MOST_VARIANTS, occlusion
from fedvul.scan.detector import Detector

CODE = """int f(char *s, int n)
{
    char b[8]; /* too small,
    unless(n) */ n++;

    if (n > 8) {
        strcpy(b, s);
    }
    return b[0];
}"""


def untrained(model, representation, classes=("safe", "vulnerable")):
    return Detector(
        load_config({"model.type": model, "data.representation": representation}), classes, torch.device("cpu")
    )


def log_odds(detector, text):
    score = detector.score(text)[0]
    return np.log(score / (1 - score))


@pytest.mark.parametrize("representation", ["raw", "renamed", "verbatim", "gadget", "sevc"])
def test_the_line_that_an_ngram_model_reacts_to_comes_first(representation):
    detector = untrained("ngram", representation)
    detector.host.own["weight"].data[detector.encoder.encode(["strcpy"])[0].sequences[0]] = 5
    (scores,) = detector.line_scores(CODE)
    assert scores.argmax() == 6 and np.isneginf(scores[4]) and len(scores) == 10


@pytest.mark.parametrize("representation", ["raw", "renamed"])
@pytest.mark.parametrize("code", [CODE, "a ' b;\n'\nb(a);", "x"], ids=["function", "stray quotes", "word"])
def test_the_lines_share_out_the_evidence_for_the_likeliest_class(representation, code):
    detector = untrained("ngram", representation, ("safe", "CWE-1", "CWE-2"))
    weight = detector.host.own["weight"].data.uniform_(generator=torch.Generator().manual_seed(0))
    weight[:, 0] -= 1
    (scores,) = detector.line_scores(code)
    assert scores[np.isfinite(scores)].sum() == pytest.approx(detector.logits(code)[0, 2], rel=1e-5)


@pytest.mark.parametrize("model", ["bert", "bilstm", "gcn"])
def test_a_line_scores_what_the_function_loses_without_it(detector, model):
    built = untrained("gcn", "cpg") if model == "gcn" else detector(model, overrides={"model.max_length": 64})
    (scores,) = built.line_scores(CODE)
    for line, (text, rest) in {3: ("char b[8];", ""), 4: ("n++;", ""), 6: ("if (n > 8) {", "{"), 8: ("}", "}")}.items():
        fall = log_odds(built, CODE) - log_odds(built, CODE.replace(text, rest))
        assert scores[line - 1] == pytest.approx(fall, abs=2e-5)
    assert np.ptp(scores[np.isfinite(scores)]) > 0


@pytest.mark.parametrize(("lines", "within"), [(48, 1), (49, 1), (700, 1), (1300, 1), (20_000, 400)])
def test_a_long_function_is_searched_with_few_variants(lines, within):
    seen = []

    def margins(texts):
        seen.extend(map(len, texts))
        return np.array([3.0 * ("gets" in text) for text in texts])

    flaw = 2 * lines // 3
    scores = occlusion(Listing.of("i++;\n" * flaw + "gets();\n" + "i++;\n" * (lines - flaw - 1)), margins)
    assert scores.argmax() == flaw and (scores > 0).sum() <= within
    assert len(seen) <= 1 + (MOST_VARIANTS if lines < 20_000 else MOST_VARIANTS // 4)
