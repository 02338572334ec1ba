"""The commands in deploy/ run as plain processes on loopback, with their paths moved into a temporary folder."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from configparser import ConfigParser
from pathlib import Path

import pytest
import yaml

from fedvul.results.run_folder import RunFolder
from fedvul.results.status.reading import read_status
from tests.runtime.parties import Party, wait_until
from tests.runtime.test_against_length import mined, write

DEPLOY = Path(__file__).parents[3] / "deploy"
UNITS = {"server": "fedvul-server.service", "acme": "fedvul-site@.service", "brix": "fedvul-site@.service"}
UNITS |= {"metrics": "fedvul-metrics.service", "timer": "fedvul-metrics.timer"}
STORED = Path(__file__).parents[2] / "formats" / "status-v1"

pytestmark = pytest.mark.integration


@pytest.fixture
def folder(deployment):
    """Holds the files that the comments in deploy/ ask for."""
    folder = deployment.folder / "etc" / "fedvul"
    deployment.provision(folder / "kits", hosts=["127.0.0.1"], port=deployment.port, sites=["acme", "brix"])
    config = {"federate": {"total_round_num": 3}, "ngram": {"bits": 10}, "report": {"html": False}}
    (folder / "federation.yaml").write_text(yaml.safe_dump(config | {"distribute": {"compare": False}}))
    for site in ("acme", "brix"):
        write(folder / f"{site}.jsonl", mined(telling=True))
    return folder


def start(deployment, working_folder, name, words):
    assert words[0] == "fedvul"
    deployment.parties.append(party := Party(working_folder, name, words[1:]))
    party.outdir = working_folder / words[words.index("outdir") + 1]
    return party


def service(name, root):
    places = {"%E": root / "etc", "%S": root / "state", "%C": root / "cache", "%i": name}
    unit = ConfigParser(interpolation=None)
    unit.read_string(re.sub("%[ESCi]", lambda found: str(places[found[0]]), (DEPLOY / UNITS[name]).read_text()))
    return unit["Service"]


def test_the_units_train_a_model_and_restart_after_a_kill_but_not_after_a_refusal(deployment, folder, monkeypatch):
    def run(name):
        unit = service(name, deployment.folder)
        monkeypatch.setenv(*unit["Environment"].split("="))
        party = start(deployment, Path(unit["WorkingDirectory"]), name, shlex.split(unit["ExecStart"]))
        assert party.outdir == deployment.folder / "state" / unit["StateDirectory"]  # Little else is writable.
        party.outdir.mkdir(parents=True, exist_ok=True)
        assert unit["Restart"] == "on-failure"
        return party, int(unit["RestartPreventExitStatus"])

    (server, _), (acme, _) = run("server"), run("acme")
    wait_until(lambda: "acme has joined" in server.log)
    agreed = (folder / "federation.yaml").read_text()
    (folder / "federation.yaml").write_text(agreed.replace("bits: 10", "bits: 11"))
    brix, final = run("brix")
    assert brix.status() == final and "refused this site" in brix.log
    (folder / "federation.yaml").write_text(agreed)
    server.kill()
    assert server.status() == -signal.SIGKILL
    server.start()
    brix.start()
    assert server.weights == acme.weights == brix.weights


def shell(script, folder):
    """Runs a script of a unit or a compose file, in both of which $$ stands for $."""
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    return subprocess.run(["sh", "-c", script.replace("$$", "$")], cwd=folder, env=os.environ | path).returncode


def test_the_figures_of_private_folders_reach_one_that_anyone_can_read(tmp_path):
    unit, state = service("metrics", tmp_path), tmp_path / "state"
    shutil.copytree(STORED / "south", state / "fedvul" / "sites" / "south")
    (public := state / unit["StateDirectory"]).mkdir()
    assert shell(shlex.split(unit["ExecStart"])[2], unit["WorkingDirectory"]) == 0
    (file,) = public.iterdir()
    assert file.suffix == ".prom" and 'fedvul_exit_status{role="site",party="south"} 3.0' in file.read_text()
    assert int(unit["StateDirectoryMode"], 8) & ~int(unit["UMask"], 8) & 0o005 == 0o005


def test_a_party_with_a_warning_is_healthy_and_one_that_is_down_is_not(tmp_path):
    _, script = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["x-party"]["healthcheck"]["test"]
    run = RunFolder(shutil.copytree(STORED / "server", tmp_path / "run"))
    assert shell(script, tmp_path) == 1
    run.status.write_text(json.dumps(json.loads(run.status.read_text()) | {"updated": time.time()}))
    with run.locked():
        assert read_status(run.path).exit_status == 1 and shell(script, tmp_path) == 0


def test_the_compose_files_commands_train_a_model_that_its_health_check_finds(deployment, folder):
    image = dict(
        line.split(" ", 1) for line in (DEPLOY / "Containerfile").read_text().splitlines() if line[:1].isupper()
    )
    shutil.copytree(folder / "kits", folder / "mounted")
    assert int(image["USER"].partition(":")[0]) > 0
    services, parties = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"], []
    for name, own in services.items():
        (folder / name).mkdir()  # its volume
        mounts = {target: folder / source for source, target, *_ in (one.split(":") for one in own["volumes"])}
        words = [str(mounts[word]) if word.startswith("/") else word for word in shlex.split(own["command"])]
        parties.append(start(deployment, mounts[image["WORKDIR"]], name, [*json.loads(image["ENTRYPOINT"]), *words]))
    assert len({party.weights for party in parties}) == 1 and len(parties) == 3
    assert shell(services["acme"]["healthcheck"]["test"][1], folder / "acme") == 0


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_units(tmp_path):
    """It looks for the command among the system's own folders, so it is given the full path."""
    for name in set(UNITS.values()):
        text = (DEPLOY / name).read_text().replace("ExecStart=fedvul", f"ExecStart={sys.executable} -m fedvul")
        (tmp_path / name).write_text(text)
    units = [tmp_path / "fedvul-server.service", tmp_path / "fedvul-site@acme.service", tmp_path / UNITS["timer"]]
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert done.returncode == 0 and "fedvul" not in done.stdout + done.stderr, done.stderr


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_compose_accepts_its_file():
    command = ["docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json"]
    for own in json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["services"].values():
        assert Path(own["build"]["context"], own["build"]["dockerfile"]).is_file()
