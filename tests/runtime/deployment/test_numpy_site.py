import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from fedvul.contrib.arrays.toy import Toy
from tests.runtime.parties import wait_until

EXAMPLE = Path(__file__).parents[3] / "examples" / "numpy_site.py"
WITHOUT_TORCH = f"""
import runpy, sys
sys.modules.update(torch=None, fedvul=None)
runpy.run_path({str(EXAMPLE)!r}, run_name="__main__")
"""


@pytest.mark.integration
def test_a_numpy_site_federates_with_pytorch_sites(deployment):
    deployment.recipe = {"data.type": "toy", "federate.client_num": 3, "federate.total_round_num": 12}
    deployment.recipe |= {"model.input_shape": 5, "model.out_channels": 1, "report.html": False, "use_gpu": False}
    server, sites = deployment.server(), [deployment.site(number) for number in (1, 2)]
    items = Toy().load(Path(), 0, 3)
    np.savetxt(
        rows := deployment.folder / "rows.csv", np.column_stack([items.inputs, items.labels])[2000:], delimiter=","
    )
    wait_until((terms := server.outdir / "deployment.json").exists)
    command = [sys.executable, "-c", WITHOUT_TORCH, deployment.kits / "sites" / "site-3", terms, rows]
    received = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=120).stdout)
    assert [client["test_samples"] for client in server.summary["clients"]] == [100] * 3
    assert all(line["clients"] == [1, 2, 3] and line["train_steps"] == 1 + 1 + 5 for line in server.history)
    assert server.summary["test"]["avg_loss"] < 0.01
    assert sites[0].weights == server.weights
    assert load_file(server.outdir / "model" / "weights.safetensors")["fc.weight"] == pytest.approx(
        np.array(received["fc.weight"])
    )
