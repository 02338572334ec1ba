"""`fedvul status` on stored folders, of this release and of the last."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from fedvul.cli.app import app
from fedvul.core.errors import InputError
from fedvul.results.attendance import Attendance
from fedvul.results.report import write_report
from fedvul.results.run_folder import RunFolder
from fedvul.results.status.prometheus import as_prometheus
from fedvul.results.status.reading import read_status
from fedvul.results.status.stored import Status
from fedvul.runtime.deployment.contributions import joined_in
from fedvul.runtime.deployment.site_state import site_facts

FORMATS = Path(__file__).parents[1] / "formats"


def command(*words):
    result = CliRunner().invoke(app, ["status", *map(str, words)], catch_exceptions=False)
    return result.exit_code, result.stdout


@pytest.fixture
def server(tmp_path):
    return RunFolder(shutil.copytree(FORMATS / "status-v1" / "server", tmp_path / "server"))


def rewrite(folder, **changes):
    folder.status.write_text(json.dumps(json.loads(folder.status.read_text()) | changes))


def test_the_stored_files_open_whole():
    for kind, name in (
        (Status, "server/status.json"),
        (Status, "south/status.json"),
        (Attendance, "server/attendance.json"),
    ):
        stored = json.loads((path := FORMATS / "status-v1" / name).read_text())
        assert {key: kind.read(path).as_json()[key] for key in stored} == stored


def test_the_stored_mark_of_a_site_is_what_its_server_knows():
    known = Attendance.read(FORMATS / "status-v1" / "server" / "attendance.json").states["south"]
    assert site_facts(RunFolder(FORMATS / "status-v1" / "south"), rejoins=False).state == known != ""


def test_the_exit_status_tells_well_from_warned_and_down(server):
    assert command(server.path)[0] == 3 and read_status(server.path).state == "stopped"
    with server.locked():
        rewrite(server, updated=time.time() - 100)
        assert command(server.path)[0] == 3 and read_status(server.path).state == "unresponsive"
        rewrite(server, updated=time.time())
        status, printed = command(server.path)
        assert status == 1 and "Warning: south has made no progress" in printed and "round 2 of 3" in printed
        rewrite(server, warnings=[])
        assert command(server.path)[0] == 0 == json.loads(command(server.path, "--json")[1])["exit_status"]
    rewrite(server, state="finished")
    status, printed = command(server.path, "--watch", "--json")
    assert status == 0 and [json.loads(line)["state"] for line in printed.splitlines()] == ["finished"]


def test_prometheus_reads_the_same_figures(server):
    status = Status.read(server.status)
    status.sites[0].name = name = 'a "site"\\\n'
    families = text_string_to_metric_families(as_prometheus(status))
    samples = {(one.name, *sorted(one.labels.values())): one.value for family in families for one in family.samples}
    assert samples["fedvul_round", "server", "server"] == 2
    assert samples["fedvul_quality", "server", "server", "val_roc_auc"] == status.quality["val_roc_auc"]
    assert samples["fedvul_site_state", "server", "server", "south", "stalled"] == 1
    assert samples["fedvul_site_contact_timestamp_seconds", name, "server", "server"] == status.sites[0].last_contact


@pytest.mark.parametrize(
    ("folder", "state", "round", "trained"),
    [
        ("killed/server", "stopped", 2, [2, 2]),
        ("killed/north", "stopped", 3, [3]),
        ("ending/south", "stopped", 2, [2]),
        ("finished/server", "finished", 4, [4, 4]),
        ("finished/north", "finished", 4, [4]),
    ],
)
def test_a_folder_of_the_last_release_has_a_status(folder, state, round, trained):
    status = read_status(FORMATS / "v1" / "deployment" / folder)
    assert (status.state, status.round, [site.rounds_trained for site in status.sites]) == (state, round, trained)


def test_half_a_line_anywhere_in_a_sites_log_is_passed_over(tmp_path):
    folder = RunFolder(shutil.copytree(FORMATS / "v1" / "deployment" / "killed" / "north", tmp_path / "north"))
    whole = read_status(folder.path)
    folder.sent.write_bytes(b"".join(line[:40] + b"\n" + line for line in folder.sent.read_bytes().splitlines(True)))
    assert read_status(folder.path) == whole and whole.round == 3 and joined_in(folder) == 0


def test_a_status_that_an_earlier_release_has_left_behind_is_passed_over(server):
    os.utime(server.status, (0, 0))
    assert "no status file" in read_status(server.path).notes[0]


@pytest.mark.parametrize(
    "content", ["", "[]", '{"format_version": 2}', '{"format_version": 1, "role": "server", "updated": 1e99}']
)
def test_a_damaged_or_later_file_is_named(server, content):
    server.status.write_text(content)
    with pytest.raises(InputError, match=r"status\.json"):
        read_status(server.path)


@pytest.mark.integration
def test_a_peers_text_stays_text(server):
    rewrite(server, warnings=["\x1b[2J<script>"])
    assert "\\x1b[2J<script>" in command(server.path)[1]
    page = write_report(server.path).read_text()
    assert "[2J&lt;script&gt;" in page and "Who took part" in page and "south joined before the first round" in page


def test_it_starts_without_torch_or_grpc(server):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fedvul", "status", server.path], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 3 and "typer" in imported and not imported & {"torch", "grpc", "numpy"}
