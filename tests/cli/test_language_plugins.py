"""The commands that read source take a language from a file, and know a script by its first line."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.scan.sources import commit, git

PLUGIN = """
from fedvul.analysis.language import register_language
from fedvul.analysis.languages.python import Python

@register_language("starlark")
class Starlark(Python):
    title, suffixes, interpreters = "Starlark", (".bzl",), ("starlark",)
"""


def fedvul(*words):
    command = [sys.executable, "-m", "fedvul", *words, "--plugins", "../star.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.integration
def test_a_language_in_a_file_is_shown_mined_audited_and_signed(tmp_path, monkeypatch):
    (tmp_path / "star.py").write_text(PLUGIN)
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    git("init")
    tops = {"safe/a.bzl": "", "tool": "#!/usr/bin/env starlark\n", "run": "#!/bin/sh\n", "NOTES": ""}
    Path("safe").mkdir()
    for value in ("a", "quote(a)"):
        for number, (name, top) in enumerate(tops.items()):
            Path(name).write_text(f"{top}def f{number}(a):\n    b = load{number}(a)\n    return run(b, {value})\n")
        commit()

    assert json.loads(fedvul("show", "tool", "--as", "neutral", "--json"))["language"] == "starlark"
    assert "does not read (#!sh): 1" in fedvul("data", "mine", ".", "--pattern", ".", "--out", "../rows.jsonl")
    rows = [json.loads(line) for line in Path("../rows.jsonl").read_text().splitlines()]
    assert {(row["path"], row["language"]) for row in rows} == {("safe/a.bzl", "starlark"), ("tool", "starlark")}
    assert "Wrote 2 signatures" in fedvul("fixes", "build", "../rows.jsonl", "--out", "../fixes.safetensors")
    Path("vulnerable").mkdir()
    for number in range(12):
        Path(f"vulnerable/{number}.bzl").write_text(f"def g(a):\n    return run(a, {number})\n")
    assert json.loads(fedvul("data", "audit", ".", "--json"))["rows"] == 13
