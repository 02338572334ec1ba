from itertools import permutations

import pytest
import torch

from fedvul.analysis.flow import Flow
from fedvul.analysis.graph import Graph
from fedvul.config.loading import load_config
from fedvul.data.loading import read_samples
from fedvul.data.representations import REPRESENTATIONS, Ast, Cfg, Cpg, Gadget, Sevc
from fedvul.data.settings import DataSettings
from fedvul.scan.detector import Detector
from tests.models.training import randomize

CODE = "void f(char *s, int n) { char d[8]; if (n < 8) move_bytes(d, s); n = n + 1; free(s); }"


@pytest.mark.parametrize("name", ["raw", "verbatim", "renamed", "gadget", "sevc", "ast", "cfg", "cpg"])
@pytest.mark.parametrize("code", [CODE, ""])
def test_each_renders_its_form(name, code):
    representation = REPRESENTATIONS.get(name)()
    view = representation.render(code)
    assert isinstance(view, Graph) == (representation.form == "graph")
    assert view or isinstance(view, str)


def test_each_graph_has_its_own_edge_types():
    types = [set(each.render(CODE).edge_counts()) for each in (Ast(), Cfg(), Cpg(), Cpg(level="syntax"))]
    shared = {"ast", "cfg", "last_read", "last_write", "next"}
    assert types == [{"ast"}, {"cfg"}, shared | {"control"}, shared | {"computed_from"}]


@pytest.mark.parametrize(
    ("calls", "seeds"),
    [("default", ["free"]), ("MOVE_*", ["move_bytes"]), ("[default, move_bytes]", ["move_bytes", "free"])],
)
def test_the_risky_calls_are_a_config_key(calls, seeds):
    gadget = load_config({"data.representation": "gadget", "gadget.calls": calls}).chosen("data.representation")
    assert [item.seed for item in gadget.slices([Flow(CODE)])[0].slices] == seeds


def test_a_whole_file_is_sliced_across_its_functions():
    assert Gadget().render("int room() { return 7; }\nvoid f() { malloc(room()); }") == [
        "int FUN1 ( ) return 7 ;",
        "return 7 ; malloc ( FUN1 ( ) ) ;",
    ]


def test_a_function_scores_as_its_highest_slice():
    config = load_config({"data.representation": "gadget", "model.type": "ngram", "ngram.bits": 10})
    detector = Detector(config, ("safe", "vulnerable"), torch.device("cpu"))
    randomize(detector)
    calls = ["malloc(1);", "free(0);", "system(CMD);"]
    alone = detector.score([f"f() {{ {call} }}" for call in calls])
    together = detector.score([f"f() {{ {' '.join(order)} }}" for order in permutations(calls)])
    assert len(set(alone)) == 3
    assert together == pytest.approx(alone.max())


@pytest.mark.slow
def test_devign_parses(real_data):
    codes = list(read_samples(DataSettings(root=str(real_data / "devign"))).codes())[::10]
    assert sum(Cpg().render(code).parse != "tokens" for code in codes) >= 0.99 * len(codes)
    assert all(Sevc().render(code) for code in codes)
