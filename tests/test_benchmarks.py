"""The program of `make gpu` runs on the CPU at toy sizes, so that it still works when a GPU is at hand."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.random_models import SHAPES, reference_lengths

ROOT = Path(__file__).parents[1]


@pytest.mark.integration
def test_make_gpu_compares_every_model_and_installs_nothing():
    command = ["make", "--no-print-directory", "gpu", "GPU_FLAGS=--toy", "GPU_TESTS=chacha20s", "MAKE=false"]
    done = subprocess.run([*command, f"PYTHON={sys.executable}", "BIN=none"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines() if line[:2] == "| "]
    for name in SHAPES:
        own = [row for row in rows if row[0] == name]
        assert [float(row[5]) > 0 for row in own] == [True] * 5
        assert [float(cell) < 1e-4 for row in own for cell in row[-2:] if cell] == [True] * 6


@pytest.mark.integration
def test_the_gpu_benchmark_stops_when_its_time_is_up(monkeypatch, capsys):
    from benchmarks import gpu

    monkeypatch.setattr(gpu.os, "environ", dict(gpu.os.environ))
    assert not gpu.main(0, is_toy=True)
    assert capsys.readouterr().err.count("did not finish within the 0 seconds") == len(SHAPES)


def test_synthetic_lengths_are_like_the_reference_workloads():
    lengths = reference_lengths(256)
    assert lengths.mean() == pytest.approx(315, abs=5) and lengths.max() == 512
