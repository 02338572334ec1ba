import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file, save_file

import fedvul
from fedvul import InputError
from fedvul.data.fixes.signature_set import SignatureSet, as_set, row_of
from fedvul.runtime.deployment.signature_files import SignatureFiles
from tests.scan.known.fixes import CVE, FIXED, FLAWED, LATER_CVE, OTHER, OTHER_FIXED, fix, table
from tests.scan.known.test_evidence import LATER, command

STORED = Path(__file__).parents[2] / "formats" / "signatures-v1"
FIRST, SECOND = STORED / "fixes.parquet", STORED.with_name("signatures-v2") / "fixes.safetensors"


@pytest.fixture
def built(write):
    write({"a.c": FLAWED + OTHER, "b.c": FIXED + OTHER_FIXED})
    command("fixes", "build", table("first.jsonl", fix()), "--out", "first.fixes")
    return Path("first.fixes")


def problems(fixes):
    return [(one.file, one.evidence[0].cves) for one in fedvul.scan_tree(".", fixes=fixes).findings]


def test_a_file_holds_no_word_of_the_source(built):
    content = str([array.tobytes() for name, array in load_file(built).items() if not re.match("project|path", name)])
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
    content, arrays = built.read_bytes(), load_file(built)
    for damaged in (content[:-1], content[:-1] + bytes([content[-1] ^ 1]), content[:300]):
        built.write_bytes(damaged)
        with pytest.raises(InputError, match="is damaged"):
            problems(built)
    for changed, message in (
        ({"shapes.items": arrays["shapes.items"][1:]}, "shapes.items does not fit"),
        ({"name": arrays["name"].astype(float)}, "name does not fit"),
        ({"more": arrays["name"]}, "'more' is unknown"),
        ({"fedvul_fixes_format_version": np.array([3])}, "version 3"),
    ):
        save_file(arrays | changed, built)
        with pytest.raises(InputError, match=message):
            problems(built)
    as_set([SignatureSet.read(SECOND)[0]._replace(wordings=[])]).write(built)
    with pytest.raises(InputError, match="do not fit"):
        problems(built)


@pytest.mark.parametrize("content", [b"", SECOND.read_bytes()[:20], b"oid sha256:0\nsize 3903\n"])
def test_a_file_that_lost_its_header_is_not_taken_for_a_table(built, content):
    Path("fixes.safetensors").write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        problems("fixes.safetensors")


def test_a_damaged_file_of_the_first_format_is_refused(built):
    content, whole = FIRST.read_bytes(), pq.read_table(FIRST)
    built.write_bytes(content[:40] + bytes(byte ^ 1 for byte in content[40:400]) + content[400:])
    with pytest.raises(InputError, match="is damaged"):
        problems(built)
    for shapes, message in (([1], "do not fit"), (None, "missing"), ([None], "missing")):
        column = pa.array([shapes] * len(whole), whole.schema.field("shapes").type)
        pq.write_table(whole.set_column(whole.schema.get_field_index("shapes"), "shapes", column), built)
        with pytest.raises(InputError, match=message):
            problems(built)


@pytest.mark.parametrize("file", [FIRST, SECOND])
def test_a_file_of_each_format_finds_the_same_flaws(file):
    found = fedvul.scan_tree(STORED, fixes=file).findings
    assert sorted((Path(one.file).name, one.function, one.evidence[0].lines[0].line) for one in found) == [
        ("flawed.c", "RECORD_MAX", 1),
        ("flawed.c", "close_session", 26),
        ("flawed.c", "read_record", 14),
        ("renamed.c", "v_close_session", 25),
        ("renamed.c", "v_read_record", 13),
    ]


@pytest.mark.parametrize("folder", ["signatures-v1", "signatures-languages-v1"])
def test_converting_the_first_format_keeps_every_value(folder, tmp_path):
    old, new = STORED.with_name(folder) / "fixes.parquet", tmp_path / "fixes.safetensors"
    command("fixes", "build", old, "--out", new)
    rows = [row_of(one) | {"ids": list(one.ids), "cwes": list(one.cwes)} for one in SignatureSet.read(new)]
    assert rows == [{"family": "c"} | row for row in pq.read_table(old).to_pylist()]


def test_a_folder_may_hold_the_first_format_until_the_second_is_beside_it(built):
    Path("model").mkdir()
    shutil.copy(FIRST, "model")
    assert fedvul.scan_tree("a.c", model="model").summary.signatures == 3
    shutil.copy(built, "model/fixes.safetensors")
    assert fedvul.scan_tree("a.c", model="model").summary.signatures == 1


def test_a_server_reads_and_replaces_a_sites_file_of_the_first_format(tmp_path):
    shutil.copy(FIRST, tmp_path / "site-2.parquet")
    files = SignatureFiles(tmp_path)
    assert dict(files) == {2: list(SignatureSet.read(SECOND))}
    files[2] = []
    assert dict(files) == {2: []} and [path.name for path in tmp_path.iterdir()] == ["site-2.safetensors"]
