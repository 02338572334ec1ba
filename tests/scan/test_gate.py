import json
import os
from pathlib import Path

import pytest

import fedvul
from fedvul import InputError
from fedvul.scan.gate import Gate
from tests.scan.known.fixes import FIXED, FLAWED, fix, table
from tests.scan.sources import commit, function, git, names

COPY, CHECK = "strcpy(b, s);", "if (strlen(s) >= sizeof b) return 1;\n    "
F, G = function("f"), function("g")
RENAMED = "int h(char *text)\n{\n    char out[8];\n    strcpy(out, text);\n    return 0;\n}\n"
UNRELATED = "void h(char *t, int n)\n{\n    char c[99];\n    if (n) n--;\n    strcpy(c, t);\n    puts(c);\n}\n"
CALLER = 'void f(void)\n{\n    char b[SIZE];\n    put(b, getenv("A"));\n    b[9] = 0;\n}\n'
CALLEE = "#define SIZE 16\nstatic void put(char *to, char *from) { strncpy(to, from, 4); }\n"
IGNORED = "// fedvul: ignore\n"
SCRIPT = "import os\nname = input()\nos.system('rm ' + name)\n"

#: Each change has the files before it, those after it, and the lines of the flaws that it brings.
CHANGES = {
    "a new flaw": ({"a.c": function("f", "")}, {"a.c": F}, [4]),
    "a deleted check": ({"a.c": function("f", CHECK + COPY)}, {"a.c": F}, [4]),
    "the fix": ({"a.c": F + G}, {"a.c": function("f", CHECK + COPY) + G}, []),
    "an edit beside it": ({"a.c": F}, {"a.c": "\n" + function("f", f"puts(s);\n    {COPY}")}, []),
    "another flaw beside it": ({"a.c": F}, {"a.c": function("f", f"system(s);\n    {COPY}")}, [4]),
    "the same flaw after it": ({"a.c": F}, {"a.c": function("f", f"{COPY}\n    {COPY}")}, [5]),
    "a like flaw before it": ({"a.c": F}, {"a.c": function("f", f"char c[8];\n    strcpy(c, s);\n    {COPY}")}, [5]),
    "input in place of a parameter": ({"a.c": F}, {"a.c": function("f", f's = getenv("X");\n    {COPY}')}, [5]),
    "a parameter in place of input": ({"a.c": function("f", f's = getenv("X");\n    {COPY}')}, {"a.c": F}, []),
    "a caller that brings input": ({"a.c": F}, {"a.c": F + 'void g(void) { f(getenv("X")); }'}, [7]),
    "a cast before it": ({"a.c": F}, {"a.c": function("f", f"(void){COPY}")}, []),
    "a copy of the function": ({"a.c": F}, {"a.c": G + F}, [4]),
    "a copy of the file": ({"b.c": F}, {"a.c": F, "b.c": F}, [4]),
    "a fix here and a flaw there": ({"a.c": F + function("g", "")}, {"a.c": function("f", "") + G}, [10]),
    "one function for another": ({"a.c": F}, {"a.c": UNRELATED}, [5]),
    "new names": ({"a.c": F}, {"a.c": RENAMED}, []),
    "a new layout": ({"a.c": " ".join(F.split())}, {"a.c": F.replace("b, s", "b,\n s")}, []),
    "a move, new names and an edit": ({"a.c": F}, {"src/b.c": RENAMED.replace("return", "puts(out); return")}, []),
    "a move to another file": ({"a.c": F + G, "b.c": ""}, {"a.c": G, "b.c": F}, []),
    "a changed macro": ({"a.c": CALLEE + CALLER}, {"a.c": CALLEE.replace("16", "8") + CALLER}, [7]),
    "a changed callee": (
        {"a.c": CALLEE + CALLER},
        {"a.c": CALLEE.replace("strncpy(to, from, 4)", "strcpy(to, from)") + CALLER},
        [6],
    ),
    "a deleted ignore comment": ({"a.c": IGNORED + F}, {"a.c": F}, [4]),
    "a move out of an excluded folder": ({"vendor/a.c": F}, {"a.c": F}, [4]),
    "a generated file no more": ({"a.py": "# @generated\n" + SCRIPT}, {"a.py": SCRIPT}, [3]),
    "a script that was formatted": ({"a.py": SCRIPT}, {"b.py": SCRIPT.replace("'", '"').replace("name", "n")}, []),
    "code that no function holds": ({"a.c": F}, {"a.c": F + "if (x) {\n char b[4];\n gets(b);\n}\n"}, [9]),
}


def change(write, before, after):
    for name in before:
        Path(name).unlink()
    write(after)


def brought(**options):
    report = fedvul.scan_tree(".", exclude="vendor/", **options)
    lines = sorted(one.flow.line.line for finding in report.findings for one in finding.evidence)
    assert Gate("flaw").fails(report) == bool(lines)
    return lines


@pytest.mark.integration
@pytest.mark.parametrize(("before", "after", "lines"), CHANGES.values(), ids=CHANGES)
def test_only_what_a_change_brings_fails_the_gate(write, before, after, lines):
    write(before)
    git("init")
    commit()
    report = fedvul.scan_tree(".", exclude="vendor/")
    write({"old.json": report.json(), "old.sarif": report.sarif()})
    change(write, before, after)
    assert brought(diff="HEAD") == lines
    git("add", "-A")  # Now git sees the renames.
    assert brought(diff="HEAD", baseline="old.json") == brought(diff="HEAD") == lines
    assert brought(baseline="old.json") == brought(baseline="old.sarif") == lines


def test_a_hook_that_names_files_follows_a_move_and_misses_no_copy(write):
    write({"old/a.c": F, "b.c": G})
    git("init")
    commit()
    write({"old.json": fedvul.scan_tree(".").json()})
    git("mv", "old/a.c", "a.c")
    write({"c.c": G})
    assert names(fedvul.scan_tree("a.c", "c.c", diff="HEAD")) == ["g"]
    assert names(fedvul.scan_tree("a.c", "c.c", baseline="old.json")) == ["g"]


@pytest.mark.parametrize("form", ["json", "sarif"])
def test_what_a_baseline_held_back_stays_held_back_through_moves(everything, write, form):
    write({"a.c": F})
    write({"baseline": getattr(everything(evidence="all"), form)()})
    for old, new in ("ab", "bc"):
        Path(f"{old}.c").rename(f"{new}.c")
        report = everything(evidence="all", baseline="baseline")
        assert not report.findings and len(report.known) == 2
        write({"baseline": getattr(report, form)()})
    write({"d.c": F})
    assert [one.file for one in everything(evidence="all", baseline="baseline").findings] == ["d.c"]


def test_a_baseline_of_a_model_s_findings_holds_back_no_flow(everything, write):
    write({"a.c": F})
    old = json.loads(everything().json())
    del old["findings"][0]["evidence"], old["held"]
    write({"baseline": json.dumps(old)})
    (finding,) = everything(evidence="all", baseline="baseline").findings
    assert [one.kind for one in finding.evidence] == ["flow"]


def test_a_model_scores_the_code_that_comes_into_scope(everything, write):
    write({"a.c": IGNORED + F, "vendor/b.c": G, "lib/c.c": function("h", "")})
    git("init")
    commit()
    write({"a.c": F})
    git("mv", "vendor/b.c", "b.c")
    git("mv", "lib/c.c", "c.c")
    assert names(everything(diff="HEAD", exclude="vendor/")) == ["f", "g"]


def test_a_missing_fix_fails_only_the_change_that_brings_it(write):
    def fails():
        return Gate("flaw").fails(fedvul.scan_tree(".", diff="HEAD", fixes=fixes, evidence="known-fix"))

    fixes = table("fixes.jsonl", fix())
    write({"a.c": FIXED})
    git("init")
    commit()
    write({"a.c": FLAWED})
    assert fails()
    commit()
    write({"a.c": FLAWED.replace("read a record", "got a record")})
    assert not fails()


def test_a_huge_baseline_is_refused_before_it_is_read(write):
    write({"a.c": F, "baseline": ""})
    os.truncate("baseline", 1 << 30)
    with pytest.raises(InputError, match="over 500 MB"):
        fedvul.scan_tree(".", baseline="baseline")
