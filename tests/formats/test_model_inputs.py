"""An export stores weights, and not the code that makes their inputs. So that code must go on giving these.

A change that is meant needs a version among `Learner.fingerprints`, so that older exports are refused.
"""

import hashlib
import json
from dataclasses import asdict, is_dataclass

import pytest

from fedvul.analysis import vocabulary
from fedvul.data.representations import Ast, Cfg, Cpg, Gadget, Raw, Renamed, Sevc
from fedvul.lines.listing import Listing
from fedvul.lines.traits import traits_of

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


@pytest.mark.parametrize(
    ("representation", "pinned"),
    [
        (Raw(), "ea01dc368a85"),
        (Renamed(), "2a3b65a40750"),
        (Gadget(), "1e072c873c5a"),
        (Sevc(), "548aca8fcd73"),
        (Ast(), "4405580d7988"),
        (Cfg(), "e478e8624f4d"),
        (Cpg(), "e1391b78ed62"),
        (Cpg(level="syntax"), "2e360ce618f5"),
    ],
    ids=repr,
)
def test_a_representation_gives_what_stored_models_were_trained_on(representation, pinned):
    assert digest([representation.render(code) for code in FUNCTIONS]) == pinned


def test_the_line_head_sees_what_stored_heads_saw():
    assert digest([traits_of(Listing.of(code), 18) for code in FUNCTIONS]) == "9fe1d99b3d50"


def test_the_names_with_a_meaning_of_their_own_are_the_same():
    lists = ("KEYWORDS", "LIBRARY_NAMES", "LIBRARY_FUNCTIONS", "NO_RETURN", "RISKY_CALLS", "INPUT_CALLS")
    assert digest([sorted(getattr(vocabulary, name)) for name in lists]) == "b573eb36f287"
