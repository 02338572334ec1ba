import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fedvul
from fedvul import InputError
from tests.scan.known.fixes import CVE, FIXED, FLAWED, LATER_CVE, OTHER, OTHER_FIXED, fix, table
from tests.scan.known.test_evidence import LATER, command

STORED = Path(__file__).parents[2] / "formats" / "signatures-v1"


@pytest.fixture
def built(write):
    write({"a.c": FLAWED + OTHER, "b.c": FIXED + OTHER_FIXED})
    command("fixes", "build", table("first.jsonl", fix()), "--out", "first.fixes")
    return Path("first.fixes")


def problems(fixes):
    return [(one.file, one.evidence[0].cves) for one in fedvul.scan_tree(".", fixes=fixes).findings]


def test_a_file_holds_no_word_of_the_source(built):
    content = str(pq.read_table(built).drop_columns(["project", "path"]).to_pydict().values())
    assert CVE in content and not [word for word in re.findall(r"[A-Za-z_]{5,}", FIXED) if word in content]
    (finding,) = fedvul.scan_tree(".", fixes=built).findings
    assert finding.evidence[0].fix.change is None and finding.evidence[0].fix.project == "librecord"


def test_files_and_tables_merge_with_each_signature_once(built):
    said = command("fixes", "build", built, table("both.jsonl", LATER, fix()), "--out", built).stdout
    assert "2 signatures of 2 problems" in said
    assert problems(built) == problems([built, "both.jsonl"]) == [("a.c", [CVE]), ("a.c", [LATER_CVE])]


def test_a_table_is_never_overwritten(built):
    with pytest.raises(InputError, match="not overwritten"):
        command("fixes", "build", built, "--out", "first.jsonl")


def test_a_damaged_or_later_file_is_refused(built):
    content, whole = built.read_bytes(), pq.read_table(built)
    built.write_bytes(content[:40] + bytes(byte ^ 1 for byte in content[40:400]) + content[400:])
    with pytest.raises(InputError, match="is damaged"):
        problems(built)
    short = pa.array([[1]], whole.schema.field("shapes").type)
    pq.write_table(whole.set_column(whole.schema.get_field_index("shapes"), "shapes", short), built)
    with pytest.raises(InputError, match="do not fit"):
        problems(built)
    pq.write_table(whole.replace_schema_metadata({"fedvul_fixes_format_version": "2"}), built)
    with pytest.raises(InputError, match="version 2"):
        problems(built)


def test_a_file_of_the_first_format_finds_the_same_flaws():
    found = fedvul.scan_tree(STORED, fixes=STORED / "fixes.parquet").findings
    assert sorted((Path(one.file).name, one.function, one.evidence[0].lines[0].line) for one in found) == [
        ("flawed.c", "RECORD_MAX", 1),
        ("flawed.c", "close_session", 26),
        ("flawed.c", "read_record", 14),
        ("renamed.c", "v_close_session", 25),
        ("renamed.c", "v_read_record", 13),
    ]
