"""Each public format, on a few invented rows; then the real data against its published counts."""

import csv
import hashlib
import io
import json
import lzma
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedvul.core.errors import InputError
from fedvul.data.inspection import inspect_samples
from fedvul.data.loading import load_samples, read_samples
from fedvul.data.settings import DataSettings

DEVIGN = [{"project": "p", "commit_id": f"c{n}", "target": n % 2, "func": f"int f{n}(void)\n\n{{}}"} for n in range(6)]
POSITIONS = {"train": [5, 0, 3], "valid": [4, 1], "test": [2]}


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def read(path, *columns):
    samples = read_samples(DataSettings(root=str(path)))
    assert not samples.rejected
    return samples.format, [tuple(row.values()) for row in samples.table.select(columns).to_pylist()]


def upstream(folder):
    (folder / "function.json.xz").write_bytes(lzma.compress(json.dumps(DEVIGN).encode()))
    for split, positions in POSITIONS.items():
        (folder / f"{split}.txt").write_text("".join(f"{position}\r\n" for position in positions))


def codexglue(folder):
    upstream(folder)
    for split, positions in POSITIONS.items():
        write_lines(folder / f"{split}.jsonl", [{**DEVIGN[n], "idx": n} for n in positions])


def hub_files():
    for split, positions in POSITIONS.items():
        buffer = io.BytesIO()
        pq.write_table(pa.Table.from_pylist([{**DEVIGN[n], "id": n, "target": n % 2 == 1} for n in positions]), buffer)
        yield f"data/{split.replace('valid', 'validation')}-00000-of-00001.parquet", buffer.getvalue()


def hub(folder):
    (folder / "data").mkdir()
    for name, content in hub_files():
        (folder / name).write_bytes(content)


@pytest.mark.parametrize("write", [upstream, codexglue, hub])
def test_devign_is_the_same_in_all_three_forms(tmp_path, write):
    write(tmp_path)
    name, rows = read(tmp_path, "id", "code", "label", "commit", "split")
    splits = ["train", "val", "test", "train", "val", "train"]
    assert name == "devign"
    assert sorted(rows) == [(str(n), row["func"], n % 2, f"c{n}", splits[n]) for n, row in enumerate(DEVIGN)]


def test_a_rejected_devign_row_keeps_its_position(tmp_path):
    upstream(tmp_path)
    (tmp_path / "function.json").write_text(json.dumps([{**DEVIGN[0], "func": ""}, *DEVIGN[1:]]))
    samples = read_samples(DataSettings(root=str(tmp_path)))
    assert samples.column("id")[samples.rows_of("test")].tolist() == ["2"]


@pytest.mark.parametrize(("text", "message"), [("2\n6", "only 6 rows"), ("5", "another split"), ("2\nx", "line 2")])
def test_devign_index_files_must_fit_the_array(tmp_path, text, message):
    upstream(tmp_path)
    (tmp_path / "test.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


class Hub(BaseHTTPRequestHandler):
    """The part of the Hugging Face hub's protocol that a download uses."""

    def do_GET(self):
        files, path, commit = self.server.files, self.path.partition("?")[0], "a" * 40
        if "/resolve/" in path:
            body = files[path.split("/", 6)[6]]
        elif "/tree/" in path:
            listing = [{"type": "file", "path": name, "size": len(files[name]), "oid": commit} for name in files]
            body = json.dumps(listing).encode()
        else:
            body = json.dumps({"id": "x/y", "sha": commit, "siblings": [{"rfilename": n} for n in files]}).encode()
        self.send_response(200 if files and "/google/code_x_glue_cc_defect_detection" in path else 404)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.mark.integration
def test_devign_is_downloaded_once(tmp_path):
    script = """
from fedvul.core.errors import InputError
from fedvul.data.loading import load_samples
from fedvul.data.settings import DataSettings
try:
    print(*sorted(load_samples(DataSettings(type="devign"), 0).column("split")))
except InputError as error:
    print(error)
"""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # A process of its own, because the hub's client reads HF_ENDPOINT as it is imported.
        env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hf")}
        env |= {"FEDVUL_CACHE": str(tmp_path / "cache"), "no_proxy": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        outputs = []
        for server.files in ({}, dict(hub_files()), {}):
            done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, check=False)
            outputs.append(done.stdout.strip() or done.stderr)
        server.shutdown()
    assert outputs[0].startswith("Cannot download") and "data.root" in outputs[0]
    assert outputs[1:] == ["test train train train val val"] * 2


def test_diversevul(tmp_path):
    shared = {"project": "p", "commit_id": "c", "hash": 2**127, "size": 1, "message": "Fix"}
    rows = [{"func": "int f();", "target": 1, "cwe": []}, {"func": "int g();", "target": 0, "cwe": ["CWE-20", "CWE-7"]}]
    write_lines(tmp_path / "diversevul.json", [row | shared for row in rows])
    assert read(tmp_path, "label", "cwes") == ("diversevul", [(1, []), (0, ["CWE-20", "CWE-7"])])


def test_bigvul_and_linevul(tmp_path):
    row = {"": 0, "CWE ID": "CWE-119", "lang": "C++", "func_before": "a\nb\nc", "func_after": "a", "vul": 1}
    write_csv(tmp_path / "msr.csv", [{**row, "flaw_line_index": "0,2"}, {**row, "vul": 0, "flaw_line_index": ""}])
    assert read(tmp_path, "code", "label", "cwes", "language", "flaw_lines") == (
        "bigvul",
        [("a\nb\nc", 1, ["CWE-119"], "cpp", [1, 3]), ("a\nb\nc", 0, ["CWE-119"], "cpp", [])],
    )
    write_csv(tmp_path / "val.csv", [{**row, "processed_func": "b", "target": 1, "flaw_line_index": "0"}])
    assert read(tmp_path / "val.csv", "code", "flaw_lines", "split") == ("linevul", [("b", [1], "val")])


def test_primevul_pairs_survive_a_missing_half(tmp_path):
    halves = [("a", "f", 1), ("b", "g", 1), ("b", "g", 0), ("c", "h", 0), ("d", "i", 1), ("d", "renamed", 0)]
    rows = [
        {
            "idx": n,
            "project": "p",
            "commit_id": commit,
            "target": label,
            "func": f"int {name}();",
            "cwe": [],
            "cve": None,
        }
        for n, (commit, name, label) in enumerate(halves)
    ]
    write_lines(tmp_path / "primevul_test_paired.jsonl", rows)
    name, pairs = read(tmp_path, "pair")
    assert name == "primevul"
    assert pairs[0] == pairs[3] == ("",) != pairs[1] == pairs[2] != pairs[4] == pairs[5] != ("",)
    write_lines(tmp_path / "primevul_test.jsonl", rows[:2])
    assert read(tmp_path, "file")[1] == [("primevul_test.jsonl",)] * 2


def test_sven_is_pairs_and_its_python_is_not_trained_on(tmp_path):
    def fix(n):
        return {
            "func_src_before": f"before{n}",
            "func_src_after": f"after{n}",
            "line_changes": {"deleted": [{"line_no": 2}], "added": [{"line_no": 3}]},
            "commit_link": f"github.com/owner/repo/commit/abc{n}",
            "file_name": "a.py" if n % 2 else "src/a.c",
            "vul_type": "cwe-089",
        }

    write_lines(tmp_path / "train" / "cwe-089.jsonl", map(fix, range(20)))
    write_lines(tmp_path / "val" / "cwe-089.jsonl", map(fix, range(20, 24)))
    name, rows = read(tmp_path, "code", "label", "flaw_lines", "cwes", "project", "commit", "language", "split")
    shared = (["CWE-89"], "owner/repo", "abc0", "c", "train")
    assert (name, len(rows), rows[:2]) == ("sven", 48, [("before0", 1, [2], *shared), ("after0", 0, [], *shared)])
    loaded = load_samples(DataSettings(root=str(tmp_path)), 0)
    assert (len(loaded), set(loaded.column("language")), len(loaded.rows_of("val"))) == (24, {"c"}, 4)
    assert len(load_samples(DataSettings(root=str(tmp_path), languages=()), 0)) == 48


@pytest.mark.parametrize(("dashes", "name"), [(30, "sysevr"), (33, "vuldeepecker")])
def test_slices_lose_their_header(tmp_path, dashes, name):
    end = "-" * dashes
    text = (
        f"1 77/CWE121_Demo_01.c copy 4\r\nint n =\r\n0\r\n1\r\n{end}\r\n"
        f"2 CVE-2000-1/a_PATCHED_b.cpp p [ i ] 9\np [ i ] ;\n0\n{end}\n"
        f"3 78/cut.c copy 1\nint cut;"
    )
    (tmp_path / "slices.txt").write_bytes(text.encode())
    samples = read_samples(DataSettings(root=str(tmp_path)))
    assert (samples.format, samples.rejected) == (name, {"no label": 1})
    assert samples.table.select(["code", "label", "cwes", "program"]).to_pydict() == {
        "code": ["int n =\n0", "p [ i ] ;"],
        "label": [1, 0],
        "cwes": [["CWE-121"], []],
        "program": ["77", "CVE-2000-1"],
    }


def test_a_slice_file_with_a_damaged_start_is_still_read(tmp_path):
    record = f"1 77/a.c copy 4\nint n;\n1\n{'-' * 30}\n"
    (tmp_path / "a.txt").write_text(record)
    (tmp_path / "b.txt").write_text(record[16:] + record)
    samples = read_samples(DataSettings(root=str(tmp_path)))
    assert (len(samples), samples.rejected) == (2, {"no header line": 1})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rows", "vulnerable", "part", "sizes"),
    [
        ("devign", 27_318, 12_460, "splits", {"train": 21_854, "val": 2_732, "test": 2_732}),
        ("sysevr", 64_403, 13_603, "splits", {}),
        ("bigvul", 188_595, 10_859, "splits", {"unknown": 1_523}),
        ("diversevul", 2_508, 1_254, "splits", {}),
        ("primevul", 593, 302, "splits", {"test": 593}),
        ("sven", 1_606, 803, "languages", {"python": 760}),
    ],
)
def test_real_data_has_its_published_counts(real_data, name, rows, vulnerable, part, sizes):
    report = inspect_samples(read_samples(DataSettings(root=str(real_data / name))))
    assert (report["format"], report["rows"], report["vulnerable"], report["rejected"]) == (name, rows, vulnerable, 0)
    assert {key: report[part][key]["rows"] for key in sizes} == sizes
