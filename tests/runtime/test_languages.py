"""Training, scoring and evaluation read each function in its own language."""

import json
import shutil

import numpy as np
import pytest

import fedvul
from fedvul.analysis.code import Code
from fedvul.core.errors import InputError
from fedvul.results.model_folder import ModelFolder
from tests.conftest import SMALL_RUN
from tests.released.command import output
from tests.runtime.test_against_length import write

#: In Python, what gives the label away stands after `//`, where C would see a comment.
TEXTS = {
    "python": "def f{0}(a):\n    b = a + {0}\n    return b // {1}(a)\n",
    "c": "int f{0}(int a) {{\n  int b = a + {0};\n  return b / {1}(a);\n}}",
    "rust": "fn f{0}(a: i32) -> i32 {{ a / {1}(a) }}",
}
FLAWED, SAFE = (TEXTS["python"].format(999, call) for call in ("eval", "abs"))
RECIPE = {key: value for key, value in SMALL_RUN.items() if not key.startswith(("data", "demo", "ngram"))}
RECIPE |= {"federate.client_num": 0}


def rows_in(*languages):
    return [
        {"code": TEXTS[language].format(number, ("abs", "eval")[number % 2]), "label": number % 2, "language": language}
        for language in languages
        for number in range(60)
    ]


def train(folder, rows, keys=()):
    root = write(folder / "rows.jsonl", rows)
    fedvul.run(RECIPE | {"data.root": root, "data.splitter": "language", "outdir": folder / "run"}, dict(keys))
    return folder / "run"


def summary(run):
    return json.loads((run / "summary.json").read_text())


@pytest.fixture(scope="module")
def python_run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("python"), rows_in("python"))


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return write(tmp_path_factory.mktemp("mixed") / "rows.jsonl", rows_in("c", "python", "rust"))


def test_python_alone_runs_without_a_key_and_the_model_says_so(python_run):
    assert summary(python_run)["test"]["roc_auc"] == 1
    assert ModelFolder.find(python_run).languages == fedvul.load(python_run).languages == ("python",)
    assert "- Languages: `python`." in (python_run / "model" / "README.md").read_text()


def test_text_is_in_the_models_only_language_unless_it_is_said_to_be_in_another(python_run):
    detector = fedvul.load(python_run)
    flawed, safe = detector.score([FLAWED, SAFE])
    assert flawed > safe and detector.score(FLAWED, language="py") == pytest.approx(flawed)
    assert np.ptp(detector.score([FLAWED, SAFE], language="c")) == 0
    assert np.ptp(detector.score([Code(FLAWED, "c"), Code(SAFE, "c")])) == 0
    assert detector.line_scores(FLAWED)[0].argmax() == 2
    with pytest.raises(InputError, match="cobol"):
        detector.score(FLAWED, language="cobol")


def test_evaluate_leaves_out_and_counts_other_languages_unless_asked(python_run, mixed):
    own = fedvul.evaluate(python_run, mixed)
    assert (own.rows, own.other_languages) == (60, {"c": 60, "rust": 60})
    asked = fedvul.evaluate(python_run, mixed, languages=["c", "python"])
    assert (asked.rows, asked.other_languages) == (120, {"rust": 60})
    assert "60 more in c were left out" in output("evaluate", mixed, "--model", python_run)
    assert "more in python" in output("evaluate", mixed, "--model", python_run, "data.languages", "[c, cpp]")
    with pytest.raises(InputError, match="Every row is in c, and the model was trained on python"):
        fedvul.evaluate(python_run, write(mixed.with_name("c.jsonl"), rows_in("c")))


def test_a_model_that_records_no_language_reads_everything_as_c(python_run, mixed, tmp_path):
    folder = shutil.copytree(python_run / "model", tmp_path / "model")
    card = json.loads((folder / "model.json").read_text())
    del card["trained_on"]["languages"]
    (folder / "model.json").write_text(json.dumps(card))
    detector = fedvul.load(folder)
    assert detector.languages == ("c",)
    assert np.ptp(detector.score([Code(FLAWED, "python"), Code(SAFE, "python")])) == 0
    as_c = fedvul.load(python_run).score([row["code"] for row in rows_in("python")], language="c")
    assert fedvul.evaluate(detector, mixed, languages="python").predictions["score"].to_numpy() == pytest.approx(as_c)


def test_a_site_for_each_language_and_a_lineage_add_their_languages_up(python_run, tmp_path):
    run = train(tmp_path, rows_in("c", "rust"), {"data.languages": [], "federate.restore_from": python_run})
    assert [client["name"] for client in summary(run)["clients"]] == ["c", "rust"]
    assert fedvul.load(run).languages == ("c", "python", "rust")


def test_a_language_that_fedvul_cannot_read_is_refused_where_tokens_are_not_enough(tmp_path):
    with pytest.raises(InputError, match="cannot read rust"):
        train(tmp_path, rows_in("c", "rust"), {"data.languages": [], "data.representation": "neutral"})


@pytest.mark.integration
@pytest.mark.parametrize(
    ("model", "representation"),
    [("offset", "raw"), ("offset", "neutral"), ("names", "verbatim"), ("ngram", "sevc"), ("gcn", "cpg")],
)
def test_every_kind_of_model_sees_past_a_floor_division(tmp_path, model, representation):
    keys = {"model.type": model, "data.representation": representation, "federate.total_round_num": 10}
    detector = fedvul.load(train(tmp_path, rows_in("python"), keys))
    flawed, safe = detector.score([FLAWED, SAFE])
    assert flawed > safe and detector.line_scores(FLAWED)[0].argmax() == 2


@pytest.mark.integration
def test_a_line_head_learns_pythons_lines(tmp_path):
    rows = [row | {"flaw_lines": [2] if row["label"] else []} for row in rows_in("python")]
    detector = fedvul.load(train(tmp_path, rows, {"lines.head": True}))
    assert detector.line_scores("def g(a):\n    # why\n    b = a + 7\n    return b\n", "head")[0].argmax() == 2


@pytest.mark.integration
def test_sites_in_different_languages_federate_and_record_those_that_the_config_lists(deployment):
    deployment.recipe = {key: value for key, value in deployment.recipe.items() if not key.startswith(("data", "demo"))}
    listed = {"data.languages": "[c, cpp, python]"}
    c, python = ({"data.root": write(deployment.folder / f"{one}.jsonl", rows_in(one))} for one in ("c", "python"))
    sites = (
        deployment.site(number, keys | {"distribute.data_idx": -1})
        for number, keys in enumerate((c | listed, python | listed, python), start=1)
    )
    *informed, uninformed = parties = deployment.server(listed), *sites
    assert len({party.weights for party in parties}) == 1
    assert {ModelFolder.find(party.outdir).languages for party in informed} == {("c", "python")}
    assert ModelFolder.find(uninformed.outdir).languages == ("python",)
    assert ["tells nobody" in party.log for party in parties] == [False, False, False, True]
    assert "python" not in (uninformed.outdir / "sent.jsonl").read_text()
