import csv
import gzip
import json

import numpy as np
import pytest

from fedvul.core.errors import InputError
from fedvul.data.advisory_ids import advisory_ids
from fedvul.data.fixes.pairs import FixPair, pairs_of, read_pairs
from fedvul.data.loading import read_samples
from fedvul.data.settings import DataSettings
from fedvul.data.tables.writing import write_table

FLAWED, FIXED, OTHER = "int f(char *s) { gets(s); }", "int f(char *s) { fgets(s, 8, stdin); }", "int g() { return 1; }"
MACRO = [
    {"code": "#define N 8", "label": 1, "pair": "m", "flags": ["wide", "region"]},
    {"code": "#define N 9", "label": 0, "pair": "m", "flags": ["wide", "region"]},
]


@pytest.fixture
def table(tmp_path):
    def write(rows, name="fixes.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    return write


def halves(pair, flawed=FLAWED, fixed=FIXED, **shared):
    return [{"code": flawed, "label": 1, "pair": pair, **shared}, {"code": fixed, "label": 0, "pair": pair, **shared}]


def texts(pairs):
    return [(pair.flawed, pair.fixed) for pair in pairs]


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("GHSA-JFH8-c2jp-5v3q, cve_2021_44228", ("CVE-2021-44228", "GHSA-jfh8-c2jp-5v3q")),
        ("CVE-2023-0800_CVE-2023-0801-2.patch", ("CVE-2023-0800", "CVE-2023-0801")),
        ("['CVE\u20112020\u20111234', 'DEBIAN-CVE-2020-1234', 'osv-2020-7']", ("CVE-2020-1234", "OSV-2020-7")),
        ("SEC-2024-17, CVE-2024-XXXX, cargo-2024-1, CWE-120", ()),
    ],
)
def test_only_public_ids_are_found_and_they_have_one_spelling(text, ids):
    assert advisory_ids(text) == ids


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
def test_rows_are_joined_by_their_pair(tmp_path, suffix):
    known = {"cves": ["OSV-2020-7", "CVE-2020-1234"], "cwes": ["CWE-242"], "project": "p", "commit": "c", "path": "a.c"}
    rows = halves("1", **known, name="f", time="1970-01-02", flags=[])
    write_table(path := tmp_path / f"fixes{suffix}", [rows[1], rows[1] | {"code": OTHER, "pair": ""}, rows[0]])
    ids = ("CVE-2020-1234", "OSV-2020-7")
    assert read_pairs(path) == [FixPair(FLAWED, FIXED, ids, ("CWE-242",), "p", "c", "a.c", "f", 86400.0)]


@pytest.mark.parametrize(
    "rows",
    [
        [{"func_before": FLAWED, "func_after": FIXED}, {"func_before": OTHER, "func_after": OTHER}],
        [{"func_before": FLAWED, "func_after": FIXED, "vul": 1}, {"func_before": OTHER, "func_after": FIXED, "vul": 0}],
        [*[{"func": OTHER, "is_vul": False}] * 30, {"func": FIXED, "func_before": FLAWED, "is_vul": True}],
        [{"func": OTHER, "func_before": None, "is_vul": 0}, {"func": FIXED, "func_before": FLAWED, "is_vul": 1}],
        [{"processed_func": OTHER, "target": 1, "func_before": FLAWED, "func_after": FIXED, "vul": 1}],
        [{"func_src_before": FLAWED, "func_src_after": FIXED, "file_name": "a.c"}],
        [{"Before": FLAWED, "After": FIXED}],
        [{"vulnerable": FLAWED, "fixed": FIXED}],
        [{"code": FLAWED, "fixed_code": FIXED}],
        [
            {"idx": n, "project": "p", "commit_id": "c", "target": 1 - n, "func": code, "cwe": [], "cve": None}
            for n, code in enumerate((FLAWED, FIXED))
        ],
    ],
)
def test_every_shape_of_table_gives_the_same_pair(table, rows, caplog):
    assert texts(read_pairs(table(rows))) == [(FLAWED, FIXED)]
    assert not caplog.text


def test_big_vul_gives_its_ids_to_a_scan_and_to_a_site(tmp_path):
    with gzip.open(path := tmp_path / "big.csv.gz", "wt", newline="") as file:
        header = ["", "CVE ID", "CVE Page", "func_before", "func_after", "lang", "vul"]
        csv.writer(file).writerows(
            [header, [0, "CVE-2015-8467", "", FLAWED, FIXED, "C", 1], [1, "", "", *[OTHER] * 2, "C", 0]]
        )
    samples = read_samples(DataSettings(root=str(path)))
    assert list(samples.codes()) == [FLAWED, OTHER]
    assert read_pairs(path) == pairs_of(samples) == [FixPair(FLAWED, FIXED, ("CVE-2015-8467",))]


def test_columns_can_be_named(table):
    path = table([{"a": FLAWED, "b": FIXED, "why": "cve-2020-1234"}])
    assert read_pairs(path, {"code": "a", "fixed": "b", "cve": "why"}) == [FixPair(FLAWED, FIXED, ("CVE-2020-1234",))]


def test_functions_that_share_a_pair_are_joined_by_name_and_then_by_order(table):
    first, second = halves("1", name="f"), halves("1", OTHER, OTHER.replace("1", "2"), name="g")
    expected = [(FLAWED, FIXED), (OTHER, OTHER.replace("1", "2"))]
    assert texts(read_pairs(table([first[0], second[0], second[1], first[1]]))) == expected
    assert texts(read_pairs(table([row | {"name": ""} for row in (*first, *second)]))) == expected


def test_what_is_left_out_is_counted(table, caplog):
    rows = [*halves("1"), *halves("2", language="cobol"), *halves("3", path="a.rs"), halves("4")[0]]
    assert texts(read_pairs(table([*rows, *halves("5", fixed=f"{FLAWED} // fine")]))) == [(FLAWED, FIXED)]
    assert "1 without their other half; 2 in a language that fedvul does not read; 1 that change" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"code": FLAWED, "label": 1}], "has no fix pairs"),
        ([{"code": FLAWED, "vulnerable": "yes", "fixed": "no"}], "has no fix pairs"),
        ([{"title": "a", "year": 1}], "has no fix pairs"),
        (halves("1", language="cobol"), r"no usable fix pair \(1 in a language that fedvul does not"),
    ],
)
def test_a_table_without_pairs_is_refused(table, rows, message):
    with pytest.raises(InputError, match=message):
        read_pairs(table(rows))


def test_a_region_is_a_pair_and_never_a_sample(table):
    path = table([*MACRO, *halves("1")])
    assert [pair.is_region for pair in read_pairs(path)] == [True, False]
    samples = read_samples(DataSettings(root=str(path)))
    assert list(samples.codes()) == [FLAWED, FIXED]
    assert texts(pairs_of(samples)) == [(FLAWED, FIXED)]
    assert pairs_of(samples.take(np.array([0]))) == []
    with pytest.raises(InputError, match="has no function"):
        read_samples(DataSettings(root=str(table(MACRO))))


def test_the_columns_of_a_fix_never_stop_a_table_from_being_read(tmp_path):
    (path := tmp_path / "data.csv").write_text(f"code,label,name,name,cve,flags\n{OTHER},1,a,b,?!,-O2\n")
    assert len(read_samples(DataSettings(root=str(path)))) == 1


FILE = f'#include "p.h"\n#define MOST 512\nstruct head {{\n    short size;\n}};\n{FLAWED}\n{OTHER}\n'
LIMIT = ("MOST", True, "#define MOST 512", "#define MOST 64")


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (*LIMIT[2:], [LIMIT]),
        (FILE, FILE.replace("512", "64"), [LIMIT]),
        (f"{OTHER}\n{LIMIT[2]}", f"{OTHER}\n{LIMIT[3]}", [LIMIT]),
        (FILE, FILE.replace("512", "64").replace(FLAWED, FIXED), [("f", False, FLAWED, FIXED), LIMIT]),
        (
            "struct a { short n; };",
            "struct a { int n; };",
            [("a", True, "struct a { short n; };", "struct a { int n; };")],
        ),
    ],
)
def test_a_pair_of_files_gives_each_function_macro_and_type_that_changes(table, before, after, expected, caplog):
    pairs = read_pairs(table([{"before": before, "after": after}]))
    assert [(pair.name, pair.is_region, pair.flawed, pair.fixed) for pair in pairs] == expected
    assert not caplog.text


def test_a_file_in_which_no_definition_changes_is_left_out_by_name(table):
    with pytest.raises(InputError, match=r"1 that change no function, macro, type or table.*--columns"):
        read_pairs(table([{"before": FILE, "after": FILE.replace("p.h", "q.h")}]))
