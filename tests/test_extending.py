"""Runs the examples of docs/extending.md as they are printed."""

import json
import os
import re
import subprocess
import sys

import pytest

import fedvul
from tests.conftest import SMALL_RUN
from tests.docs.pages import read
from tests.handlers.bowl import federate

PAGE = read("docs/extending.md")
EXAMPLES = {
    name: (code, words.split())
    for code, name, words in re.findall(r"```python\n(# (\w+)\.py: (.*?)\n.*?)```", PAGE, re.S)
}


def exported(result):
    return fedvul.load(result.model_dir, device="cpu")


EFFECTS = {
    "signsgd": lambda run, _: (
        {round(w / 0.05, 3) for w in exported(run).host.own["weight"].unique().tolist()} <= {*range(-3, 4)}
    ),
    "step_size": lambda run, _: all(sorted(line["step_sizes"]) == list("1234") for line in run.history),
    "slope": lambda run, plain: run.model_sha256 == plain.model_sha256 and run.history[0]["slopes"]["4"] > 0,
    "in_turn": lambda run, _: [line["clients"] for line in run.history] == [[1, 2], [3, 4], [1, 2]],
    "warm_up": lambda run, plain: run.history[-1]["train_avg_loss"] > plain.history[-1]["train_avg_loss"],
    "no_numbers": lambda run, _: (
        exported(run).score("f(16);") == exported(run).score("f(1);") != exported(run).score("f(n);")
    ),
    "byte_cnn": lambda run, _: (
        run.summary["trainable_parameters"] == 256 * 16 + 32 * 81 + 66 and exported(run).score("x") > 0
    ),
    "wine": lambda run, _: (run.summary["data"]["test"], run.summary["classes"]) == (18, ["0", "1", "2"]),
    "fpr": lambda run, _: run.summary["baselines"]["always_vulnerable"]["fpr"] == 1 and "val_fpr" in run.history[0],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugins")
    for name, (code, _) in EXAMPLES.items():
        (path / f"{name}.py").write_text(code)
    return path


def test_every_example_is_checked_and_short():
    assert EXAMPLES.keys() == EFFECTS.keys()
    assert PAGE.count("```python") == len(EXAMPLES)
    assert max(len(code.splitlines()) for code, _ in EXAMPLES.values()) < 40


def test_events_and_their_objects_have_what_the_tables_say():
    log = federate([1.0])
    update = log.updates[0][0]
    objects = {"server": log.server, "client": log.make_client(1, None), "task": update.task, "update": update}
    tables = PAGE.partition("### What a handler is given")[2].partition("\n### ")[0]
    rows = re.findall(r"^\| `(\w+)`.*?\|(.*?)\|", tables, re.M)
    assert len(rows) > 10
    for name, has in rows:
        owner = fedvul.TrainContext if name == "ctx" else objects.get(name) or getattr(fedvul.events, name)
        named = re.findall(r"`(\w+)", re.sub(r" \(.*?\)", "", has))
        assert set(named) <= {*dir(owner), *getattr(owner, "__dataclass_fields__", ())}, name


@pytest.mark.parametrize("name", EXAMPLES)
def test_through_the_plugins_key(small_run, folder, name):
    words = EXAMPLES[name][1]
    own = dict(zip(words[::2], words[1::2], strict=True)) | {
        "plugins": folder / f"{name}.py",
        "federate.process_num": 2,
    }
    assert EFFECTS[name](small_run(own), small_run())


def test_through_entry_points(folder, tmp_path):
    metadata = tmp_path / "examples-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: examples\nVersion: 1.0\n")
    group = re.search(r'entry-points\."(.*)"', PAGE)[1]
    (metadata / "entry_points.txt").write_text("\n".join([f"[{group}]", *(f"{name} = {name}" for name in EXAMPLES)]))
    words = [f"{key}={value}" for key, value in SMALL_RUN.items()]
    words += [word for name, (_, own) in EXAMPLES.items() if name != "wine" for word in own]
    words += ["federate.method", "signsgd,step_size,in_turn,warm_up", "outdir", str(tmp_path / "run")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(tmp_path)])}
    done = subprocess.run(
        [sys.executable, "-m", "fedvul", "run", *words], capture_output=True, text=True, env=environment
    )
    assert (done.returncode, done.stderr) == (0, "")
    last = json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[-1])
    assert (last["clients"], sorted(last["step_sizes"])) == ([1, 2], ["1", "2"]) and "val_fpr" in last
