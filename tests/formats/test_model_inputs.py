"""An export stores weights, and not the code that makes their inputs. So that code must go on giving these.

A change that is meant needs a version among a detector's `fingerprints`, so that older exports are refused.
"""

import hashlib
import json
import math
from dataclasses import asdict, is_dataclass
from pathlib import Path

import pytest

import fedvul
from tests.formats.comparing import assert_keeps, read
from tests.released.surface import built_in

V1 = Path(__file__).with_name("v1")

FUNCTIONS = [
    r"""static av_cold int read_name(struct peer *peer, char __user *out, size_t size) {
    char line[64], *end = line; /* a comment */
    int count = recv(peer->socket, line, sizeof(line), 0), total = 0;
#ifdef STRICT
    if (count < 0 || !out) goto fail;
#endif
    for (int i = 0; i < count; i++) {
        switch (line[i]) { case '\n': *end = 0; break; default: total += size / count; end++; }
    }
    list_for_each(item, &peer->items) { av_free(item); }
    do { strcpy(out, line); } while (retry(peer, L"wide", "naïve", 0x1Fu, 1.5e-3));
    return total;
fail:
    exit(1);
}""",
    """template <class T> void Pool<T>::grow(std::vector<T> &items, unsigned more) {
    try { auto *block = new T[used * more]; std::cin >> more; memcpy(block, items.data(), more); delete block; }
    catch (const std::bad_alloc &) { throw; }
}""",
    "int helper(char *to) { gets(to); return 1; }\nint main(int argc, char **argv) { helper(argv[1]); puts(argv[1]); }",
    'void damaged(int *p) { if (p { p[0] = 1 ; log("open\n while (*p',
]


def digest(value):
    text = json.dumps(value, default=lambda part: asdict(part) if is_dataclass(part) else part.tolist())
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@pytest.fixture(scope="module")
def line_head():
    return fedvul.load(V1 / "models" / "line-head", device="cpu")


@pytest.mark.usefixtures("line_head")  # loading a model registers the representations
@pytest.mark.parametrize(
    ("name", "options", "pinned"),
    [
        ("raw", {}, "ea01dc368a85"),
        ("renamed", {}, "2a3b65a40750"),
        ("gadget", {}, "1e072c873c5a"),
        ("sevc", {}, "548aca8fcd73"),
        ("ast", {}, "4405580d7988"),
        ("cfg", {}, "e478e8624f4d"),
        ("cpg", {}, "e1391b78ed62"),
        ("cpg", {"level": "syntax"}, "2e360ce618f5"),
    ],
)
def test_a_representation_gives_what_stored_models_were_trained_on(name, options, pinned):
    representation = built_in(fedvul.Representation)[name](**options)
    assert digest([representation.render(code) for code in FUNCTIONS]) == pinned


def test_the_line_head_sees_what_stored_heads_saw(line_head):
    """The stored head has so few weights that all are trained, so a change to any of a line's features shows."""
    scores = [[float(one) if math.isfinite(one) else None for one in own] for own in line_head.line_scores(FUNCTIONS)]
    assert_keeps(scores, read(V1 / "expected.json")["line_head"])


def test_the_names_with_a_meaning_of_their_own_are_the_same():
    from fedvul.analysis.languages.c import vocabulary  # internal, but no public call would show a name that was added

    lists = ("KEYWORDS", "LIBRARY_NAMES", "LIBRARY_FUNCTIONS", "NO_RETURN", "RISKY_CALLS", "INPUT_CALLS")
    assert digest([sorted(getattr(vocabulary, name)) for name in lists]) == "b573eb36f287"
