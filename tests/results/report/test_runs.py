import json
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import confusion_matrix

from fedvul.results.report import write_report
from tests.results.report.reading import ODD_NAMES, copy_of, edit_json, sound_page


def summary_of(folder):
    return json.loads((folder / "summary.json").read_text())


def texts_in(svg):
    return [element.text for element in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")]


@pytest.fixture(scope="module")
def page(demo):
    return sound_page(demo)


def test_a_demo_gets_every_section_and_figure(page):
    assert page.headings[1:] == [
        *("Learning curves", "Each client", "Scores", "Each CWE", "Mistakes", "Who holds which data", "Audit"),
        *("Cost", "Config"),
    ]
    assert page.figures == {
        *("learning", "learning-val-loss", "learning-train-loss", "clients-common", "clients-own", "cwe", "cwe-gain"),
        *("precision-recall", "confusion", "holdings-classes", "holdings-cwes"),
        *("cost-traffic", "cost-time", "cost-arithmetic"),
    }
    assert page.tags.count("svg") == len(page.figures) and "synthetic" in page.text


def test_the_page_has_the_figures_of_the_runs(demo, page):
    alone, federated = (summary_of(demo / arm) for arm in ("alone", "federated"))
    assert f"{federated['test']['roc_auc']:.3f}, against {alone['test']['roc_auc']:.3f} alone" in page.verdict
    assert page.row("federated (fedavgm)")["F1"] == f"{federated['test']['f1']:.3f}"
    own = alone["clients"][3]
    assert page.row(own["name"])["alone, all data"] == f"{own['test']['roc_auc']:.3f}"
    assert page.row(own["name"])["alone, own data"] == f"{own['own_test']['roc_auc']:.3f}"
    # Four rounds of ten clients, each of which gets and sends 2 ** 12 + 1 floats.
    assert page.row("federated")["traffic"] == "1.31 MB" and page.row("pooled")["traffic"] == "n/a"
    assert (demo / "federated" / "config.yaml").read_text() in page.text


def test_the_confusion_matrix_is_scikit_learns(demo, page):
    scored = pq.read_table(demo / "federated" / "predictions.parquet")
    cells = confusion_matrix(scored["label"].to_numpy(), scored["prediction"].to_numpy()).ravel()
    assert [text for text in texts_in(demo / "figures" / "confusion.svg") if text.isdigit()] == list(map(str, cells))


@pytest.mark.parametrize(
    ("federated", "words"), [(0.9, "Federating paid"), (0.65, "no clear difference"), (0.3, "Federating did not pay")]
)
def test_the_verdict_claims_only_what_the_test_split_can_carry(demo, tmp_path, federated, words):
    for arm, value in (("alone", 0.6), ("federated", federated)):
        (tmp_path / arm).mkdir()
        kept = {key: summary_of(demo / arm)[key] for key in ("format_version", "method", "data", "baselines")}
        (tmp_path / arm / "summary.json").write_text(json.dumps(kept | {"test": {"roc_auc": value}}))
    assert words in sound_page(tmp_path).verdict


def test_runs_on_different_data_are_not_compared(demo, tmp_path):
    folder = copy_of(demo, tmp_path / "demo")
    edit_json(folder / "alone" / "summary.json", lambda summary: summary.update(data_sha256="other"))
    page = sound_page(folder)
    assert "alone" not in page.verdict and "Not compared" in page.text and "clients-common" not in page.figures


def test_personalised_models_are_compared_on_each_clients_own_data(demo, tmp_path):
    folder = copy_of(demo, tmp_path / "demo")
    edit_json(folder / "federated" / "summary.json", lambda summary: summary.update(own_models="pooled", val=None))
    alone, federated = (
        sum(client[key]["roc_auc"] for client in summary_of(folder / arm)["clients"]) / 10
        for arm, key in (("alone", "own_test"), ("federated", "test"))
    )
    assert f"{federated:.3f}, against {alone:.3f} alone" in sound_page(folder).verdict


def test_users_text_stays_text(odd_run):
    assert odd_run.report == odd_run.outdir / "report.html" and odd_run.report.exists()
    page = sound_page(odd_run.outdir)
    assert not {"script", "img", "u", "marquee"} & set(page.tags)
    assert "\x1b" not in page.text and "\u202e" not in page.text
    shown = [*ODD_NAMES[:3], r"\x1b[31m安全\u202e"]
    assert all(page.row(name) for name in shown) and "<u>data.jsonl" in page.text
    assert set(shown) <= set(texts_in(odd_run.outdir / "figures" / "holdings-classes.svg"))
    assert f"clients have no vulnerable training row: {ODD_NAMES[0]}" in page.text


def test_the_same_folder_gives_the_same_bytes_whatever_matplotlib_was_told(odd_run):
    before = odd_run.report.read_bytes()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert write_report(odd_run.outdir).read_bytes() == before
        assert matplotlib.rcParams["font.size"] == 30


def test_runs_of_an_earlier_release_have_a_report_too(demo, tmp_path):
    def as_it_was(summary):
        del summary["warnings"], summary["flops_per_sample"]
        for client in summary["clients"]:
            for key in ("train_classes", "train_cwes", "own_test"):
                client.pop(key, None)

    for path in copy_of(demo, tmp_path / "old").glob("*/summary.json"):
        edit_json(path, as_it_was)
    page = sound_page(tmp_path / "old")
    assert "Audit" not in page.headings and not {"holdings-classes", "cost-arithmetic"} & page.figures
    assert {"learning", "clients-common", "precision-recall"} <= page.figures


OTHER_RUNS = {
    "cwe": ({"data.task": "cwe", "cwe.min_count": 1, "ngram.bits": 8}, "macro F1", "holdings-classes"),
    "alone, validated once": ({"federate.method": "local", "eval.freq": 0}, "own model", "clients-common"),
    "personal": ({"federate.method": "ditto", "federate.unseen_clients_rate": 0.3}, "personalised", "clients-own"),
    "on a clock": ({"asyn.use": True, "ngram.bits": 8}, "ROC-AUC", "cost-simulated-time"),
    "images": ({"data.type": "digits"}, "accuracy", "confusion"),
    "regression": ({"data.type": "toy"}, "RMSE", "learning"),
}


@pytest.mark.parametrize(("keys", "words", "figure"), OTHER_RUNS.values(), ids=OTHER_RUNS)
def test_each_kind_of_run_gets_the_sections_that_it_has_data_for(small_run, keys, words, figure):
    result = small_run(keys)
    assert result.report is None and not (result.outdir / "report.html").exists()
    page = sound_page(result.outdir)
    assert words in page.verdict and figure in page.figures
    if "data.type" in keys:
        assert not {"cwe", "precision-recall"} & page.figures and "vulnerable" not in page.verdict
        assert "fedvul demo" not in page.text and "real code" not in page.text


@pytest.mark.integration
def test_the_command_names_the_page_and_imports_no_torch(demo, tmp_path):
    folder = copy_of(demo / "pooled", tmp_path / "run")
    command = [sys.executable, "-X", "importtime", "-m", "fedvul", "report", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"{folder / 'report.html'}\n")
    assert " torch\n" not in done.stderr and " matplotlib\n" in done.stderr
