"""A table's layout or name may say which functions are vulnerable, where no column of labels does so alone."""

import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedvul.core.errors import InputError
from fedvul.data.fixes.pairs import read_pairs
from fedvul.data.loading import read_samples
from fedvul.data.pairing import partners
from fedvul.data.selection import in_languages
from fedvul.data.settings import DataSettings
from fedvul.data.tables.named_labels import label_in_name
from fedvul.data.tables.plain import read_table
from fedvul.data.tables.writing import write_table

FLAWED, FIXED, OTHER = "int f(char *s) { gets(s); }", "int f(char *s) { fgets(s, 8, stdin); }", "int g() { return 1; }"
WHOLE = [(FLAWED, 1), (FIXED, 0), (OTHER, 0)]


def save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in (["Our functions"], list(rows[0]), *(list(row.values()) for row in rows)):
            book.active.append(row)
        book.save(path)
    else:
        write_table(path, rows)
    return path


def read(root, **settings):
    return read_samples(DataSettings(root=str(root), **settings))


def labelled(samples):
    return list(zip(samples.codes(), samples.column("label").tolist(), strict=True))


def megavul():
    shared = {"cve_id": "CVE-2020-1234", "cwe_ids": ["CWE-242"], "repo_name": "a/b", "commit_hash": "c"}
    rows = [(FLAWED, FIXED, True), (None, OTHER, False)]
    return [
        shared
        | {"func_before": before, "abstract_func_before": before and before.upper(), "file_path": "a.c"}
        | {"func": func, "abstract_func": func.upper(), "is_vul": is_vul}
        for before, func, is_vul in rows
    ]


@pytest.mark.parametrize(
    "settings", [{}, {"type": "table"}, {"columns": {"code": "func"}}, {"columns": {"code": "func_before"}}]
)
def test_megavul_is_pairs(tmp_path, settings):
    samples = read(path := save(tmp_path / "megavul_simple.json", megavul()), **settings)
    assert (labelled(samples), partners(samples).tolist(), samples.rejected) == (WHOLE, [1, 0, -1], {})
    assert samples.format == settings.get("type", "megavul")
    assert [pair[:5] for pair in read_pairs(path)] == [(FLAWED, FIXED, ("CVE-2020-1234",), ("CWE-242",), "a/b")]


def test_megavuls_two_files_are_read_once_and_its_abstract_code_is_pairs_too(tmp_path):
    for name in ("megavul.json", "megavul_simple.json"):
        save(tmp_path / name, megavul())
    assert labelled(read(tmp_path, columns={"code": "abstract_func"})) == [(code.upper(), n) for code, n in WHOLE]


def test_the_label_chooses_the_column_though_safe_rows_omit_the_other(tmp_path):
    rows = [*[{"code": OTHER, "label": 0}] * 30, {"code": FIXED, "code_before": FLAWED, "label": 1}]
    (path := tmp_path / "a.json").write_text(json.dumps([*rows, {"code": FIXED, "code_before": "", "label": 1}]))
    assert (labelled(read(path))[29:], read(path).rejected) == ([(OTHER, 0), *WHOLE[:2]], {"no flawed code": 1})
    assert labelled(read(path, columns={"fixed": None}))[30:] == [(FIXED, 1)] * 2


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
@pytest.mark.parametrize(
    "names", [("func_before", "func_after"), ("Before", "After"), ("vulnerable", "fixed"), ("code", "fixed_code")]
)
def test_before_and_after_without_a_label_are_pairs(tmp_path, suffix, names):
    rows = [dict(zip(names, texts, strict=True)) for texts in ((FLAWED, FIXED), (OTHER, OTHER), ("", OTHER))]
    samples = read(path := save(tmp_path / f"fixes{suffix}", rows))
    assert (labelled(samples), partners(samples).tolist()) == (WHOLE, [1, 0, -1])
    assert (samples.format, samples.rejected) == ("table", {"no flawed code": 1})
    assert [pair[:2] for pair in read_pairs(path)] == [(FLAWED, FIXED)]


def test_before_and_after_can_be_named_and_must_hold_code(tmp_path):
    path = save(tmp_path / "a.csv", [{"a": FLAWED, "b": FIXED, "vulnerable": "yes", "fixed": "no"}])
    assert labelled(read(path, columns={"code": "a", "fixed": "b", "label": None})) == WHOLE[:2]
    with pytest.raises(InputError, match="'vulnerable' and 'fixed' hold no code"):
        read(path)


def test_what_lies_under_a_table_of_pairs_is_no_function(tmp_path):
    (path := tmp_path / "a.csv").write_text(f'```csv\nbefore,after\n{FLAWED},"{FIXED}"\nExported on Monday\n```\n')
    assert (labelled(read(path)), read(path).rejected) == (WHOLE[:2], {"no fixed code": 1})


def test_a_labelled_table_is_read_as_its_rows_whatever_lies_beside_it(tmp_path):
    save(tmp_path / "non-vulnerables.csv", [{"func_before": FLAWED, "func_after": FIXED, "label": 1}])
    save(tmp_path / "fixes.csv", [{"func_before": OTHER, "func_after": FIXED}])
    samples = read(tmp_path)
    assert (labelled(samples), samples.rejected) == (WHOLE[:1], {"a whole file without code and label columns": 1})


@pytest.mark.parametrize(
    ("label", "names"),
    [
        (1, "vulnerables Vulnerable_functions ffmpegVuln VUL not-safe unpatched vulnerable_no_comments"),
        (0, "non-vulnerables Non_vulnerable_functions No-Vul NotVulnerable nonvuln_c vuln-free is_vul_false"),
        (None, "bigvul vulkan safety insecurely no vulnerable_and_fixed"),
    ],
)
def test_the_label_in_a_name(label, names):
    assert {found and found.label for found in map(label_in_name, names.split())} == {label}


@pytest.mark.parametrize(
    "names",
    [
        ("vulnerables.json", "non-vulnerables.json"),
        ("vul_data/qemu_vulnerable.csv", "vul_data/qemu_safe.jsonl"),
        ("Vul/part.xlsx", "No-Vul/part.xlsx"),
        ("vulnerable_code.parquet", "clean_functions.parquet"),
    ],
)
def test_the_names_of_tables_give_the_label(tmp_path, names):
    for name, code in zip(names, (FLAWED, OTHER), strict=True):
        save(tmp_path / name, [{"code": code, "hash": -5, "project": "debian", "size": 1}])
    assert set(labelled(read(tmp_path))) == {(FLAWED, 1), (OTHER, 0)}


def test_a_name_that_only_mentions_a_label_gives_none(tmp_path):
    for name in ("vul_train.csv", "vul_test.csv"):
        path = save(tmp_path / name, [{"code": OTHER, "verdict": "fine"}])
    for root in (tmp_path, path):
        with pytest.raises(InputError, match="no column for label"):
            read(root)
    assert labelled(read(save(tmp_path / "non-vulnerables.json", [{"code": OTHER}]))) == [(OTHER, 0)]


def with_classes(path, columns, **names):
    features = {column: {"names": classes, "_type": "ClassLabel"} for column, classes in names.items()}
    pq.write_table(pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})}), path)
    return path


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["vulnerable", "safe"], [1, 0]),
        (["safe", "vulnerable"], [0, 1]),
        (["Vulnerable code", "other"], [1, 0]),
        (["CWE-120", "benign"], [1, 0]),
        (["True", "False"], [1, 0]),
        (["CWE-120", "none"], [1, 0]),
        (["exploitable", "ok"], [1, 0]),
        (["LABEL_0", "LABEL_1"], [0, 1]),
    ],
)
def test_the_names_of_classes_decide(tmp_path, names, labels, caplog):
    columns = {"code": [FLAWED, FIXED, OTHER], "label": [0, 1, -1], "cwe": [1, 0, 0]}
    samples = read(with_classes(tmp_path / "a.parquet", columns, label=names, cwe=["CWE-20", "CWE-242"]))
    assert (samples.column("label").tolist(), samples.rejected) == (labels, {"no label": 1})
    assert samples.table["cwes"].to_pylist() == [["CWE-242"], ["CWE-20"]]
    assert ("name no label" in caplog.text) == ("LABEL_0" in names)


def test_an_unclear_one_of_three_classes_is_refused(tmp_path):
    path = with_classes(tmp_path / "a.parquet", {"code": [OTHER], "label": [1]}, label=["safe", "maybe", "vulnerable"])
    with pytest.raises(InputError, match="'maybe' in column 'label' is unclear"):
        read(path)


def test_a_plain_table_may_be_a_workbook_in_a_folder(tmp_path):
    for split in ("train", "test"):
        save(tmp_path / f"{split}.xlsx", [{"Text": f"In {split}", "Label": 3}])
    rows = [(row.text("text"), row.text("label"), row.split) for row in read_table(tmp_path, ["text", "label"])]
    assert rows == [("In test", "3", "test"), ("In train", "3", "train")]


def test_a_path_gives_a_row_its_language_and_never_takes_it_out_of_a_run(tmp_path):
    paths = {"a.py": "", "b.cpp": "", "c.rs": "", "d.js": "c", "e.java": "java"}
    rows = [{"code": OTHER, "label": 0, "file_name": path, "lang": stated} for path, stated in paths.items()]
    samples = in_languages(read(save(tmp_path / "a.csv", rows)), ("c", "cpp"))
    assert samples.column("language").tolist() == ["python", "", "", "c"]


@pytest.mark.parametrize(
    "labels",
    [
        {"vul_before": 1, "vul_after": 0},
        {"vul_before": 1, "vul_after": 0, "safe": 0, "vul_fix": None},
        {"use_after_free_vuln": 1, "vuln_use_after_free": 1, "safe": 0},
        {"vulnerable": 1, "No-Vul": 0, "Non_vulnerable_functions": 0, "vul_tools": None},
    ],
)
def test_every_folder_gets_its_own_label_or_none(tmp_path, labels):
    for name in labels:
        (folder := tmp_path / "vulnerable_code" / name).mkdir(parents=True)
        (folder / "a.c").write_text(f"int f() {{ return {len(name)} + '{name[-1]}'; }}")
    samples = read(tmp_path / "vulnerable_code")
    found = zip(samples.column("file"), samples.column("label").tolist(), strict=True)
    assert dict(found) == {f"{name}/a.c": label for name, label in labels.items() if label is not None}


def test_a_folder_counts_other_source_and_keeps_new_endings_out_of_the_default(tmp_path):
    files = {"vulnerable/a.c": FLAWED, "safe/b.c": OTHER, "safe/c.cu": FIXED, "safe/d.rs": "fn f() {}"}
    for name, text in (files | {"safe/tool": "#!/usr/bin/python\ndef f(): pass"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    samples = read(tmp_path)
    assert sorted(samples.column("language")) == ["c", "c", "cu", "python"]
    assert samples.rejected == {"a whole file in a language that fedvul does not read (.rs)": 1}
    assert set(in_languages(samples, DataSettings.languages).codes()) == {FLAWED, OTHER}


def test_a_config_selects_the_rows_that_it_did_before_more_endings_were_read(tmp_path):
    stated = ["c", "C++", "hpp", "h", "cu", "inl", "ino", "inc", "cuda"]
    rows = [{"code": OTHER, "label": 0, "language": name, "id": name} for name in stated]
    samples = read(save(tmp_path / "a.jsonl", rows))
    assert in_languages(samples, DataSettings.languages).column("id").tolist() == stated[:4]
    chosen = in_languages(samples, ("cu",))
    assert chosen.column("id").tolist() == ["cu"] and chosen.code_at(0).language == "cpp"


@pytest.mark.parametrize(
    ("before", "after", "labels"),
    [
        (FLAWED, FLAWED.replace(" ", "  ") + " // checked", [0]),
        ('void f() { puts("a b"); }', 'void f() { puts("a  b"); }', [1, 0]),
        ("def f(a):\n  if a:\n    g()\n  h()", "def f(a):\n  if a:\n    g()\n    h()", [1, 0]),
        ("def f(a):\n  if a:\n    g()", "def f(a):\n\tif a:\n\t\tg()", [0]),
    ],
)
def test_a_pair_that_differs_only_in_layout_is_one_safe_function(tmp_path, before, after, labels):
    samples = read(save(tmp_path / "a.jsonl", [{"func_before": before, "func_after": after}]))
    assert samples.column("label").tolist() == labels


def test_the_names_of_sheets_give_the_label(tmp_path):
    book = openpyxl.Workbook()
    for name, code in {"vulnerable": FLAWED, "safe": OTHER, "notes": FIXED}.items():
        sheet = book.create_sheet(name)
        sheet.append(["code"])
        sheet.append([code])
    book.save(tmp_path / "a.xlsx")
    assert labelled(read(tmp_path / "a.xlsx")) == [(FLAWED, 1), (OTHER, 0)]
