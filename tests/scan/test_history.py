import os
from pathlib import Path

import pytest

from fedvul.scan.history import histories
from tests.scan.sources import git


@pytest.fixture
def change(write, monkeypatch):
    """Commits one more line in each of these files, in a repository whose first commit has a.c and b.c."""

    def commit(message, *files, year=2020):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{year}-06-01T12:00:00Z")
        write({file: (Path(file).read_text() if Path(file).exists() else f"{file!a}\n" * 99) + ";\n" for file in files})
        git("add", "-A")
        git("commit", "--allow-empty", "-m", message)

    git("init", "-b", "main")
    git("config", "uploadpack.allowFilter", "true")
    commit("Import, with the fix of CVE-2099-0001", "a.c", "b.c", year=2010)
    return commit


def read(*files, most=100, root="."):
    found, gaps = histories(Path(root).resolve(), files, most)
    return [found.get(file) for file in files], " ".join(gaps)


def test_commits_are_recent_for_a_year_and_fixes_count_at_any_age(change):
    change("Check the size\n\nThis is cve-2015-1234.", "a.c", year=2015)
    change("Avoid a use-after-free", "a.c", "b.c")
    change('Revert "Avoid a use-after-free"', "b.c")
    change(":100644 Fix a typo", "b.c")
    change("Nothing")
    change("Reformat, since lines overflow", "a.c", *(f"many/{number}.c" for number in range(100)))
    assert read("a.c", "b.c", "untracked.c") == ([(1, 2), (3, 1), (0, 0)], "")


def test_a_merge_does_not_count_its_commits_again(change):
    git("checkout", "-b", "side")
    change("Fix an overflow", "a.c")
    git("checkout", "main")
    git("merge", "--no-ff", "side", "-m", "Merge the fix of an overflow")
    assert read("a.c")[0] == [(1, 1)]


def test_renames_are_followed_through_odd_names(change):
    odd = os.fsdecode(b':caf\xe9 "1"\n.c')
    change("Fix an overflow", "a.c")
    Path("a.c").rename("moved.c")
    change("Move")
    Path("moved.c").rename(odd)
    change("Move and edit", odd)
    change("Use the old name again", "a.c")
    assert read(odd, "a.c") == ([(2, 1), (1, 0)], "")


def test_the_pass_is_bounded(change):
    for _ in range(3):
        change("Edit", "a.c")
    found, gaps = read("a.c", most=2)
    assert found == [(2, 0)] and "only the last 2 commits" in gaps
    assert read("a.c", most=4) == ([(3, 0)], "")


@pytest.mark.parametrize(
    ("option", "expected", "gap"),
    [
        ("--depth=2", [(0, 0), (1, 0)], "shallow clone"),
        ("--filter=blob:none", [(1, 1), (1, 0)], "partial clone"),
        ("--filter=tree:0", [None, None], "never fetches"),
    ],
)
def test_an_incomplete_clone_says_so_and_is_left_as_it_is(change, option, expected, gap):
    change("Fix an overflow", "a.c", "b.c")
    Path("a.c").rename("moved.c")
    change("Move")
    Path("b.c").rename("edited.c")
    change("Move and edit", "edited.c")
    git("clone", option, Path.cwd().as_uri(), "clone")
    objects = sorted(Path("clone/.git/objects").rglob("*"))
    found, gaps = read("moved.c", "edited.c", root="clone")
    assert found == expected and gap in gaps
    assert sorted(Path("clone/.git/objects").rglob("*")) == objects


def test_each_file_has_the_history_of_its_own_repository(change, write):
    change("Edit", "a.c")
    git("clone", ".", "inner")
    git("-C", "inner", "reset", "--hard", "HEAD~1")
    git("init", "empty")
    write({"broken/.git": "nonsense"})
    found, gaps = read("a.c", "inner/a.c", "empty/a.c", "broken/a.c", "../outside.c")
    assert found == [(1, 0), (0, 0), None, None, None]
    assert "repository empty: it has no commit" in gaps and "repository broken: git cannot read" in gaps
    assert "1 file outside any git repository" in gaps
