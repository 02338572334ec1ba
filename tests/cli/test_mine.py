import csv
import json
import os
import subprocess
from datetime import UTC, datetime

import openpyxl
import pytest
import typer
from typer.testing import CliRunner

from fedvul.cli.data import mine
from fedvul.core.errors import InputError
from fedvul.data.fixes.pairs import read_pairs
from fedvul.data.loading import load_samples, read_samples
from fedvul.data.settings import DataSettings

BUGGY = "int copy(char *to, char *from)\n{\n    count++;\n    strcpy(to, from);\n    return 0;\n}"
FIXED = BUGGY.replace("strcpy(to, from)", "strlcpy(to, from, SIZE)")
OTHER = "int other(void)\n{\n    return 1;\n}"
FIX = "Fix CVE-2024-12345 (CWE-120)"


class Scratch:
    """A real repository, whose commits are a day apart."""

    def __init__(self, folder):
        self.folder, self.out, self.time = folder, folder.parent / "mined.jsonl", 1_700_000_000
        folder.mkdir()
        self.git("init", "--initial-branch=main")

    def git(self, *arguments):
        self.time += 86_400
        identity = {"NAME": "Tester", "EMAIL": "tester@example.org", "DATE": f"{self.time} +0000"}
        environment = {f"GIT_{who}_{key}": identity[key] for who in ("AUTHOR", "COMMITTER") for key in identity}
        environment |= {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        result = subprocess.run(["git", *arguments], cwd=self.folder, env=environment, capture_output=True, check=True)
        return result.stdout.decode().strip()

    def commit(self, message, files):
        for name, content in files.items():
            path = self.folder / name
            path.parent.mkdir(exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")

    def mine(self, *options, folder=None):
        app = typer.Typer()
        app.command()(mine)
        arguments = [folder or self.folder, "--out", self.out, *options]
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        self.said = result.stdout
        return [json.loads(line) for line in self.out.read_text().splitlines()]

    def listing(self, text):
        path = self.folder.parent / "fixes.txt"
        path.write_bytes(text.encode("utf-8-sig"))
        return "--commits", path


@pytest.fixture
def repo(tmp_path):
    scratch = Scratch(tmp_path / "widget")
    scratch.commit("Start", {"a.c": f"{OTHER}\n\n{BUGGY}\n", "README": "Hello"})
    return scratch


def labelled(rows):
    return [(row["code"], row["label"]) for row in rows]


def test_a_fix_gives_a_pair_and_its_untouched_neighbours(repo):
    repo.commit("Add a feature", {"b.c": "void feature(void) {}"})
    commit = repo.commit(FIX, {"a.c": f"{OTHER}\n\n{FIXED}\n\nvoid added(void) {{}}\n", "README": "Fixed"})
    before, after, untouched = rows = repo.mine()
    assert labelled(rows) == [(BUGGY, 1), (FIXED, 0), (OTHER, 0)]
    assert before["pair"] == after["pair"] != untouched["pair"] == ""
    assert (before["flaw_lines"], after["fixed_lines"], before["first_line"]) == ([4], [4], 6)
    assert (before["commit"], before["cves"], before["cwes"]) == (commit, ["CVE-2024-12345"], ["CWE-120"])
    assert datetime.fromisoformat(before["time"]) == datetime.fromtimestamp(
        int(repo.git("log", "-1", "--format=%ct")), UTC
    )
    assert "1 vulnerable, 1 fixed and 1 untouched" in repo.said


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv", ".TSV", ".parquet"])
def test_the_table_reader_reads_the_output_back_whole(repo, suffix):
    odd = 'int odd(void) { return puts("é,\t\\"\x81\0"); }'
    repo.commit("Add", {"=é dir/b.cpp": f"{odd}\r\n{BUGGY.replace('copy', 'A::copy')}".encode("latin-1")})
    repo.commit(FIX, {"=é dir/b.cpp": f"{odd}\r\n{FIXED.replace('copy', 'A::copy')}".encode("latin-1")})
    rows = repo.mine()
    repo.mine("--out", repo.out.with_suffix(suffix))
    samples = read_samples(DataSettings(root=str(repo.out.with_suffix(suffix))))
    assert not samples.rejected
    assert (rows[2]["code"], rows[2]["path"], rows[2]["project"]) == (odd, "=é dir/b.cpp", "widget")
    for column in ("id", "code", "label", "cwes", "project", "commit", "pair", "flaw_lines", "language"):
        assert samples.table[column].to_pylist() == [row[column] for row in rows]
    assert samples.column("time")[0] == datetime.fromisoformat(rows[0]["time"]).timestamp()


@pytest.mark.parametrize(("suffix", "delimiter"), [(".csv", ","), (".tsv", "\t")])
def test_no_cell_is_a_formula(repo, suffix, delimiter):
    paths = ["=1+1.c", "+1.c", "-1.c", "@A1.c", " =1.c"]
    repo.commit("Add", {path: BUGGY.replace("copy", f"f{n}") for n, path in enumerate(paths)})
    repo.commit(FIX, {path: FIXED.replace("copy", f"f{n}") for n, path in enumerate(paths)})
    repo.mine()
    repo.mine("--out", repo.out.with_suffix(suffix))
    with repo.out.with_suffix(suffix).open(encoding="utf-8-sig", newline="") as file:
        assert {row["path"] for row in csv.DictReader(file, delimiter=delimiter)} == {f"'{path}" for path in paths}


def test_a_list_may_have_a_header_and_links(repo):
    commit = repo.commit("Be more careful", {"a.c": FIXED})
    for link in (f"https://example.org/o/r/commit/{commit}#diff", f"https://example.org/r.git/commit/?id={commit[:9]}"):
        assert labelled(repo.mine(*repo.listing(f"Commit_ID,cwe\n{link}\n"))) == [(BUGGY, 1), (FIXED, 0)]
    with pytest.raises(InputError, match="line 1"):
        repo.mine(*repo.listing(f"abcdef0\n{commit}"))


def test_layout_and_comments_are_no_change(repo):
    tidy = "int other( void ) { /* always */ return 1; }"
    repo.commit("Tidy up for CVE-2024-0001", {"a.c": f"{tidy}\r\n{BUGGY}".replace("    ", "\t")})
    repo.commit(FIX, {"a.c": f"{OTHER}\n{FIXED}"})
    assert [(row["name"], row["label"]) for row in repo.mine()] == [("copy", 1), ("copy", 0), ("other", 0)]
    assert "beyond its layout: 1" in repo.said


def test_a_renamed_file_is_followed(repo):
    repo.commit(FIX, {"a.c": None, "src/new.c": f"{OTHER}\n\n{FIXED}\n"})
    rows = repo.mine()
    assert labelled(rows) == [(BUGGY, 1), (FIXED, 0), (OTHER, 0)]
    assert [row["path"] for row in rows] == ["a.c", "src/new.c", "src/new.c"]


def test_a_list_chooses_the_commits_and_adds_their_cwes(repo):
    commit = repo.commit("Be more careful", {"a.c": FIXED})
    root = repo.git("rev-list", "--max-parents=0", "HEAD")
    rows = repo.mine(*repo.listing(f"# fixes\r\n\r\n{commit[:9]}, cwe-0787 # ours\r\n{root}\r\n{commit} CWE-20\r\n"))
    assert labelled(rows) == [(BUGGY, 1), (FIXED, 0)]
    assert rows[0]["cwes"] == ["CWE-787", "CWE-20"]
    assert "no parent" in repo.said


def test_a_pattern_and_a_range_choose_the_commits(repo):
    repo.commit("Overflow", {"a.c": f"{OTHER}\n{FIXED}"})
    repo.commit("Tidy\n\nSECURITY: overflow", {"a.c": f"{OTHER.replace('1', '2')}\n{FIXED}"})
    assert repo.mine("--pattern", "^security:")[0]["name"] == "other"
    assert [row["name"] for row in repo.mine("--pattern", "overflow", "--revisions", "HEAD~1") if row["label"]] == [
        "copy"
    ]


@pytest.mark.parametrize("message", [FIX, "Be more careful"])
def test_merges_count_once_and_bring_in_nothing_else(repo, message):
    repo.commit("Add", {"b.c": "int b(void) { return 1; }"})
    repo.git("switch", "--create", "fix-CVE-2024-12345")
    commit = repo.commit(message, {"a.c": f"{OTHER}\n\n{FIXED}\n"})
    repo.git("switch", "main")
    repo.commit("A feature", {"b.c": "int b(void) { return 2; }"})
    repo.git("switch", "-")
    repo.git("merge", "main", "--message", "Merge main into fix-CVE-2024-12345")
    repo.git("switch", "main")
    repo.git("merge", "--no-ff", "-", "--message", "Merge fix-CVE-2024-12345")
    rows = repo.mine()
    assert labelled(rows) == [(BUGGY, 1), (FIXED, 0), (OTHER, 0)]
    assert rows[0]["commit"] == (commit if message == FIX else repo.git("rev-parse", "HEAD"))
    assert labelled(repo.mine(*repo.listing(f"HEAD\n{commit}"))) == labelled(rows)


def test_undoing_a_fix_does_not_swap_the_labels(repo):
    repo.commit(FIX, {"a.c": f"{OTHER}\n{FIXED}"})
    repo.git("revert", "--no-edit", "HEAD")
    repo.commit(FIX, {"a.c": f"{OTHER}\n{FIXED}"})
    assert labelled(repo.mine()) == [(BUGGY, 1), (FIXED, 0), (OTHER, 0)]


def test_what_a_later_fix_shows_to_be_vulnerable_is_not_plainly_safe(repo):
    better, mended = FIXED.replace("SIZE", "SIZE - 1"), OTHER.replace("1", "2")
    repo.commit(FIX, {"a.c": f"{OTHER}\n{FIXED}"})
    repo.commit("Fix CVE-2024-2222", {"a.c": f"{mended}\n{better}"})
    rows = repo.mine()
    assert labelled(rows) == [(BUGGY, 1), (FIXED, 0), (OTHER, 1), (mended, 0), (FIXED, 1), (better, 0)]
    assert [row["flags"] for row in rows] == [[], ["conflict"], [], [], [], []]
    assert repo.mine("--drop-flagged") == [rows[0], *rows[2:]]


def test_wide_commits_are_flagged(repo):
    many = "\n".join(f"int f{number}(void) {{ return old({number}); }}" for number in range(6))
    repo.commit("Add", {"tests/many.c": many})
    repo.commit(FIX, {"a.c": FIXED})
    commit = repo.commit("Rework, and fix CVE-2024-2222", {"tests/many.c": many.replace("old", "new")})
    assert [row["flags"] for row in repo.mine()] == [[]] * 2 + [["wide"]] * 12
    assert commit[:12] in repo.said
    assert not any(row["flags"] for row in repo.mine("--wide", 6))
    assert len(repo.mine("--drop-flagged")) == len(repo.mine("--exclude", "tests/*")) == 2
    assert [len(repo.mine("--exclude", name)) for name in ("tests", "./tests/", "*many.c", "test")] == [2, 2, 2, 14]


def test_a_bare_clone_gives_the_same_rows_even_inside_a_hook(repo, tmp_path, monkeypatch):
    (repo.folder / "link.c").symlink_to("a.c")
    repo.commit(FIX, {"a.c": FIXED, "junk.c": bytes(range(256))})
    repo.git("clone", "--bare", ".", str(tmp_path / "widget.git"))
    rows = repo.mine()
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "elsewhere"))
    assert repo.mine(folder=tmp_path / "widget.git") == rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), r"No commit message .* 'CVE-\\d\{4}"),
        (("--pattern", "("), "not a regular expression"),
        (("--pattern", "Start"), "None of the commits"),
        (("--revisions", "nowhere"), "git cannot read"),
        (("--revisions", "--all"), "git cannot read"),
        (("--commits", "absent.txt"), "Cannot read absent.txt"),
        (("--commits", "absent.txt", "--pattern", "x"), "Use one way"),
        (("--out", "mined.xlsx"), "ends in one of .jsonl"),
    ],
)
def test_bad_options_leave_the_old_output(repo, options, message):
    repo.out.write_text("old")
    with pytest.raises(InputError, match=message):
        repo.mine(*options)
    assert repo.out.read_text() == "old"


@pytest.mark.parametrize("line", ["0123456789" * 4, "commit,cwe", "HEAD..HEAD", "HEAD:a.c", "--all"])
def test_a_line_that_is_no_commit_is_named(repo, line):
    with pytest.raises(InputError, match=r"fixes\.txt, line 2"):
        repo.mine(*repo.listing(f"HEAD\n{line}\n"))


def test_a_folder_that_is_no_repository_is_refused(repo, tmp_path):
    (repo.folder / "inner").mkdir()
    empty = Scratch(tmp_path / "empty").folder
    cases = {tmp_path / "absent": "not a folder", repo.folder / "inner": "not at its top", empty: "with commits"}
    for folder, message in (cases | {tmp_path: "git repository"}).items():
        with pytest.raises(InputError, match=message):
            repo.mine(folder=folder)


def test_a_missing_git_is_named(repo, monkeypatch):
    monkeypatch.setenv("PATH", str(repo.folder))
    with pytest.raises(InputError, match="Cannot run git"):
        repo.mine()


@pytest.mark.parametrize(
    "text",
    [
        "cve,commit,cwe\nCVE-2020-1234,{commit},120\nCVE-2020-9999,,20\n",
        'Our fixes\n\nCWE ID;Title;Fix commit;id;CVE\n120;"Two\nlines; #7";{commit};1234;cve-2020-1234\n',
        "url\tcwe\tcve\nhttps://example.org/r/commit/{commit}#diff\t120.0\tCVE-2020-1234 # CVE-2020-9999\n",
        "cwe commit\n120 {commit} CVE-2020-1234\n",
        "commit,cwe\n{commit} CVE-2020-1234 CWE-120\n",
        "CVE-2020-1234 {commit} CWE-120\n",
    ],
)
def test_a_list_may_have_its_columns_in_any_order(repo, text):
    commit = repo.commit("Be more careful", {"a.c": FIXED})
    row, _ = repo.mine(*repo.listing(text.format(commit=commit)))
    assert (row["commit"], row["cves"], row["cwes"]) == (commit, ["CVE-2020-1234"], ["CWE-120"])


def test_a_list_may_be_a_workbook(repo, tmp_path):
    commit = repo.commit("Be more careful", {"a.c": FIXED})
    book = openpyxl.Workbook()
    book.active.append(["Read the next sheet."])
    sheet = book.create_sheet("Fixes")
    for row in (["Our fixes"], [], [None, "CWE", "Commit"], [None, 120, commit]):
        sheet.append(row)
    book.save(path := tmp_path / "fixes.xlsx")
    assert [(row["code"], row["cwes"]) for row in repo.mine("--commits", path)] == [
        (BUGGY, ["CWE-120"]),
        (FIXED, ["CWE-120"]),
    ]


def test_a_changed_macro_type_or_table_is_a_pair_but_no_function(repo):
    old = ["#define SIZE 8", "struct packet {\n  char size;\n};", "int table[] = {1};", "#define LIB_VERSION 1"]
    new = ["#define SIZE 9", "struct packet {\n  long size;\n};", "int table[] = { 1 };", "#define LIB_VERSION 2"]
    repo.commit("Add", {"a.h": "\n".join([*old, OTHER.replace("other", "third")])})
    repo.commit("Fix CVE-2024-1111", {"a.h": "\n".join([new[0], *old[1:], OTHER.replace("other", "third")])})
    assert [(row["code"], row["flags"]) for row in repo.mine()] == [(old[0], ["region"]), (new[0], ["region"])]
    repo.commit(FIX, {"a.h": "\n".join(new), "a.c": FIXED})
    rows = repo.mine("--drop-flagged", "--wide", 1)
    assert labelled(rows) == [(BUGGY, 1), (FIXED, 0), (old[0], 1), (new[0], 0), (old[1], 1), (new[1], 0)]
    assert (rows[4]["flaw_lines"], rows[4]["first_line"]) == ([2], 2)
    assert "1 vulnerable, 1 fixed and 0 untouched" in repo.said
    assert list(read_samples(DataSettings(root=str(repo.out))).codes()) == [BUGGY, FIXED]
    assert [(pair.name, pair.ids, pair.is_region) for pair in read_pairs(repo.out)] == [
        ("copy", ("CVE-2024-12345",), False),
        ("SIZE", ("CVE-2024-1111",), True),
        ("packet", ("CVE-2024-12345",), True),
    ]


def test_the_project_is_named_by_the_option_or_the_remote(repo, tmp_path):
    repo.commit(FIX, {"a.c": FIXED})
    repo.git("clone", "--bare", ".", str(tmp_path / "repo"))
    assert repo.mine(folder=tmp_path / "repo")[0]["project"] == "widget"
    repo.git("remote", "add", "upstream", "git@example.org:gadget.git")
    assert repo.mine()[0]["project"] == "gadget"
    repo.git("remote", "add", "origin", "https://example.org/owner/gizmo.git/")
    assert repo.mine()[0]["project"] == "gizmo"
    assert repo.mine("--project", "ours")[0]["project"] == "ours"


def test_gits_advice_about_another_owner_is_passed_on(repo, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    with pytest.raises(InputError, match=r"git config --global --add safe\.directory .*widget"):
        repo.mine()


@pytest.mark.parametrize("omitted", ["blob:none", "tree:0"])
def test_a_partial_clone_is_never_let_fetch(repo, tmp_path, omitted):
    commit = repo.commit(FIX, {"a.c": FIXED})
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", f"--filter={omitted}", repo.folder.as_uri(), str(clone := tmp_path / "clone"))
    later, before = repo.commit(FIX, {"a.c": OTHER}), sorted(clone.rglob("*"))
    references = [{"type": "FIX", "url": f"https://example.org/commit/{name}"} for name in (later, commit)]
    (osv := tmp_path / "a.json").write_text(json.dumps({"id": "OSV-2024-1", "references": references}))
    for options in ((), ("--osv", osv), repo.listing(commit)):
        with pytest.raises(InputError, match="partial clone that lacks the files"):
            repo.mine(*options, folder=clone)
    with pytest.raises(InputError, match="is not one commit"):
        repo.mine(*repo.listing(later), folder=clone)
    assert sorted(clone.rglob("*")) == before
    repo.git("-C", str(clone), "show", commit)  # git itself fetches, so the remote was within reach.
    assert labelled(repo.mine(folder=clone)) == [(BUGGY, 1), (FIXED, 0)]


def test_a_repeated_fix_adds_its_ids_to_the_pair(repo):
    repo.git("branch", "stable")
    first = repo.commit("Be more careful", {"a.c": FIXED})
    repo.git("switch", "stable")
    backport = repo.commit(FIX, {"a.c": FIXED})
    rows = repo.mine(*repo.listing(f"{first}\n{backport}"))
    assert [(row["commit"], row["cves"]) for row in rows] == [(first, ["CVE-2024-12345"])] * 2


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv", ".tsv", ".parquet"])
def test_regions_never_reach_training(repo, suffix):
    files = {f"{n}.c": f"#define SIZE {n}\nint f{n}(void) {{ return {n}; }}" for n in range(10)}
    repo.commit("Add", files)
    for name, text in files.items():
        repo.commit(FIX, {name: text.replace("SIZE ", "SIZE -").replace("return ", "return -")})
    rows = repo.mine()
    repo.mine("--out", table := repo.out.with_suffix(suffix))
    regions = {row["code"] for row in rows if row["name"] == "SIZE"}
    assert set(load_samples(DataSettings(root=str(table)), 0).codes()) == {row["code"] for row in rows} - regions
    assert sum(pair.is_region for pair in read_pairs(table)) == 10
