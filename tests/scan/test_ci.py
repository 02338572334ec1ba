import json
import os
from pathlib import Path

import numpy as np
import pytest

import fedvul
from fedvul import InputError
from fedvul.results.metrics.calibration import Calibration
from fedvul.results.metrics.curves import histogram
from fedvul.scan.definitions import definitions
from tests.scan.sources import commit, function, git, names

F, G, H = function("f"), function("g"), function("h")


def test_diff_scans_the_functions_whose_tokens_changed(everything, write):
    write({"a.c": F + G, "same.c": function("same"), "old name.c": H + function("i") + function("j")})
    git("init")
    assert len(everything(diff="HEAD").findings) == 6
    commit()
    assert names(everything(diff="HEAD")) == []
    git("mv", "old name.c", "new näme.c")
    write({"a.c": "/* moved */\n" + G.replace("    ", "\t") + function("f", "free(s);"), "new.c": function("new")})
    write({"new näme.c": H + function("i") + function("j", "")})
    report = everything(diff="HEAD")
    assert names(report) == ["f", "j", "new"]
    assert (report.summary.unchanged_files, report.summary.unchanged_functions) == (1, 3)
    commit()
    assert names(everything(diff="HEAD~1")) == ["f", "j", "new"]


def test_diff_leaves_out_what_only_the_other_branch_changed(everything, write, monkeypatch):
    write({"src/a.c": F + G})
    git("init", "-b", "main")
    commit()
    git("branch", "work")
    write({"src/a.c": function("f", "") + G})
    commit()
    git("checkout", "work")
    write({"src/a.c": F + function("g", "")})
    monkeypatch.chdir("src")
    assert names(everything(diff="main")) == ["g"]


def test_diff_says_when_a_shallow_clone_hides_where_the_branch_began(everything, write, monkeypatch, caplog):
    write({"a.c": F + G})
    git("init", "-b", "main")
    commit()
    git("branch", "work")
    for branch, content in (("main", function("f", "") + G), ("work", F + function("g", ""))):
        git("checkout", branch)
        write({"a.c": content})
        commit()
    git("clone", "--depth=1", "--no-single-branch", Path.cwd().as_uri(), "shallow")
    monkeypatch.chdir("shallow")
    assert names(everything(diff="origin/main")) == ["f", "g"] and "shares no commit with origin/main" in caplog.text
    caplog.clear()
    git("fetch", "--unshallow")
    assert names(everything(diff="origin/main")) == ["g"] and "shares no commit" not in caplog.text


def test_diff_looks_into_submodules(everything, write, monkeypatch):
    write({"lib/a.c": F + G, "lib/same.c": H, "top/main.c": function("main"), os.fsdecode(b"top/caf\xe9.c"): H})
    for folder in ("lib", "../top"):
        monkeypatch.chdir(folder)
        git("init")
        commit()
    git("-c", "protocol.file.allow=always", "submodule", "add", "../lib", "deps/lib")
    assert names(everything(diff="HEAD")) == ["f", "g", "h"]
    commit()
    write({"deps/lib/new.c": function("new")})
    assert names(everything(diff="HEAD")) == ["new"]
    write({"deps/lib/a.c": F + function("g", "")})
    assert names(everything(diff="HEAD")) == ["g", "new"]
    git("-C", "deps/lib", "commit", "-am", "Change")
    commit()
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")  # as in a hook
    assert names(everything(diff="HEAD~1")) == ["g", "new"]


def test_diff_needs_a_repository_and_a_revision(everything, write):
    write({"a.c": F})
    with pytest.raises(InputError, match="needs a git repository"):
        everything(diff="HEAD")
    git("init")
    commit()
    for revision in ("origin/main", "--all"):
        with pytest.raises(InputError, match=f"no revision '{revision}'"):
            everything(diff=revision)
    write({"a.c": G})
    commit()
    for revisions in ("HEAD~1..HEAD", "HEAD~1...HEAD"):
        with pytest.raises(InputError, match="not the range"):
            everything(diff=revisions)


@pytest.mark.parametrize(("form", "encoding"), [("json", "utf-8"), ("sarif", "utf-8"), ("json", "utf-16")])
def test_a_baseline_survives_moved_lines_and_retraining(everything, trained, write, form, encoding):
    write({"a.cpp": F + G})
    write({"baseline": getattr(everything(), form)().encode(encoding)})
    overload = F.replace("char *s", "wchar_t *s")
    write({"a.cpp": "\n\n" + overload + G.replace("    ", "\n\t") + function("f", "n++; strcpy(b, s);")})
    report = fedvul.load(trained()).scan(".", threshold=0, baseline="baseline")
    assert [item.head.text for item in report.findings] == ["int f(wchar_t *s)"] and report.summary.in_baseline == 2
    write({"baseline": getattr(report, form)()})
    assert everything(baseline="baseline").summary.in_baseline == 3


def test_twins_have_their_own_ids(everything, write):
    write({"a.c": f"#ifdef A\n{F}#else\n{F}#endif\n", "b.c": F})
    assert len({item.id for item in everything().findings}) == 3


@pytest.mark.parametrize(
    "content", ["", "[]", "3", '{"runs": []}', '{"runs": [{"results": []}]}', '{"format_version": 1, "findings": [1]}']
)
def test_what_is_no_baseline_is_refused(everything, write, content):
    write({"baseline": content})
    with pytest.raises(InputError, match="is not a scan's JSON or SARIF"):
        everything(baseline="baseline")


@pytest.mark.parametrize("form", ["json", "sarif"])
def test_a_baseline_that_omits_findings_is_warned_of(everything, write, caplog, form):
    write({"a.c": F + G + H})
    write({"whole": getattr(everything(), form)(), "part": getattr(everything(top=1), form)()})
    assert not everything(baseline="whole").findings and "cannot hold" not in caplog.text
    assert len(everything(baseline="part").findings) == 2 and "omits 2 of its findings" in caplog.text


def test_a_baseline_that_is_absent_or_newer_is_refused(everything, write):
    with pytest.raises(InputError, match="cannot read"):
        everything(baseline="baseline")
    write({"baseline": '{"format_version": 2}'})
    with pytest.raises(InputError, match="Upgrade fedvul"):
        everything(baseline="baseline")


@pytest.mark.parametrize(
    ("text", "suppressed"),
    [
        (f"// fedvul: ignore\n{F}{G}", "f"),
        (f"{F}/* fedvul:ignore, since the\n * caller checks */\n{G}{H}", "g"),
        (F + function("g", "gets(b); // fedvul: ignore") + H, "g"),
        (f"{F.rstrip()} // fedvul: ignore\n{G}", "f"),
        (f"{F}{G.rstrip()} // fedvul: ignore", "g"),
        (f"{F.rstrip()} // fedvul: ignore\n// fedvul: ignore\n{G}{H}", "fg"),
        (f"{F.rstrip()} /* fedvul: ignore */ {G}", "f"),
        (f"{F}/* fedvul: ignore\n\n   The caller checks. */\n{G}", "g"),
        (f"/* fedvul: ignore */\n\n/* Copies. */\n{F}", ""),
        (f"// fedvul: ignore\n\n{F}", ""),
        (f"int x; // fedvul: ignore\n{F}", ""),
        (function("f", 'puts("// fedvul: ignore");'), ""),
    ],
)
def test_a_comment_suppresses_its_own_function(text, suppressed):
    assert "".join(item.name for item in definitions(text) if item.suppressed) == suppressed


def test_suppressed_findings_are_counted_and_in_no_output(everything, write):
    write({"a.c": f"// fedvul: ignore\n{F}{G}"})
    report = everything()
    assert names(report) == ["g"] and report.summary.suppressed == 1
    assert len(json.loads(report.sarif())["runs"][0]["results"]) == 1


def test_the_cache_follows_the_code_and_the_model(everything, loaded, trained, write, monkeypatch, tmp_path):
    monkeypatch.setenv("FEDVUL_CACHE", str(tmp_path / "cache"))
    write({"a.c": F + G})
    first, meter = everything(), loaded.host.meter.cell
    before = meter.value
    assert everything().findings == first.findings and meter.value == before
    write({"a.c": H + F + G})
    assert names(everything(lines=0)) == ["f", "g", "h"] and meter.value == before + 1
    other = fedvul.load(trained())
    assert other.scan(".", threshold=0).findings[0].score == pytest.approx(other.score([F, G, H]).max())
    assert not any(b"strcpy" in path.read_bytes() for path in Path("cache/scan").iterdir())


def test_the_cache_of_a_model_that_is_long_out_of_use_is_deleted(everything, trained, write, monkeypatch, tmp_path):
    monkeypatch.setenv("FEDVUL_CACHE", str(tmp_path / "cache"))
    write({"a.c": F})
    fedvul.load(trained()).scan(".")
    for path in (old := set(Path("cache/scan").iterdir())):
        os.utime(path, (0, 0))
    everything()
    assert len(old - set(Path("cache/scan").iterdir())) == 1


def test_a_model_that_is_no_better_than_chance_says_so(model, loaded, write):
    write({"a.c": F})
    backward = fedvul.load(model)
    backward.calibration = Calibration.fit(histogram(np.array([0.2, 0.4, 0.6, 0.8]), np.array([1, 0, 1, 0])))
    assert "no better than chance" in backward.scan(".").json()
    assert "no better than chance" not in loaded.scan(".").json()


def test_the_cache_follows_a_detector_that_changed_after_loading(trained, write):
    write({"a.c": F})
    detector = fedvul.load(trained("model.type=bilstm", "model.max_length=8", "bilstm.hidden=8"))
    seen = set()
    for changed in (detector.in_windows(), detector, detector):
        (finding,) = changed.scan(".", threshold=0, lines=0).findings
        assert finding.score == pytest.approx(changed.score(F)[0])
        seen.add(finding.score)
        if changed is detector:
            detector.host.load({name: 2 * tensor for name, tensor in detector.host.trainable.items()})
    assert len(seen) > 1


def test_a_cache_that_is_damaged_or_cannot_be_written_stops_nothing(everything, write, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("FEDVUL_CACHE", str(tmp_path / "cache"))
    write({"a.c": F})
    expected = everything(cache=False).findings
    assert not Path("cache").exists()
    everything()
    write(dict.fromkeys(Path("cache/scan").iterdir(), "rubbish" * 99))
    assert everything().findings == expected and "starts afresh" in caplog.text
    monkeypatch.setenv("FEDVUL_CACHE", str(tmp_path / "a.c"))
    assert everything().findings == expected and "without the cache" in caplog.text
