"""Simulated clients share their fixes, and the exported model finds what any of them has fixed."""

import json
import shutil

import pytest
from typer.testing import CliRunner

import fedvul
from fedvul.cli.app import app
from fedvul.data.fixes.signature import signatures_of
from fedvul.data.fixes.signature_set import SignatureSet
from fedvul.handlers.protocol.fixes import SharedFixes
from tests.conftest import SMALL_RUN
from tests.data.fixes.invented import fix, fixed, flawed, pair, write_table, write_tree

A, B, C, MACRO = (f"CVE-2025-{number}" for number in (1001, 1002, 1003, 1004))
LIMIT = "#define LIMIT(size) ((size) + HEADER_BYTES + TRAILER_BYTES {} MOST_BYTES)\n"
REFRESH = {"federate.total_round_num": 0}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """Acme's fixes lie in each split. Brix has a fix of a macro, and one with no advisory."""
    region = {"pair": "m", "project": "brix", "cves": MACRO, "flags": "region", "name": "LIMIT", "split": "train"}
    table = write_table(
        tmp_path_factory.mktemp("data") / "fixes.jsonl",
        fix(
            "a", project="acme", cves=A, cwes="CWE-787", split="train", commit="c0ffee0", path="a.c", time="2025-01-01"
        ),
        fix("b", project="acme", cves=B, split="val", time="2025-03-01"),
        fix("c", project="acme", cves=C, split="test"),
        fix("d", project="brix", split="train", commit="0ddba11"),
        [region | {"code": LIMIT.format(sign), "label": label} for label, sign in enumerate(("<", "<="))],
        projects=("acme", "brix"),
    )
    own = {"data.type": "auto", "data.root": table, "data.splitter": "project", "federate.client_num": 2}
    small = {key: value for key, value in SMALL_RUN.items() if key != "demo.functions"}
    return small | own | {"ngram.bits": 8, "federate.total_round_num": 2}


@pytest.fixture
def run(keys, tmp_path):
    return lambda more, name="run": fedvul.run(keys | {"outdir": tmp_path / name} | more)


@pytest.fixture(scope="module")
def shared(keys, tmp_path_factory):
    return fedvul.run(keys | {"fixes.share": "all", "outdir": tmp_path_factory.mktemp("shared") / "run"})


def content(result):
    return (result.model_dir / "fixes.safetensors").read_bytes()


def ids(result):
    return sorted(" ".join(one.ids) for one in SignatureSet.read(result.model_dir / "fixes.safetensors"))


def output(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def found(tree, model):
    report = json.loads(output("scan", tree, "--model", model, "--format", "json"))
    return sorted((one["file"], *own["cves"]) for one in report["findings"] for own in one["evidence"] if own["fix"])


def test_the_model_alone_finds_each_members_fixes_and_not_the_patched_code(shared, tmp_path):
    files = {name: flawed(name) for name in "abcd"} | {"m": LIMIT.format("<="), "patched": fixed("a") + fixed("d")}
    tree = write_tree(tmp_path / "tree", **files)
    assert found(tree, shared.model_dir) == [("a.c", A), ("b.c", B), ("c.c", C), ("d.c",), ("m.c", MACRO)]
    report = fedvul.load(shared.model_dir).scan(tree)
    assert sum(finding.evidence[0].kind == "known-fix" for finding in report.findings) == 5
    signatures = SignatureSet.read(shared.model_dir / "fixes.safetensors")
    assert {(one.project, one.path, one.commit, one.time) for one in signatures} == {("", "", "", None)}
    assert shared.summary["signatures"] == 5 and ("CWE-787",) in [one.cwes for one in signatures]


def test_sharing_changes_no_weight_and_no_score_though_a_test_row_has_a_signature(shared, run, keys):
    plain = run({})
    assert C in ids(shared) and not (plain.model_dir / "fixes.safetensors").exists()
    assert "fixes" not in (plain.outdir / "config.yaml").read_text().replace(str(keys["data.root"]), "")
    own = {"signatures", "train_samples_per_s"}
    assert {k: v for k, v in shared.summary.items() if k not in own} == {
        k: v for k, v in plain.summary.items() if k not in own
    }
    with_them, without = (output("evaluate", keys["data.root"], "--model", one.model_dir) for one in (shared, plain))
    assert with_them == without


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"fixes.share": "public"}, [A, B, C, MACRO]),
        ({"fixes.withhold": [B.lower(), "0ddba11"]}, [A, C, MACRO]),
        ({"fixes.withhold_from": "2025-02-01"}, [A]),
        ({"client_2.fixes.share": "none"}, [A, B, C]),
        ({"client_1.fixes.share": "none", "client_2.fixes.withhold": MACRO}, [""]),
    ],
)
@pytest.mark.parametrize("rounds", [0, 1])
def test_each_clients_own_keys_decide(run, more, expected, rounds):
    assert ids(run({"fixes.share": "all", "federate.total_round_num": rounds} | more)) == expected


@pytest.mark.parametrize(
    "more",
    [
        REFRESH,
        {"asyn.use": True, "asyn.min_received_num": 1},
        {"federate.sample_client_num": 1, "federate.total_round_num": 1, "data.subsample": 0.3},
        {"data.splitter": "lda", "federate.client_num": 3},
        pytest.param({"federate.process_num": 2}, marks=pytest.mark.integration),
        pytest.param({"federate.mode": "distributed"}, marks=pytest.mark.integration),
        pytest.param({"federate.mode": "distributed", "asyn.use": True}, marks=pytest.mark.integration),
        pytest.param({"federate.mode": "distributed"} | REFRESH, marks=pytest.mark.integration),
    ],
    ids=str,
)
def test_the_union_is_the_same_however_the_run_goes(shared, run, more):
    assert content(run({"fixes.share": "all"} | more)) == content(shared)


@pytest.mark.integration
def test_the_union_outlasts_a_stage_and_is_the_same_on_ray(shared, keys, tmp_path):
    from tests.runtime.test_modes import on_ray

    staged = {key: value for key, value in keys.items() if key != "ngram.bits"} | {"model.type": "reveal"}
    assert content(fedvul.run(staged | {"fixes.share": "all", "outdir": tmp_path / "staged"})) == content(shared)
    on_ray(tmp_path, "two_nodes", [keys | {"fixes.share": "all", "data.root": str(keys["data.root"])}])
    assert [path.read_bytes() for path in tmp_path.rglob("model/fixes.safetensors")] == [content(shared)] * 2


def test_a_resumed_run_has_the_same_union_and_refuses_another(shared, run):
    first = run({"fixes.share": "all", "federate.total_round_num": 1})
    resumed = fedvul.resume(first.outdir, {"federate.total_round_num": 2})
    assert (content(resumed), resumed.model_sha256) == (content(shared), shared.model_sha256)
    with pytest.raises(fedvul.InputError, match=r"fixes\.withhold has changed"):
        fedvul.resume(first.outdir, {"fixes.withhold": A})
    with pytest.raises(fedvul.InputError, match="Give a refresh an outdir of its own"):
        fedvul.resume(first.outdir, REFRESH)


def test_each_personal_model_carries_the_union(shared, run):
    personal = run({"fixes.share": "all", "federate.method": "ditto"})
    assert [path.read_bytes() for path in personal.model_dir.glob("client_*/fixes.safetensors")] == [
        content(shared)
    ] * 2


def test_a_refresh_needs_no_model_and_replaces_a_trained_models_signatures(shared, tmp_path):
    table = tmp_path / "new.jsonl"
    table.write_text(json.dumps({"func_before": flawed("e"), "func_after": fixed("e"), "cve": "CVE-2025-1005"}))
    words = ["fixes.root", table, "fixes.share=public", "federate.total_round_num=0", "outdir", tmp_path / "refresh"]
    assert "United 1 signature" in output("run", *words, "model.type", "codebert")
    tree = write_tree(tmp_path / "tree", a=flawed("a"), e=flawed("e"))
    model = shutil.copytree(shared.model_dir, tmp_path / "model")
    shutil.copy(tmp_path / "refresh/model/fixes.safetensors", model)
    assert found(tree, model) == found(tree, tmp_path / "refresh") == [("e.c", "CVE-2025-1005")]


def test_a_model_whose_members_have_no_fixes_still_scans(small_run, tmp_path, caplog):
    result = small_run({"fixes.share": "all", "federate.total_round_num": 1})
    assert "finds no fix pair" in caplog.text
    assert found(write_tree(tmp_path / "tree", a=flawed("a")), result.model_dir) == []


def test_bigvuls_fixed_text_is_shared_though_training_does_not_read_it(tmp_path):
    rows = ({"func_before": flawed(name), "func_after": fixed(name), "vul": 1} for name in "ab")
    (table := tmp_path / "bigvul.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "2 signatures would leave" in output("fixes", "preview", "data.root", table, "fixes.share", "all")


def test_a_withheld_fix_leaves_no_hash_in_an_earlier_signature_of_its_function():
    first = pair("a", A, time=1.0)
    second = pair("a", B, time=2.0)._replace(flawed=first.fixed, fixed=first.fixed.replace("size >", "size >="))
    assert len(signatures_of([first, second])[0].fixed) == 2
    method = SharedFixes("all", withhold=(B,))
    offer = method.offer([first, second], method.withheld([first, second]))
    assert [one.fixed for one in offer.shared.values()] == [signatures_of([first])[0].fixed]


def test_the_preview_lists_what_a_run_shares(keys, run, tmp_path):
    words = ["fixes", "preview", "data.root", keys["data.root"]]
    assert "No signature would leave" in output(*words)
    printed = output(*words, "fixes.share", "public", "fixes.withhold", B, "--out", tmp_path / "own.safetensors")
    lines = [line.split()[:2] for line in printed.splitlines()[:-2]]
    assert sorted(lines) == [["leaves", A], ["leaves", C], ["leaves", MACRO], ["stays", "-"], ["stays", B]]
    united = run({"fixes.share": "public", "fixes.withhold": B} | REFRESH).model_dir / "fixes.safetensors"
    assert sorted(SignatureSet.read(tmp_path / "own.safetensors")) == sorted(SignatureSet.read(united))


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        (REFRESH, "total_round_num must be at least 1"),
        (REFRESH | {"fixes.share": "all", "federate.method": "local"}, "no baseline"),
        ({"client_1.fixes.share": "all"}, "needs fixes.share for the whole federation"),
        ({"fixes.share": "all", "fixes.withhold": "CVE-2025-9999"}, "no fix here"),
        ({"fixes.share": "all", "fixes.withhold_from": "soon"}, "is a date"),
        ({"fixes.share": "all", "federate.method": "dpsgd"}, "fixes.share needs .* federate.method dpsgd rules out"),
    ],
)
def test_keys_that_cannot_work_are_refused(run, more, complaint):
    with pytest.raises(fedvul.InputError, match=complaint):
        run(more)


@pytest.mark.parametrize("key", ["fixes.withhold", "client_1.fixes.withhold", "fixes.withhold_from"])
@pytest.mark.parametrize("command", ["fixes preview", "run", "client"])
def test_an_embargo_key_is_refused_if_it_is_given_twice(command, key):
    with pytest.raises(fedvul.InputError, match=f"{key} is given twice"):
        output(*command.split(), key, A, f"{key}={B}")


def test_an_override_that_ends_an_embargo_of_the_config_says_so(run, keys, tmp_path, caplog):
    config = keys | REFRESH | {"fixes.share": "public", "fixes.withhold": [A, B], "outdir": tmp_path / "run"}
    assert A in ids(fedvul.run(config, {"fixes.withhold": B})) and f"does not list {A}." in caplog.text


def test_a_refresh_without_signatures_says_why_and_advises_no_copy(keys, tmp_path, caplog):
    words = ["fixes.root", keys["data.root"], "fixes.share=public", "fixes.withhold_from=2000-01-01"]
    printed = output("run", *words, "federate.total_round_num=0", "outdir", tmp_path / "run")
    assert "No site shared" in printed and "cp " not in printed
    assert "no date (3); dated 2000-01-01 or later (2)" in caplog.text


@pytest.mark.parametrize("key", ["data.root", "fixes.root"])
@pytest.mark.parametrize(
    ("names", "more"),
    [
        (("func_before", "func_after", "cve"), []),
        (("func_before", "after", "cve", "label"), []),
        (("x", "z", "why"), ["data.columns", "{code: x, fixed: z, cves: why}"]),
    ],
)
def test_any_table_that_a_scan_takes_can_be_shared(tmp_path, key, names, more):
    (table := tmp_path / "t.jsonl").write_text(
        json.dumps(dict(zip(names, (flawed("a"), fixed("a"), A, 1), strict=False)))
    )
    words = [key, table, "fixes.share=public", *more]
    assert f"leaves  {A}" in output("fixes", "preview", *words)
    refresh = ["federate.total_round_num=0", "federate.client_num=1", "outdir", tmp_path / "run"]
    assert "United 1 signature" in output("run", *words, *refresh)


def test_the_columns_of_the_training_table_do_not_hide_another_tables_fixes(keys):
    words = ["data.root", "other.csv", "data.columns", "{code: body}", "fixes.root", keys["data.root"]]
    assert f"leaves  {A}" in output("fixes", "preview", *words, "fixes.share=public")


def test_the_preview_of_a_simulation_lists_each_client(keys, run, tmp_path):
    own = {"fixes.share": "all", "client_1.fixes.withhold": B, "client_2.fixes.share": "none"}
    words = [f"{key}={value}" for key, value in (keys | own).items()]
    first, second = output("fixes", "preview", *words, "--out", tmp_path / "all.safetensors").split("client_2:")
    assert f"stays   {B}" in first and "No signature would leave" in second
    united = run(own | REFRESH).model_dir / "fixes.safetensors"
    assert sorted(SignatureSet.read(tmp_path / "all.safetensors")) == sorted(SignatureSet.read(united))
