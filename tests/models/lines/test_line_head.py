import json

import numpy as np
import pytest
import torch

import fedvul
from fedvul.data.lines import Listing
from fedvul.data.samples import Samples
from fedvul.data.synthetic.corpus import generate
from fedvul.models.lines.features import line_features
from fedvul.models.lines.head import Flaws, LineHead
from fedvul.models.lines.locator import PortableHead
from fedvul.models.lines.ranking import rank_lines
from tests.conftest import SMALL_RUN

HEAD = {"lines.head": True, "lines.bits": 14}
UNSEEN = Samples.of(generate(12, 7))
CODE = "int f(char *s)\n{\n  char b[8];\n  strcpy(b, s);\n  return b[0];\n}"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return fedvul.run(SMALL_RUN | HEAD | {"outdir": tmp_path_factory.mktemp("head") / "run"})


def lead_in_top_1(model_dir):
    found = rank_lines(UNSEEN, fedvul.load(model_dir).locator, ["head"]).means()
    return found["head"]["top_1"] - max(found["longest_line"]["top_1"], found["random"]["top_1"])


def test_the_exported_head_finds_flaw_lines_in_unseen_functions(trained):
    assert fedvul.load(trained.model_dir).line_method == "head"
    assert lead_in_top_1(trained.model_dir) > 0.25


def test_the_function_model_is_the_same_with_a_head_and_without(trained, plain_run):
    plain, with_head = (fedvul.load(run.model_dir) for run in (plain_run, trained))
    assert torch.equal(plain.host.own["weight"], with_head.host.own["weight"])
    assert plain.line_method == "attribution" and not any(key.startswith("lines.") for key in plain.card["config"])
    with pytest.raises(fedvul.InputError, match="no trained line head"):
        plain.line_scores(CODE, "head")
    with pytest.raises(fedvul.InputError, match="attribution"):
        plain.line_scores(CODE, "atribution")


@pytest.mark.parametrize(
    "keys",
    [
        {"model.type": "transformer", "peft.method": "lora", "model.max_length": 32, "train.optimizer.lr": 3e-5},
        {"model.type": "reveal", "data.representation": "cpg", "federate.total_round_num": 4},
        {"federate.method": "global", "data.task": "cwe", "cwe.min_count": 1},
    ],
    ids=lambda keys: next(iter(keys.values())),
)
def test_it_learns_beside_any_model_at_any_rate(small_run, checkpoint, keys):
    backbone = {"model.pretrained": checkpoint("bert")} if "peft.method" in keys else {}
    assert lead_in_top_1(small_run(HEAD | keys | backbone).model_dir) > 0.15


def test_a_personal_model_has_it_too(small_run):
    assert lead_in_top_1(small_run(HEAD | {"federate.method": "ditto", "ngram.bits": 12}).model_dir / "client_1") > 0.15


def test_layout_changes_no_score_and_shifts_no_line(trained):
    detector = fedvul.load(trained.model_dir)
    spaced = "/* a\r\n b */\r\n" + CODE.replace("\n", " // c\r\n \r").replace("  ", "\t") + "\n"
    for method in ("head", "attribution"):
        tight, loose = detector.line_scores([CODE, spaced], method)
        assert len(loose) == 14 and loose[2:13:2].tolist() == tight.tolist()
        assert np.isneginf(np.delete(loose, range(2, 13, 2))).all()
        assert [own.tolist() for own in detector.line_scores(["", "// a\n"], method)] == [[-np.inf], [-np.inf] * 2]


def test_the_loss_is_the_cross_entropy_of_each_function_s_own_lines():
    head, listings = LineHead(8, 2.0), [Listing.of(CODE), Listing.of("a;\nb;")]
    torch.nn.init.normal_(head.weight, generator=torch.Generator().manual_seed(0))
    flaws = [
        Flaws(line_features(own, 8), own.among(lines)) for own, lines in zip(listings, [(3, 4), (2,)], strict=True)
    ]
    long, short = (np.log(PortableHead(head.weight.detach().numpy(), 2.0).shares(listing)) for listing in listings)
    assert 2.0 * head.loss(flaws).item() == pytest.approx(-long[2:4].mean() - short[1], rel=1e-4)


def test_stored_heads_keep_their_meaning():
    traits = line_features(Listing.of(CODE), 18)
    assert (traits.of_tokens.sum(), traits.of_lines.sum()) == (19500584, 6451626)


def test_data_without_flaw_lines_is_refused(small_run, tmp_path):
    (tmp_path / "d.json").write_text(json.dumps([{"code": row.code, "label": row.label} for row in generate(10, 0)]))
    with pytest.raises(fedvul.InputError, match="no training function has flaw lines"):
        small_run(HEAD | {"data.type": "auto", "data.root": tmp_path / "d.json"})
