import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedvul.core.cache import cache_folder
from fedvul.core.errors import InputError
from fedvul.data import files
from fedvul.data.loading import read_samples
from fedvul.data.settings import DataSettings

TABLE = b"code,label\nint f();,1\nint g();,0\n"


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        for name, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
    return buffer.getvalue()


def read(path, **settings):
    return read_samples(DataSettings(root=str(path), **settings))


PACKED = {
    "d.csv.gz": gzip.compress(TABLE),
    "d.csv.xz": lzma.compress(TABLE),
    "d.csv.bz2": bz2.compress(TABLE, 1),
    "misnamed.csv": gzip.compress(TABLE),
    "d.zip": zipped({"a/d.csv": TABLE, "__MACOSX/a/._d.csv": b"\0", "README.txt": b'"Read, me'}),
    "d.tar": tarred({"./d.csv": TABLE}),
    "d.tgz": gzip.compress(tarred({"inner.zip": zipped({"d.csv.xz": lzma.compress(TABLE)})})),
}


@pytest.mark.parametrize("name", PACKED)
def test_packed_data_is_read_in_place(tmp_path, name):
    (tmp_path / name).write_bytes(PACKED[name])
    for root in (tmp_path / name, tmp_path):
        assert (list(read(root).codes()), read(root).rejected) == (["int f();", "int g();"], {})
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", ["d.csv.gz", "d.csv.xz", "d.zip", "d.tgz"])
def test_a_truncated_download_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(PACKED[name][:-24])
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        read(tmp_path)


def test_an_archive_reaches_nothing_outside_itself(tmp_path):
    (tmp_path / "outside.csv").write_bytes(b"code,label\nsecret,1\n")
    (tmp_path / "in").mkdir()
    members = {"../escaped.csv": TABLE, f"{tmp_path}/absolute.csv": TABLE}
    (tmp_path / "in" / "d.tar").write_bytes(tarred(members, [("link.csv", str(tmp_path / "outside.csv"))]))
    assert list(read(tmp_path / "in").codes()) == ["int f();", "int g();"] * 2
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["d.tar", "in", "outside.csv"]


def test_expansion_is_limited_over_all_members(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MIN_UNPACKED", 1 << 20)
    member = TABLE + (b"x" * 10_000 + b",1\n") * 60
    (tmp_path / "one.zip").write_bytes(zipped({"a.csv": member}))
    (tmp_path / "two.zip").write_bytes(zipped({"a.csv": member, "b.csv": member}))
    assert len(read(tmp_path / "one.zip")) == 62
    with pytest.raises(InputError, match=r"two\.zip unpacks to more than 1 MiB"):
        read(tmp_path / "two.zip")


def test_a_bomb_of_short_rows_is_refused_before_it_is_parsed(tmp_path):
    (tmp_path / "d.csv.gz").write_bytes(
        gzip.compress(TABLE + b"x,unclear\n") + gzip.compress(b"f,1\n" * (1 << 18)) * 300
    )
    with pytest.raises(InputError, match="more than 256 MiB"):
        read(tmp_path)


def test_parquet_expansion_is_limited_too(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MIN_UNPACKED", 1 << 20)
    pq.write_table(pa.table({"code": ["x" * 5000] * 1000, "label": [1] * 1000}), tmp_path / "d.parquet")
    with pytest.raises(InputError, match="unpacks to more than"):
        read(tmp_path)


def test_nesting_is_limited(tmp_path):
    content = TABLE
    for _ in range(files.MAX_LAYERS + 1):
        content = gzip.compress(content)
    (tmp_path / "d.gz").write_bytes(content)
    with pytest.raises(InputError, match="layers deep"):
        read(tmp_path)


def test_a_folder_is_read_once_whatever_its_links_and_packed_twins(tmp_path):
    (tmp_path / "d.csv").write_bytes(TABLE)
    (tmp_path / "d.csv.gz").write_bytes(gzip.compress(TABLE))
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "notes.json").write_text('{"author": "us"}')
    assert len(read(tmp_path)) == 2
    assert sum(read(tmp_path).rejected.values()) == 1


def test_an_archive_beside_its_unpacked_files_is_read_once(tmp_path, caplog):
    (tmp_path / "set").mkdir()
    (tmp_path / "set" / "d.csv").write_bytes(TABLE)
    (tmp_path / "set.tar.gz").write_bytes(gzip.compress(tarred({"set/d.csv": TABLE})))
    assert len(read(tmp_path)) == 2
    assert "set.tar.gz/set/d.csv as a copy" in caplog.text
    (tmp_path / "other.zip").write_bytes(zipped({"set/d.csv": TABLE.replace(b"int", b"long")}))
    assert len(read(tmp_path)) == 4


def test_a_spreadsheet_among_tables_is_counted(tmp_path):
    (tmp_path / "acme.csv").write_bytes(TABLE)
    (tmp_path / "globex.xlsx").write_bytes(zipped({"xl/workbook.xml": b""}))
    assert read(tmp_path).rejected == {"a whole spreadsheet, which must be saved as CSV": 1}


def test_paths_that_hold_no_data(tmp_path):
    (tmp_path / "d.xlsx").write_bytes(zipped({"xl/workbook.xml": b""}))
    (tmp_path / "d.csv").write_text("version https://git-lfs.github.com/spec/v1\nsize 1\n")
    for name, message in {"missing": "does not exist", "d.xlsx": "Save it as CSV", "d.csv": "git lfs pull"}.items():
        with pytest.raises(InputError, match=message):
            read(tmp_path / name)
    with pytest.raises(InputError, match="does not exist"):
        read("~$d.csv")
    with pytest.raises(InputError, match=r"data\.root is empty"):
        read("")
    with pytest.raises(InputError, match="Did you mean 'devign'"):
        read(tmp_path, type="devgin")


@pytest.fixture
def entries(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FEDVUL_CACHE", str(tmp_path_factory.mktemp("cache")))
    return lambda: list(cache_folder("samples").iterdir())


def test_the_second_reading_is_mapped_from_the_cache(tmp_path, entries):
    (tmp_path / "d.csv").write_bytes(TABLE + b"x" * (1 << 20) + b",1\n")
    first = read(tmp_path)
    written, allocated = entries()[0].stat().st_ino, pa.total_allocated_bytes()
    second = read(tmp_path)
    assert pa.total_allocated_bytes() - allocated < 1 << 16
    assert second == first
    assert [entry.stat().st_ino for entry in entries()] == [written]


def test_the_cache_follows_every_change(tmp_path, entries):
    path = tmp_path / "d.csv"
    path.write_bytes(TABLE)
    before = path.stat()
    assert read(tmp_path).column("label").tolist() == [1, 0]
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # same size, same modification time
        path.write_bytes(TABLE.replace(b",0", b",1"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read(tmp_path).column("label").tolist() == [1, 1]
    (tmp_path / "e.csv").write_bytes(TABLE)
    assert len(read(tmp_path)) == 4
    assert len(entries()) == 1
    assert read(tmp_path, columns={"project": "label"}).column("project")[0] == "1"


@pytest.mark.parametrize("kept", [0, 100, -1])
def test_a_damaged_cache_entry_is_rebuilt(tmp_path, entries, kept):
    (tmp_path / "d.csv").write_bytes(TABLE)
    read(tmp_path)
    entries()[0].write_bytes(entries()[0].read_bytes()[:kept])
    assert len(read(tmp_path)) == 2
