import shutil

import pytest

from fedvul.core.errors import InputError
from fedvul.data.loading import read_samples
from fedvul.data.settings import DataSettings


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def columns(root, *names):
    rows = read_samples(DataSettings(root=str(root))).table.to_pylist()
    return [tuple(row[name] for name in names) for row in rows]


@pytest.mark.parametrize(
    "layout",
    [
        "{project}/{label}/a.c",
        "{label}/{project}/a.c",
        "data/{project}/{label}/src/1.0/a.c",
        "data/{label}/{project}/y/a.c",
    ],
)
@pytest.mark.parametrize(
    "words",
    [
        *[("safe", "vulnerable"), ("Good", "BAD"), ("0", "1"), ("non-vulnerable", "vuln"), ("No-Vul", "Vul")],
        *[
            ("Non_vulnerable_functions", "Vulnerable_functions"),
            ("clean code", "VulnSamples"),
            ("safe_c", "vulnerable"),
        ],
    ],
)
def test_folders_give_the_label_and_the_project(tmp_path, layout, words):
    expected = {
        (f"int {project}() {{ return {label}; }}", project, label) for project in ("zip", "web") for label in (0, 1)
    }
    write(tmp_path, {layout.format(project=project, label=words[label]): code for code, project, label in expected})
    assert set(columns(tmp_path, "code", "project", "label")) == expected


def test_a_project_may_be_named_like_a_label(tmp_path):
    write(tmp_path, {"1/safe/a.c": "void f() {}", "clean/vulnerable/a.c": "void g() {}"})
    assert columns(tmp_path, "project", "label") == [("1", 0), ("clean", 1)]


@pytest.mark.parametrize("layout", ["{}/secure/a.c", "{}/zip/fixed/a.c", "clean/src/{}/a.c", "vuln/{}/a.c"])
def test_the_plain_names_outrank_other_folders(tmp_path, layout):
    write(tmp_path, {layout.format("safe"): "void f() {}", layout.format("vulnerable"): "void g() {}"})
    assert set(columns(tmp_path, "code", "label")) == {("void f() {}", 0), ("void g() {}", 1)}


def test_a_file_under_both_labels_is_refused(tmp_path):
    write(tmp_path, {"good/a.c": "void f() {}", "bad/fixed/a.c": "void g() {}"})
    with pytest.raises(InputError, match=r"a\.c is under folders that give it both labels: bad, fixed"):
        columns(tmp_path)


def test_split_folders_count_only_beside_a_training_one(tmp_path):
    write(tmp_path, {"safe/test/a.c": "void f() {}", "dev/vulnerable/b.c": "void g() {}"})
    assert columns(tmp_path, "split") == [("",), ("",)]
    write(tmp_path, {"vulnerable/train/c.c": "void h() {}"})
    assert columns(tmp_path, "split") == [("val",), ("test",), ("train",)]


def test_an_archive_reads_like_its_folder(tmp_path):
    files = {
        "train/vulnerable/CWE-089/a.cpp": "void A::f() {}\r\nvoid g()\r\n{ /* é */ }".encode("latin-1"),
        "test/safe/b.c": "void h() {}".encode("utf-16"),
    }
    folder = write(tmp_path / "tree", files)
    for root in (folder, shutil.make_archive(str(tmp_path / "packed"), "zip", tmp_path, "tree")):
        assert columns(root, "code", "label", "split", "cwes", "language") == [
            ("void h() {}", 0, "test", [], "c"),
            ("void A::f() {}", 1, "train", ["CWE-89"], "cpp"),
            ("void g()\n{ /* é */ }", 1, "train", ["CWE-89"], "cpp"),
        ]


def test_a_file_and_its_fixed_copy_stay_together_and_do_not_conflict(tmp_path):
    write(tmp_path, {"bad/a.c": "int f() { a(); } int same() {}", "good/a.c": "int f() { b(); }\nint same()\n{\n}"})
    assert columns(tmp_path, "label", "program") == [(1, "a.c"), (0, "a.c"), (0, "a.c")]


def test_what_cannot_be_labelled_is_counted(tmp_path):
    write(tmp_path, {"safe/a.c": "void f() {}", "safe/a.h": "void f();", "loose.c": "void g() {}", "README": "Hi"})
    samples = read_samples(DataSettings(root=str(tmp_path)))
    assert len(samples) == 1
    assert samples.rejected == {"a whole file with no function": 1, "a whole file outside the labelled folders": 1}


@pytest.mark.parametrize("kind", ["auto", "folders"])
def test_a_tree_without_labels_is_refused(tmp_path, kind):
    write(tmp_path, {"src/a.c": "void f() {}"})
    with pytest.raises(InputError, match="`vulnerable`"):
        read_samples(DataSettings(type=kind, root=str(tmp_path)))


@pytest.mark.parametrize("words", [("good", "bad"), ("Non_vulnerable_functions", "Vulnerable_functions")])
def test_a_label_in_the_name_of_a_wrapper_or_a_project_is_no_label(tmp_path, words):
    files = {f"big_vul/{project}/{word}/a.c": project for project in ("safe_math", "zip") for word in words}
    write(tmp_path, {name: f"int f{number}() {{}}" for number, name in enumerate(files)})
    assert sorted(columns(tmp_path, "code", "project", "label")) == [
        (f"int f{number}() {{}}", project, number % 2) for number, project in enumerate(files.values())
    ]


def test_files_whose_names_differ_only_in_a_label_give_it(tmp_path):
    write(tmp_path, {"bad_alloc.c": "void h() {}", "safe_math.c": "void i() {}", "secure_boot/a.c": "void j() {}"})
    with pytest.raises(InputError, match="no samples"):
        columns(tmp_path)
    write(tmp_path, {"zip_fixed.c": "void f() { b(); }", "zip_vuln.c": "void f() { a(); }"})
    assert columns(tmp_path, "file", "label", "program") == [("zip_fixed.c", 0, "zip.c"), ("zip_vuln.c", 1, "zip.c")]


def test_each_language_has_its_own_functions_and_tokens(tmp_path):
    same, flawed, fixed = "def same():\n    pass", "def f(a):\n    return a // 0", "def f(a):\n    return a // 2"
    files = {"tool/vulnerable/a.py": f"{flawed}\n{same}  # old\n", "tool/safe/a.py": f"{fixed}\n{same}\n"}
    write(tmp_path, files | {"data/safe/zip/b.c": "void g() {}", "data/safe/zip/c.rs": "fn h() {}"})
    assert columns(tmp_path, "code", "label", "language", "project") == [
        ("void g() {}", 0, "c", "zip"),
        (fixed, 0, "python", "tool"),
        (same, 0, "python", "tool"),
        (flawed, 1, "python", "tool"),
    ]
