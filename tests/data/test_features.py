import gc
import importlib
import logging
import multiprocessing
import subprocess
import sys
import threading
import zlib
from dataclasses import dataclass, field

import pytest

from fedvul.data.features import Encoded, cached_features, featurize
from fedvul.data.loading import read_samples
from fedvul.data.representations import Cfg, Gadget, Raw, Sevc
from fedvul.data.samples import Sample, Samples
from fedvul.data.settings import DataSettings
from fedvul.models.hashing import HashedWords
from fedvul.models.windows import Windowing


@dataclass
class Letters:
    """Spells each text out, or counts a graph's nodes."""

    seen: list = field(default_factory=list)

    def encode(self, views):
        self.seen += views
        return [Encoded([list(view.encode()) if isinstance(view, str) else [len(view.kinds)]]) for view in views]

    def fingerprint(self):
        return "letters"


def spelt(features, row):
    return [bytes(sequence.tolist()).decode() for sequence in features.sequences(row)]


def test_a_function_has_a_sequence_for_each_slice():
    codes = ["f() { malloc(1); malloc(2); malloc(3); }", "g() { return; }", "h() { free(0); }"]
    features = featurize(codes, Gadget(max_slices=2), Letters())
    expected = [["malloc ( 1 ) ;", "malloc ( 2 ) ;"], ["FUN1 ( ) return ;"], ["free ( 0 ) ;"]]
    assert [spelt(features, row) for row in range(3)] == expected
    assert features.cut.tolist() == [True, False, False]


def test_a_capped_graph_counts_as_cut():
    features = featurize(["f() { a(); }", "f() { a(); b(); }"], Cfg(max_nodes=3), Letters())
    assert [features.sequences(row)[0].tolist() for row in range(2)] == [[3], [3]]
    assert features.cut.tolist() == [False, True]


@pytest.mark.parametrize("representation", [Gadget(), Sevc()])
def test_a_data_set_of_slices_is_only_renamed(representation, tmp_path):
    (tmp_path / "slices.txt").write_text("1 7/a.c free 3\nvoid bad()\nint n = 1 ;\nfree ( p );\n1\n" + "-" * 30 + "\n")
    features = cached_features(read_samples(DataSettings(root=str(tmp_path))), representation, Letters())
    assert spelt(features, 0) == ["void FUN1 ( ) int VAR1 = 1 ; free ( VAR2 ) ;"]


def test_parsing_is_reported_by_label_from_the_cache_too(caplog):
    samples = Samples.of([Sample("f() { a(); }", 0), Sample("f() { a();", 1), Sample("g() {", 0), Sample("@ @ @", 1)])
    encoder = Letters()
    with caplog.at_level(logging.INFO, "fedvul"):
        assert [len(cached_features(samples, each, encoder)) for each in (Cfg(), Cfg(), Raw())] == [4, 4, 4]
    assert len(encoder.seen) == 8
    assert caplog.messages == 2 * [
        "Functions parsed: 1 (0 vulnerable) as written, 2 (1 vulnerable) after repair, 1 (1 vulnerable) as bare tokens."
    ]


def test_editing_what_an_encoder_imports_renews_its_features(tmp_path, monkeypatch):
    (tmp_path / "own_encoder.py").write_text(
        "from fedvul import Encoded\nfrom own_ids import ids\n"
        "class Own:\n"
        "    def encode(self, texts): return [Encoded([ids()]) for _ in texts]\n"
        "    def fingerprint(self): return ''\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for ids in ([1], [2, 3]):
        (tmp_path / "own_ids.py").write_text(f"def ids(): return {ids}\n")
        importlib.invalidate_caches()
        encoder = importlib.import_module("own_encoder").Own()
        assert cached_features(Samples.of([Sample("f() {}", 0)]), Raw(), encoder).sequences(0)[0].tolist() == ids
        del sys.modules["own_encoder"], sys.modules["own_ids"]


def test_many_functions_keep_their_order_and_leave_nothing_running():
    threads = threading.active_count()
    features = featurize((f"n{row}" for row in range(4000)), Raw(), HashedWords(1 << 20, Windowing(8, "head", 1)))
    expected = [zlib.crc32(f"n{row}".encode()) % (1 << 20) for row in range(4000)]
    assert [features.sequences(row)[0].item() for row in range(4000)] == expected
    assert (multiprocessing.active_children(), threading.active_count()) == ([], threads)


def test_a_plug_in_runs_in_the_callers_process():
    encoder = Letters()
    featurize(["a"] * 4000, Raw(), encoder)
    assert len(encoder.seen) == 4000
    assert gc.isenabled()


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "from fedvul.core.pool import parallel_map\nprint(sum(parallel_map(lambda n: n * n, range(100))))"
    )
    assert subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True).stdout.split() == [b"328350"]
