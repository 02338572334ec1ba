import pytest

import fedvul
from fedvul.results.report import write_report
from tests.conftest import SMALL_RUN
from tests.results.report.reading import Page, copy_of, edit_json, sound_page


@pytest.fixture
def run(demo, tmp_path):
    return copy_of(demo / "federated", tmp_path / "run")


def keep_only(folder, *names):
    for path in folder.iterdir():
        if path.is_file() and path.name not in names:
            path.unlink()


def test_a_killed_run_says_what_is_there(run):
    keep_only(run, "config.yaml", "metrics.jsonl")
    lines = (run / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    (run / "metrics.jsonl").write_bytes(lines[0] + lines[1] + lines[2][:40])
    page = sound_page(run)
    assert page.verdict == "This run has not finished: 2 of 4 rounds are done."
    assert page.row("summary.json")["State"] == "not written" and f"fedvul resume {run}" in page.text
    assert "learning" in page.figures and "Scores" not in page.headings


def test_a_run_that_never_began_says_so(run):
    keep_only(run, "config.yaml")
    page = sound_page(run)
    assert page.verdict == "This run has not finished: none of 4 rounds are done." and not page.figures


def test_a_summary_from_before_an_extension_is_marked(run):
    edit_json(run / "summary.json", lambda summary: summary.update(rounds=2))
    assert "went on after its test figures were taken" in sound_page(run).text


def test_a_demo_that_was_killed_in_its_second_run_shows_the_first(demo, tmp_path):
    copy_of(demo / "alone", tmp_path / "alone")
    keep_only(copy_of(demo / "federated", tmp_path / "federated"), "config.yaml", "metrics.jsonl")
    page = sound_page(tmp_path)
    assert "own model" in page.verdict and "The federated run has no result" in page.text


def test_damaged_files_are_named(run, caplog):
    names = ("summary.json", "metrics.jsonl", "config.yaml")
    for name in names:
        (run / name).write_bytes(b"\xff{[\n\n")
    page = Page(run)
    assert all(f"run/{name} is damaged" in page.text and name in caplog.text for name in names)
    assert "Left out:" not in page.text and "cannot be read" in page.verdict


def test_one_odd_entry_costs_only_its_section(run, caplog):
    edit_json(run / "summary.json", lambda summary: summary.update(per_cwe={"CWE-1": 3}))
    (run / "predictions.parquet").write_bytes(b"PAR1")
    page = Page(run)
    assert page.text.count("Left out:") == 1 and "weaknesses" in caplog.text
    assert "predictions.parquet is damaged" in page.text and "learning" in page.figures


def test_files_that_an_editor_saved_read_as_before(run):
    keep_only(run, "config.yaml", "metrics.jsonl", "summary.json")
    before = write_report(run).read_bytes()
    for name in ("config.yaml", "metrics.jsonl", "summary.json"):
        (run / name).write_text((run / name).read_text(), "utf-8-sig", newline="\r\n")
    assert write_report(run).read_bytes() == before


def test_a_later_format_is_refused(run):
    edit_json(run / "summary.json", lambda summary: summary.update(format_version=99))
    with pytest.raises(fedvul.InputError, match="format version 99"):
        write_report(run)
    assert not (run / "report.html").exists()


def test_what_is_no_run_is_refused_and_left_alone(run, tmp_path):
    (tmp_path / "empty").mkdir()
    causes = {"absent": "does not exist", "run/config.yaml": "is a file", "empty": "it is empty"}
    causes |= {"run/model": "weights.safetensors", ".": f"Name one, as {run}"}
    for name, cause in causes.items():
        with pytest.raises(fedvul.InputError, match=cause):
            write_report(tmp_path / name)
    assert not list(tmp_path.rglob("report.html"))


def test_a_page_that_cannot_be_written_does_not_fail_its_run(tmp_path, caplog):
    (tmp_path / "figures").touch()
    result = fedvul.run(SMALL_RUN | {"outdir": tmp_path, "report.html": True, "ngram.bits": 8})
    assert result.report is None and result.test and "No report was written" in caplog.text
