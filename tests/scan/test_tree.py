import os
import random
from pathlib import Path

import pytest

import fedvul
from fedvul import InputError
from fedvul.scan.options import ScanOptions
from fedvul.scan.tree import Tree
from tests.scan.sources import commit, files, function, git, names

F = function("f")


def listed(*paths, **options):
    return list(Tree(paths or ["."], ScanOptions(**options)).files())


def test_the_files_are_those_that_git_does_not_ignore(write):
    folders = ("", "build/", "src/", "src/build/", "src/gen/", "src/gen/deep/")
    write({f"{folder}{name}": "" for folder in folders for name in ("a.c", "keep.c", "b.h", "#x.c")})
    git("init")
    patterns = [
        "*",
        "!*/",
        "!*.c",
        "*.h",
        "build",
        "build/",
        "/build",
        "!build/",
        "gen/**",
        "src/**",
        "!keep.c",
        "/a.c",
    ]
    patterns += [
        "src/*",
        "!src/gen",
        "**/deep",
        "src/**/a.c",
        "\\#x.c",
        "# a.c",
        "[ab].?",
        "!",
        "a.c\\",
        "!gen/",
        "*/a.c",
    ]
    choose = random.Random(0)
    for _ in range(150):
        rules = {name: "\n".join(choose.sample(patterns, 3)) for name in (".gitignore", "src/.gitignore")}
        write(rules | {".git/info/exclude": choose.choice(patterns)})
        kept = git("-c", "core.excludesFile=", "ls-files", "--others", "--exclude-standard").splitlines()
        assert listed() == sorted(name for name in kept if not name.endswith(".gitignore")), rules


def test_rules_from_above_apply_unless_they_ignore_what_was_named(write, monkeypatch):
    write({".gitignore": "\ufeffbuild/\r\n*.gen.c\r\n", "src/a.c": F, "src/a.gen.c": F, "build/x/b.c": F})
    git("init")
    assert listed() == listed("src") == listed("src", "src/a.c") == ["src/a.c"]
    assert listed("build/x", "src/a.gen.c") == ["build/x/b.c", "src/a.gen.c"]
    assert len(listed(gitignore=False)) == 3
    monkeypatch.chdir("src")
    assert listed() == ["src/a.c"]


def test_a_worktree_and_a_submodule_have_the_excludes_that_git_gives_them(write, monkeypatch):
    write({"top/a.c": F, "lib/b.c": F})
    for folder in ("lib", "../top"):
        monkeypatch.chdir(folder)
        git("init")
        commit()
    git("worktree", "add", "../linked")
    git("-c", "protocol.file.allow=always", "submodule", "add", "../lib", "lib")
    write({".git/info/exclude": "x.c", ".git/modules/lib/info/exclude": "y.c"})
    write({f"{folder}/{name}": F for folder in ("lib", "../linked") for name in ("x.c", "y.c")})
    for folder in ("lib", "../linked"):
        assert listed(folder) == [
            f"lib/{name}" if folder == "lib" else name
            for name in sorted(git("-C", folder, "ls-files", "-co", "--exclude-standard").split())
        ]


def test_include_and_exclude(write):
    write(dict.fromkeys(("lib/a.c", "lib/test/b.c", "lib/k.def", "lib/notes.txt", "main.cpp"), F))
    assert listed(exclude="test/") == listed(exclude="./lib/test") == ["lib/a.c", "main.cpp"]
    assert listed("lib", exclude="/test") == listed(include="lib/", exclude=["b.c"]) == ["lib/a.c"]
    assert listed(include=["*.def", "*.cpp"]) == ["lib/k.def", "main.cpp"]
    assert listed("main.cpp", exclude="*.cpp") == []
    with pytest.raises(InputError, match="--exclude: '' is not a pattern"):
        listed(exclude=[""])


def test_a_pattern_may_start_from_the_working_folder(write):
    write({"build/project/a.c": F, "build/project/build/b.c": F})
    git("init", "build/project")
    assert listed("build/project", exclude="build/project/build") == listed("build/project", exclude="build") == ["a.c"]


def test_a_path_outside_the_repository_renames_no_file_in_it(everything, write, monkeypatch):
    write({"project/a.c": F, "elsewhere/b.c": function("g")})
    monkeypatch.chdir("project")
    git("init")
    Path("b.c").symlink_to("../elsewhere/b.c")
    write({"baseline": everything("a.c").json()})
    assert listed("a.c", "b.c") == listed(".", "../elsewhere") == ["../elsewhere/b.c", "a.c"]
    assert names(everything("a.c", "b.c", baseline="baseline", diff="HEAD")) == ["g"]


def test_what_cannot_be_scanned_is_counted_and_stops_nothing(everything, write):
    write(
        {
            "good.c": F,
            "object.c": b"\x7fELF\2\1\1\0\0\0" * 9 + b"\1" * 999,
            "huge.c": F * 2000,
            "README": F,
            "empty.h": "",
        }
    )
    for link, target in {"loop": ".", "self.c": "self.c", "gone.c": "nowhere", "alias.c": "good.c"}.items():
        Path(link).symlink_to(target)
    os.mkfifo("pipe.c")
    report = everything(".", "README", "self.c", "gone.c", max_size=0.1)
    assert files(report) == ["good.c"] and report.summary.files_without_functions == 1
    assert report.skipped == {
        "binary": ["object.c"],
        "not source code": ["README"],
        "not a regular file": ["pipe.c"],
        "symbolic link": ["alias.c", "gone.c", "loop", "self.c"],
        "too large": ["huge.c"],
    }
    assert "Not scanned, symbolic link: 4 (alias.c, gone.c, loop, ...)." in report.text()
    assert files(everything("alias.c")) == ["good.c"]


def test_a_file_that_cannot_be_read_is_counted(write):
    write({"a.c": F})
    tree = Tree(["."], ScanOptions())
    (name,) = tree.files()
    Path(name).unlink()
    assert tree.read(name) is None and tree.skipped == {"unreadable": {"a.c"}}


@pytest.mark.skipif(os.geteuid() == 0, reason="root can read anything")
def test_a_closed_folder_is_counted(everything, write):
    write({"closed/a.c": F, "b.c": F})
    Path("closed").chmod(0)
    assert everything().skipped == {"unreadable": ["closed"]}


@pytest.mark.parametrize(
    ("encoding", "comment", "ending"),
    [
        ("latin-1", "café", "\n"),
        ("ascii", "\0", "\n"),
        ("gbk", "缓冲区", "\n"),
        ("utf-8-sig", "🐛", "\r\n"),
        ("utf-16", "é", "\r\n"),
        ("utf-8", "\f\u2028", "\r"),
    ],
)
def test_however_a_file_is_saved_it_gives_the_same_findings(everything, write, encoding, comment, ending):
    def saved(comment, encoding="ascii", ending="\n"):
        write({"a.c": f"/* {comment} */\n{F}\n{function('g', 'free(s);')}".replace("\n", ending).encode(encoding)})
        return everything().findings

    assert saved(comment, encoding, ending) == saved("plain")


@pytest.mark.parametrize(
    "recipe",
    [
        (),
        pytest.param(("data.representation=sevc",), marks=pytest.mark.slow),
        pytest.param(("model.type=gcn", "federate.total_round_num=1"), marks=pytest.mark.slow),
    ],
)
def test_code_that_does_not_parse_loses_no_other_function(trained, write, recipe):
    deep = "void deep(int x) {" + "if (x) {" * 10_000 + "}" * 10_001
    chain = "void chain(int x) {\nif (x) x++;\n" + "else if (x) x--;\n" * 5_000 + "}\n"
    broken = "int broken(void) {\n    if (x) { @ ) ]\n\n" + function("after")
    write({"deep.c": deep, "chain.c": chain, "broken.c": broken, "prose.c": "It's } not { \"code"})
    report = fedvul.load(trained(*recipe)).scan(".", threshold=0)
    assert names(report) == ["after", "broken", "chain", "deep"]
    assert max(map(len, report.text().splitlines())) < 250
