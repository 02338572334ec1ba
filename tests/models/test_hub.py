"""Models from the hub. The hub here is a cache folder with two commits, or a server on loopback that refuses."""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub.constants
import numpy as np
import pytest
import safetensors.torch

import fedvul
from fedvul.models.transformer.checkpoint import local_files
from tests.checkpoints import FUNCTIONS
from tests.conftest import FEW_ROWS

OLD, NEW = "a" * 40, "b" * 40
KEYS = {"model.type": "transformer", "model.pretrained": "acme/small", "peft.method": "lora", **FEW_ROWS}
KEYS |= {"federate.total_round_num": 1, "dataloader.batch_size": 32}


@pytest.fixture
def move_main(checkpoint, tmp_path, monkeypatch):
    """`main` and the tag `v1` start at the old commit. The new one has other weights."""
    repository = tmp_path / "hub" / "models--acme--small"
    for commit in (OLD, NEW):
        shutil.copytree(checkpoint("bert"), repository / "snapshots" / commit)
    weights = safetensors.torch.load((file := repository / "snapshots" / NEW / "model.safetensors").read_bytes())
    safetensors.torch.save_file({name: 2 * one for name, one in weights.items()}, file, {"format": "pt"})
    (repository / "refs").mkdir()
    for name in ("main", "v1"):
        (repository / "refs" / name).write_text(OLD)
    for name, value in {"HF_HUB_CACHE": str(repository.parent), "HF_HUB_OFFLINE": True}.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setenv(name, str(value))
    return (repository / "refs" / "main").write_text


def revision_of(result):
    return json.loads((result.model_dir / "model.json").read_text())["config"]["model.revision"]


def test_a_run_and_its_export_keep_their_commit_when_the_branch_moves(small_run, move_main):
    result = small_run(KEYS)
    scores = fedvul.load(result.model_dir).score(FUNCTIONS[:2])
    move_main(NEW)
    assert revision_of(result) == OLD
    np.testing.assert_array_equal(fedvul.load(result.model_dir).score(FUNCTIONS[:2]), scores)
    assert {path.parent.name for path in local_files("acme/small", OLD)} == {OLD}
    assert revision_of(fedvul.resume(result.outdir, {"federate.total_round_num": 2})) == OLD


@pytest.mark.integration
def test_a_tag_and_a_starting_model_pin_the_commit(small_run, move_main, checkpoint):
    move_main(NEW)
    tagged = small_run(KEYS | {"model.revision": "v1"})
    assert (revision_of(tagged), revision_of(small_run(KEYS))) == (OLD, NEW)
    assert revision_of(small_run(KEYS | {"federate.restore_from": str(tagged.outdir)})) == OLD
    assert fedvul.load(tagged.model_dir, pretrained=checkpoint("bert")).defining_config()["model.revision"] == ""
    with pytest.raises(fedvul.InputError, match="the backbone has changed"):
        fedvul.resume(tagged.outdir, {"model.revision": NEW})
    with pytest.raises(fedvul.InputError, match=r"acme/small at model\.revision v2"):
        small_run(KEYS | {"model.revision": "v2"})


@pytest.mark.integration
def test_an_export_that_records_no_commit_loads_from_the_branch(small_run, move_main):
    file = small_run(KEYS).model_dir / "model.json"
    about = json.loads(file.read_text())
    del about["config"]["model.revision"], about["config"]["model.quantization"]
    file.write_text(json.dumps(about))
    assert fedvul.load(file.parent).defining_config()["model.revision"] == OLD


@pytest.mark.integration
def test_the_hubs_refusals_say_what_to_do(tmp_path):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            code = next(code for code in advice if code in self.path)
            self.send_response(404 if code == "RevisionNotFound" else 401)
            self.send_header("X-Error-Code", code)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    advice = {
        "GatedRepo": "Accept its terms on its page at the hub, and then log in with `hf auth login`",
        "RepoNotFound": "If the model is private, log in",
        "RevisionNotFound": "the hub has no such revision",
    }
    script = f"""
from fedvul.models.transformer.checkpoint import InputError, commit_of
for code in {list(advice)}:
    try:
        commit_of(f"acme/{{code}}", "v1")
    except InputError as error:
        print(error)
"""
    with HTTPServer(("127.0.0.1", 0), Refusing) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "NO_PROXY": "127.0.0.1"}
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | own
        environment["no_proxy"] = own["NO_PROXY"]
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
        hub.shutdown()
    for wanted, message in zip(advice.values(), done.stdout.splitlines(), strict=True):
        assert wanted in message
