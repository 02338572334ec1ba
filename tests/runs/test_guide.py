"""Runs the commands of docs/deployment.md as they are printed, with loopback for the server's address."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from fedvul.data.synthetic.corpus import generate
from tests.runs.parties import free_port

PAGE = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text().partition("\n## Running it")[0]


def test_three_companies_get_from_nothing_to_a_model(tmp_path):
    samples = list(generate(60, 0))
    for company, project in zip(("acme", "brix", "corv"), dict.fromkeys(s.project for s in samples), strict=False):
        rows = (json.dumps({"code": s.code, "label": s.label}) + "\n" for s in samples if s.project == project)
        (tmp_path / f"{company}.jsonl").write_text("".join(rows))
    (tmp_path / "federation.yaml").write_text(re.search(r"```yaml\n(.*?)```", PAGE, re.S)[1])
    script, port = ["set -e"], str(free_port())
    for block in re.findall(r"```sh\n(.*?)```", PAGE, re.S):
        block = block.replace("fl.example.org", "localhost").replace("192.0.2.10", "127.0.0.1").replace("50051", port)
        for line in block.splitlines():
            command = line.partition("#")[0].strip()
            if re.match("fedvul (server|client)", command):
                script.append(f'{command} & parties="$parties $!"')
            elif not command.startswith("pip "):
                script += ["for party in $parties; do wait $party; done; parties=", command]
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shell = subprocess.Popen(
        ["sh", "-c", "\n".join(script)], cwd=tmp_path, env=os.environ | path, text=True, start_new_session=True,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )  # fmt: skip
    try:
        output = shell.communicate(timeout=300)[0]
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0, output
    models = [path.read_bytes() for path in tmp_path.glob("runs/*/model/weights.safetensors")]
    assert len(models) == 4 and len(set(models)) == 1
    assert not (tmp_path / "kits/sites/corv/key.pem").exists()
    assert "2 brix (revoked)" in output
