import difflib
import random
import shutil
import subprocess

import pytest

from fedvul.data.mining.diffs import parse_patch
from fedvul.data.mining.hunks import Misfit, apply_hunks


def edited(rng, lines, edits):
    lines = list(lines)
    for _ in range(edits):
        start = rng.randrange(len(lines) + 1)
        lines[start : start + rng.randrange(3)] = rng.choices("abcdefgh", k=rng.randrange(3))
    return lines


@pytest.mark.skipif(not shutil.which("patch"), reason="It needs GNU patch.")
@pytest.mark.parametrize("cases", [150, pytest.param(5000, marks=pytest.mark.slow)])
def test_hunks_land_where_gnu_patch_puts_them(tmp_path, cases):
    outcomes = set()
    for seed in range(cases):
        rng = random.Random(seed)
        old = rng.choices("abcdefgh"[: rng.choice([3, 8])], k=rng.randrange(12, 50))
        patch = list(difflib.unified_diff(old, edited(rng, old, 3), "f", "f", n=rng.choice([1, 2, 3, 3]), lineterm=""))
        if not patch:
            continue
        drifted = edited(rng, old, rng.randrange(5))
        (tmp_path / "f").write_text("".join(f"{line}\n" for line in drifted))
        command = ["patch", "--force", "--silent", "--reject-file=-", "--no-backup-if-mismatch", "f"]
        done = subprocess.run(command, input="\n".join(patch) + "\n", cwd=tmp_path, text=True, capture_output=True)
        try:
            patched = apply_hunks(drifted, parse_patch(patch)[1][0].hunks)
        except Misfit:
            assert done.returncode, seed
            outcomes.add("misfit")
        else:
            assert (done.returncode, patched.lines) == (0, (tmp_path / "f").read_text().splitlines()), seed
            outcomes.add("fuzz" if patched.fuzz else "offset" if patched.moved else "exact")
    assert outcomes == {"exact", "offset", "fuzz", "misfit"}
