import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from fedvul import InputError
from fedvul.cli.app import app
from tests.docs.pages import blocks
from tests.scan.sources import commit, function, git

PROJECT = Path(__file__).parents[2]


@pytest.fixture
def scan(model, write):
    write({"a.c": function("f")})
    return lambda *words: CliRunner().invoke(
        app, ["scan", "--model", str(model), *map(str, words)], catch_exceptions=False
    )


def test_fail_on(scan):
    probability = json.loads(scan(".", "--threshold=0", "--format=json").stdout)["findings"][0]["probability"]
    levels = ("never", "any", probability, probability + 1e-6)
    assert [scan(".", "--threshold=0", "--fail-on", level).exit_code for level in levels] == [0, 1, 1, 0]
    assert scan(".", "--threshold=1", "--fail-on=any").exit_code == scan(".", "--threshold=0").exit_code == 0


def test_the_format_follows_the_output_file_unless_it_is_given(scan):
    for words in ("--output=out.sarif", "--output=out.JSON", "--output=out.log", "--output=s.json --format=sarif"):
        scan(".", *words.split())
    assert all("runs" in json.loads(Path(name).read_text()) for name in ("out.sarif", "s.json"))
    assert "findings" in json.loads(Path("out.JSON").read_text()) and " among " in Path("out.log").read_text()


def test_a_model_of_the_first_format_scans(scan):
    shown = scan(".", "--threshold=0", "--model", PROJECT / "tests" / "formats" / "run-v1").stdout
    assert "  f, lines 1-6  score 0." in shown


def test_a_second_scan_gives_the_same_output_without_torch(scan, model):
    words = [".", "--threshold=0", "--format=sarif"]
    first = scan(*words)
    command = [sys.executable, "-X", "importtime", "-m", "fedvul", "scan", "--model", model, *words]
    second = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(PROJECT)})
    assert (second.returncode, second.stdout) == (0, first.stdout)
    imported = set(re.findall(r"\| +(\w+)$", second.stderr, re.M))
    assert "sqlite3" in imported and not {"torch", "pyarrow", "joblib"} & imported


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("absent.c", "no file or folder 'absent.c'"),
        (". --format=sraif", "Did you mean 'sarif'"),
        (". --fail-on=80", "--fail-on takes"),
        (". --max-fpr=5", "fraction from 0 to 1"),
        (". --max-fpr=nan", "fraction from 0 to 1"),
        (". --max-fpr=0.1 --threshold=0.5", "Give one of them"),
        (". --top=-1", "cannot be negative"),
        (". --diff=", "--diff is empty"),
        (". --output=.", "not a regular file"),
        (". --output=a.c/out.json", "not a writable folder"),
        (". --model=.", "not an exported model"),
    ],
)
def test_bad_options_are_named(scan, words, message):
    with pytest.raises(InputError, match=message):
        scan(*words.split())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "Upgrade fedvul"),
        ({"weights_sha256": "0"}, "missing or damaged"),
        ({"threshold": "high"}, "damaged"),
        ({"classes": []}, "damaged"),
        ({"classes": [1, None]}, "damaged"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(scan, model, change, message):
    card = shutil.copytree(model / "model", Path("copy")) / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))
    with pytest.raises(InputError, match=message):
        scan(".", "--model=copy")


def test_damaged_weights_are_refused_though_the_cache_has_every_answer(scan, model):
    shutil.copytree(model / "model", "copy")
    scan(".", "--model=copy")
    Path("copy/weights.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="missing or damaged"):
        scan(".", "--model=copy")


def test_a_model_folder_cannot_name_code_to_run(scan, model, write):
    card = json.loads((shutil.copytree(model / "model", Path("copy")) / "model.json").read_text())
    card["config"]["plugins"] = ["copy/extra.py"]
    write({"copy/model.json": json.dumps(card | {"test": None}), "copy/extra.py": "open('ran', 'w')"})
    assert "were not measured" in scan(".", "--model=copy").stdout and not Path("ran").exists()


def test_the_documented_recipes_gate_a_change(write):
    github, gitlab, config = map(yaml.safe_load, blocks("docs/scanning.md", "yaml")[-3:])
    (hook,) = yaml.safe_load((PROJECT / ".pre-commit-hooks.yaml").read_text())
    (used,) = config["repos"][0]["hooks"]
    steps = github["jobs"]["scan"]["steps"]
    lines = [*(step.get("run", "") for step in steps), *gitlab["fedvul"]["script"]]
    commands = [line for line in lines if line.startswith("fedvul scan")]
    commands.append(f"{hook['entry']} {shlex.join(hook['args'])} a.c README.md")
    commands.append(f"{used['entry']} a.c README.md")
    installs = [*used["additional_dependencies"], *(line for line in lines if line.startswith("pip install"))]
    assert len(installs) == 3 and all("#subdirectory=scanner" in line for line in installs)
    write({"a.c": function("f"), "README.md": ""})
    git("init")
    commit()
    git("update-ref", "refs/remotes/origin/main", "HEAD")
    variables = {"GITHUB_BASE_REF": "main", "CI_MERGE_REQUEST_DIFF_BASE_SHA": git("rev-parse", "HEAD").strip()}

    def statuses():
        expanded = [re.sub(r"\$\{.*:-\$(\w+)\}|\$(\w+)", lambda m: variables[m[m.lastindex]], one) for one in commands]
        return [CliRunner().invoke(app, shlex.split(one)[1:], catch_exceptions=False).exit_code for one in expanded]

    write({"a.c": function("f", "strcpy(b, s); puts(b);")})
    assert statuses() == [0] * 6
    write({"a.c": function("f", "strcpy(b, s); system(s);")})
    assert statuses() == [int("--diff" in command) for command in commands] == [0, 1, 0, 1, 1, 1]
    (uploaded,) = (step["with"]["sarif_file"] for step in steps if "upload-sarif" in step.get("uses", ""))
    assert uploaded == gitlab["fedvul"]["artifacts"]["reports"]["sarif"]
    assert len(json.loads(Path(uploaded).read_text())["runs"][0]["results"]) == 2
