import json
import os
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import pytest

import fedvul
from fedvul.scan.findings import Evidence, Line
from tests.scan.html.inputs import COPY, HOSTILE, PARSE, fix_rows
from tests.scan.sources import function


def scanned(folder, model, sources, rows):
    (table := folder / "fixes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tree := folder / "tree").mkdir()
    with chdir(tree):
        for name, code in sources.items():
            Path(name).write_text(code)
        return model.scan(".", fixes=table, threshold=0)


@pytest.fixture(scope="session")
def mixed(trained, tmp_path_factory):
    """One fix is missing from two functions and another from one. The model flags all five functions."""
    sources = {
        "a9.c": PARSE + function("plain"),
        "a10.c": "\n\n" + COPY.replace("copy_name", "copy_title"),
        "z.c": COPY + function("safe", "b[0] = 0;"),
        "blob.c": "\0\0\1" * 99,
    }
    rows = [
        *fix_rows(COPY, cves=["CVE-2020-10000"], cwes=["CWE-787"], project="libname", commit="abc123"),
        *fix_rows(PARSE, cves=["CVE-2020-9999"], project="libparse", commit="def456"),
    ]
    model = fedvul.load(trained("data.task=cwe", "cwe.min_count=3"))
    return scanned(tmp_path_factory.mktemp("mixed"), model, sources, rows)


@pytest.fixture(scope="session")
def hostile(loaded, tmp_path_factory):
    """Markup and control characters stand in every field that a user's text reaches."""
    flawed = COPY.replace("length);", f"length); /* {HOSTILE} */")
    name = HOSTILE.replace("/", "") + os.fsdecode(b"\ncaf\xe9")
    sources = {f"{name}.c": flawed, f"{name}-binary.c": "\0\0\1" * 99, "long.c": function("f" * 300)}
    rows = fix_rows(flawed, project=HOSTILE, commit=HOSTILE, path=f"{HOSTILE}.c")
    report = scanned(tmp_path_factory.mktemp("hostile"), loaded, sources, rows)
    first, *rest = report.findings
    other = Evidence(HOSTILE, HOSTILE, HOSTILE, HOSTILE, [HOSTILE], HOSTILE, [Line(2, 1, HOSTILE)])
    first = replace(first, function=HOSTILE, evidence=[*first.evidence, other])
    return replace(report, root=Path(name), findings=[first, *rest])
