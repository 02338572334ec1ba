import json
import subprocess
import sys

from tests.scan.known.fixes import FLAWED, fix, table

PROGRAM = """
import atexit, json, sys
from fedvul.cli import main
atexit.register(lambda: print(json.dumps(list(sys.modules)), file=sys.stderr))
main()
"""


def imported(*words):
    done = subprocess.run([sys.executable, "-c", PROGRAM, *map(str, words)], capture_output=True, text=True, check=True)
    return set(json.loads(done.stderr.splitlines()[-1]))


def test_a_scan_for_known_fixes_needs_no_torch(tmp_path):
    (source := tmp_path / "a.c").write_text(FLAWED)
    assert "torch" not in imported("scan", source, "--fixes", table(tmp_path / "fixes.jsonl", fix()))


def test_a_scan_imports_nothing_of_training_and_torch_only_to_score(model, tmp_path, monkeypatch):
    monkeypatch.setenv("FEDVUL_CACHE", str(tmp_path / "cache"))
    (source := tmp_path / "a.c").write_text("int f(char *s) { return puts(s); }\n")
    first, again = (imported("scan", source, "--model", model) for _ in range(2))
    training = {f"fedvul.{name}" for name in ("config", "handlers", "runtime", "study", "trainer", "workers")}
    assert "torch" in first and not first & training
    assert not again & {"torch", "numpy", "fedvul.models"}
