import difflib
import gzip
import json
import shutil
import subprocess
from itertools import pairwise

import pytest
import typer
from typer.testing import CliRunner

from fedvul.cli.data import mine
from fedvul.core.errors import InputError
from fedvul.data.fixes.pairs import read_pairs

needs_patch = pytest.mark.skipif(not shutil.which("patch"), reason="It needs GNU patch.")

FIRST = (
    "int copy(char *to, char *from)\n{\n    a();\n    b();\n    strcpy(to, from);\n    c();\n    d();\n    return 0;\n}"
)
TIDIED = FIRST.replace("c();", "count();")
FIXED = TIDIED.replace("strcpy(to, from)", "strlcpy(to, from, SIZE)")
CHECKED = FIXED.replace("    b();\n", "    b();\n    if (!from) return 1;\n")
DEP_3 = (
    "Description: Check the pointer (CWE-476)\n"
    "Bug-Debian-Security: https://example.org/tracker/CVE-2024-2222\nLast-Update: 2024-02-01\n---\n"
    " tests/CVE-2020-9999.xml | 1 +\n"
)


def diff(old, new, path="src/a.c", folders=("a/", "b/")):
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), *(f + path for f in folders), lineterm="")
    return "\n".join(lines) + "\n"


class Package:
    def __init__(self, folder):
        self.tree, self.patches, self.out = folder / "widget-1.0", folder / "patches", folder / "mined.jsonl"
        self.write(self.tree, {"src/a.c": f"/* A header. */\n\n{FIRST}\n\nint end;\n"})

    def write(self, folder, files):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())

    def apply(self, name, *options):
        command = ["patch", "-p1", *options, "--force", "--no-backup-if-mismatch", "--input", self.patches / name]
        subprocess.run(command, cwd=self.tree, check=True, capture_output=True)

    def git(self, *arguments):
        identity = ["-c", "user.name=Tester", "-c", "user.email=tester@example.org", "-c", "commit.gpgsign=false"]
        return subprocess.run(["git", *identity, *arguments], cwd=self.tree, check=True, capture_output=True).stdout

    def commit(self, message, files, gone=()):
        self.write(self.tree, files)
        for name in gone:
            (self.tree / name).unlink()
        self.git("add", "--all")
        self.git("commit", "--message", message)

    def mine(self, *options, patches=None):
        before = {path: path.read_bytes() for path in self.tree.rglob("*") if path.is_file()}
        app = typer.Typer()
        app.command()(mine)
        arguments = [self.tree, "--patches", patches or self.patches, "--out", self.out, *options]
        self.said = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout
        assert before == {path: path.read_bytes() for path in self.tree.rglob("*") if path.is_file()}
        self.rows = [json.loads(line) for line in self.out.read_text().splitlines()]
        return [(pair.flawed, pair.fixed, pair.ids) for pair in read_pairs(self.out)]


@pytest.fixture
def package(tmp_path):
    return Package(tmp_path)


@needs_patch
@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_series_gives_the_same_rows_however_much_of_it_is_applied(package, is_recorded):
    series = {"tidy.patch": ["-R"], "CVE-2024-1111/1.patch": ["-p0"], "check": []}
    package.write(
        package.patches,
        {
            "series": "#\n\ntidy.patch -R -p1\r\n  CVE-2024-1111/1.patch -p0 # See GHSA-2222-3333-4444\ncheck\n#off",
            "tidy.patch": diff(f"\n\n\n{TIDIED}", f"\n\n\n{FIRST}"),
            "CVE-2024-1111/1.patch": diff(TIDIED, FIXED, folders=("", "")),
            "check": DEP_3 + diff(FIXED, CHECKED),
            "CVE-2024-9999.patch": diff(FIRST, ""),
        },
    )
    expected = [(TIDIED, FIXED, ("CVE-2024-1111", "GHSA-2222-3333-4444")), (FIXED, CHECKED, ("CVE-2024-2222",))]
    assert package.mine() == expected
    rows = package.rows
    assert [rows[2][key] for key in ("commit", "cwes", "time", "project", "path", "first_line")] == [
        *("check", ["CWE-476"], "2024-02-01T00:00:00+00:00", "widget-1.0", "src/a.c", 3)
    ]
    assert package.mine("--pattern", "^tidy") == [(FIRST, TIDIED, ()), *expected]
    for count, (name, options) in enumerate(series.items(), 1):
        package.apply(name, *options)
        if is_recorded:
            package.write(package.tree, {".pc/applied-patches": "\n".join(list(series)[:count])})
        assert package.mine() == expected
        assert package.rows == rows
        assert f"of which {count} were in the tree" in package.said


@pytest.mark.parametrize("applied", range(5))
def test_patches_of_one_line_are_found_applied_with_no_record_of_it(package, applied):
    texts = [FIRST.replace("strcpy", f"copy{number}") for number in range(5)]
    package.write(package.patches, {f"{number}.patch": diff(*pair) for number, pair in enumerate(pairwise(texts))})
    package.write(package.tree, {"src/a.c": texts[applied]})
    assert package.mine() == [(*pair, ()) for pair in pairwise(texts)]


@needs_patch
def test_fuzz_is_taken_both_ways(package):
    package.write(package.patches, {"CVE-2024-1111.diff": diff(FIRST, FIRST.replace("strcpy", "move"))})
    package.write(package.tree, {"src/a.c": (drifted := FIRST.replace("return 0", "return 1")) + "\n"})
    assert package.mine() == (expected := [(drifted, drifted.replace("strcpy", "move"), ("CVE-2024-1111",))])
    package.apply("CVE-2024-1111.diff")
    assert package.mine() == expected


def test_a_folder_is_taken_in_name_order_with_any_depth_of_paths_and_any_line_ends(package):
    first = diff(FIRST, TIDIED, folders=("x/old/", "x/new/")).replace("\n", "\r\n").encode("utf-16")
    package.write(package.patches, {"2.diff.gz": gzip.compress(diff(TIDIED, FIXED).encode()), "1.patch": first})
    package.write(package.patches, {"README": "Our fixes"})
    package.write(package.tree, {"src/a.c": FIRST.replace("\n", "\r\n"), "debian/changelog": "widget (1.0-1) stable"})
    assert package.mine() == [(FIRST, TIDIED, ()), (TIDIED, FIXED, ())]
    assert package.rows[0]["project"] == "widget"
    assert package.mine(patches=package.patches / "1.patch") == [(FIRST, TIDIED, ())]


def test_a_patch_fits_its_file_though_it_is_too_short_to_show_their_encoding(package):
    first, fixed = (text.replace("b();", "b(); /* 长度 */") for text in (TIDIED, FIXED))
    header = "/* 在复制之前我们必须检查这个缓冲区的长度是不是太大 */"
    package.write(package.tree, {"src/a.c": f"{header}\n{first}\n".encode("gbk")})
    patch = "\n".join(
        difflib.unified_diff(first.split("\n"), fixed.split("\n"), "a/src/a.c", "b/src/a.c", n=9, lineterm="")
    )
    package.write(package.patches, {"1.patch": f"{patch}\n".encode("gbk")})
    assert package.mine() == [(first, fixed, ())]


@pytest.mark.parametrize("is_applied", [False, True])
def test_gits_patches_may_rename_add_and_delete_files(package, is_applied):
    git, commit = package.git, package.commit
    git("init")
    commit("Start", {"src/a.c": FIRST, "old.c": "int old(void) { return 0; }\n"})
    commit("Move", {"src/b c.c": FIRST, "new.h": "#define SIZE 8\n", "icon": b"\0"}, ["src/a.c", "old.c"])
    commit("Bound it\n\nThis is CVE-2024-1111.", {"é.c": FIXED, "new.h": "#define SIZE 9\n"}, ["src/b c.c"])
    git("format-patch", "-2", "--output-directory", package.patches)
    if not is_applied:
        git("switch", "--detach", "HEAD~2")
    shutil.rmtree(package.tree / ".git")
    assert package.mine() == [
        (FIRST, FIXED, ("CVE-2024-1111",)),
        ("#define SIZE 8", "#define SIZE 9", ("CVE-2024-1111",)),
    ]
    assert [row["path"] for row in package.rows[:2]] == ["src/b c.c", "é.c"]


@pytest.mark.parametrize("word", ["Bound", "Zoë"])
def test_an_id_survives_gits_folding_of_subjects_and_shortening_of_names(package, caplog, word):
    package.git("init")
    package.commit("Start", {"src/a.c": FIRST})
    for width in range(20, 70):
        package.commit(f"{word} {'x' * width} CVE-2024-123456", {"src/a.c": FIRST.replace("a()", f"a({width})")})
    package.git("format-patch", "-50", "--cover-letter", "--output-directory", package.patches)
    assert any(path.stem.endswith("CVE-2024-1234") for path in package.patches.iterdir())
    assert [ids for _, _, ids in package.mine()] == [("CVE-2024-123456",)] * 50
    assert "does not apply" not in caplog.text


@pytest.mark.parametrize("is_applied", [False, True])
def test_the_mails_in_one_file_are_one_fix_unless_they_name_different_advisories(package, is_applied):
    package.git("init")
    package.commit("Start", {"src/a.c": FIRST})
    for message, text in {"Tidy": TIDIED, "Fix CVE-2024-1111": FIXED, "Fix CVE-2024-2222": CHECKED}.items():
        package.commit(message, {"src/a.c": text})
    package.write(package.patches, {"all.mbox": package.git("format-patch", "-3", "--stdout")})
    package.write(package.patches, {"two": package.git("format-patch", "-2", "--stdout", "HEAD~")})
    package.git("switch", "--detach", "HEAD" if is_applied else "HEAD~3")
    assert package.mine() == [(TIDIED, FIXED, ("CVE-2024-1111",)), (FIXED, CHECKED, ("CVE-2024-2222",))]
    assert package.rows[0]["commit"] == "all.mbox#2"
    package.write(package.tree, {"src/a.c": FIXED if is_applied else FIRST})
    assert package.mine(patches=package.patches / "two") == [(FIRST, FIXED, ("CVE-2024-1111",))]


def test_a_patch_that_names_no_advisory_is_followed_and_named_but_gives_no_pair(package, caplog):
    patches = {"tidy": diff(FIRST, TIDIED), "docs": diff("a", "b", "README"), "fix": DEP_3 + diff(TIDIED, FIXED)}
    package.write(package.patches, {"series": "\n".join(patches), **patches})
    with caplog.at_level("INFO", "fedvul"):
        assert package.mine() == [(TIDIED, FIXED, ("CVE-2024-2222",))]
    assert "name no advisory: tidy." in caplog.text


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        (diff(FIRST.replace("strcpy", "gets"), FIXED), "hunk 1 does not fit src/a.c"),
        (diff(FIRST, FIXED, "absent.c"), "absent.c is not in the tree"),
        (diff(FIRST, FIXED, "../outside.c"), "../outside.c lies outside the tree"),
        (diff(FIRST, FIXED, "link/outside.c"), "link/outside.c lies outside the tree"),
        (diff(FIRST, FIXED)[:90], "it ends within the hunk"),
        (diff(FIRST, FIXED).replace("\n+ ", "\n? "), "does not fit the hunk that starts at line 3"),
        ("\n".join(difflib.context_diff(["a"], ["b"], "a/a.c", "b/a.c", lineterm="")), "it is a context diff"),
        ("<html>Not found</html>", "it holds no unified diff"),
    ],
)
def test_a_patch_that_does_not_apply_is_named(package, tmp_path, caplog, patch, cause):
    (tmp_path / "outside.c").write_text(FIRST)
    (package.tree / "link").symlink_to(tmp_path)
    package.write(package.patches, {"series": "CVE-2024-1111.patch", "CVE-2024-1111.patch": patch})
    with pytest.raises(InputError, match=f"CVE-2024-1111.patch does not apply: .*{cause}"):
        package.mine()
    package.write(package.patches, {"series": "CVE-2024-1111.patch\ngood", "good": DEP_3 + diff(FIRST, FIXED)})
    assert package.mine() == [(FIRST, FIXED, ("CVE-2024-2222",))]
    assert cause in caplog.text and "not applying: 1" in package.said


@pytest.mark.parametrize(
    ("series", "message"),
    [
        ("a.patch\nabsent.patch", "line 2: There is no patch absent.patch"),
        ("../a.patch", "line 1: ../a.patch lies outside"),
        ("a.patch --dry-run", "'--dry-run' is no option"),
        ("# a.patch", "holds no patch"),
        ("a.patch", "names an advisory .* --pattern"),
    ],
)
def test_a_bad_series_is_refused(package, series, message):
    package.write(package.patches, {"series": series, "a.patch": diff(FIRST, FIXED)})
    with pytest.raises(InputError, match=message):
        package.mine()
