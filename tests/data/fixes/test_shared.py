"""What travels between parties: its form, its checks, and the union of several sites'."""

import json
import tracemalloc
import zlib
from itertools import permutations

import pytest

from fedvul.data.fixes.checks import accepted
from fedvul.data.fixes.matching import Unit, match
from fedvul.data.fixes.packing import SHARED, anonymous, pack
from fedvul.data.fixes.pairs import FixPair, read_pairs
from fedvul.data.fixes.signature import Signature, signatures_of, whole_key
from fedvul.data.fixes.signature_set import SignatureSet
from fedvul.data.fixes.union import union_of
from tests.data.fixes.invented import flawed, signature

CVE, OTHER = "CVE-2025-1000", "CVE-2025-2000"


def line_of(one):
    return json.loads(zlib.decompress(pack([one])))


def packed(*lines):
    return zlib.compress("\n".join(map(json.dumps, lines)).encode())


def test_every_field_of_a_signature_is_known_to_leave_or_to_stay():
    assert set(Signature._fields) - set(SHARED) == {"project", "commit", "path", "time"}


def test_the_origin_and_the_order_stay_at_the_site():
    own = {"project": "zq-project", "commit": "zq-commit", "path": "zq/path.c", "time": 1234567890.0}
    made = [signature("zq_a", CVE, cwes=("CWE-787",), **own), signature("zq_b", **own)]
    assert pack(made) == pack(made[::-1])
    assert not any(word in zlib.decompress(pack(made)) for word in (b"zq", b"1234567890", b"memcpy"))
    back = sorted(accepted(pack(made), "acme"), key=lambda one: not one.ids)
    assert back == list(map(anonymous, made)) and (back[0].ids, back[0].cwes) == ((CVE,), ("CWE-787",))


def change(**fields):
    return lambda line: {"changes": [line["changes"][0] | fields]}


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda line: {"project": "acme"}, "malformed ('project': extra inputs"),
        (lambda line: {"name": -1}, "malformed ('name'"),
        (lambda line: {"fixed": [1 << 32]}, "malformed ('fixed.0'"),
        (lambda line: {"shapes": None}, "malformed ('shapes'"),
        (lambda line: {"is_minor": "no"}, "malformed ('is_minor'"),
        (lambda line: {"wordings": line["wordings"][1:]}, "differ in length"),
        (lambda line: {"weights": [0] * len(line["weights"])}, "impossible weight"),
        (lambda line: {"weights": [127] * len(line["weights"])}, "impossible weight"),
        (lambda line: {"changes": []}, "no change"),
        (change(end=99), "outside the function"),
        (change(form="__class__"), "unknown form"),
        (change(form="shapes"), "unknown form"),  # A file with this as its first change could not be read back.
        (change(added=[]), "adds nothing"),
        (lambda line: {"ids": [OTHER, "<script>"]}, "'<script>' is not the id of a public advisory"),
        (lambda line: {"ids": [OTHER, "CVE-2025-1000 x"]}, "is not the id"),
        (lambda line: {"cwes": ["CWE-787\n"]}, "is not a CWE"),
        (lambda line: {"fixed": list(range(1001))}, "oversized (1,001 fixed versions)"),
        (lambda line: {key: [1] * 5001 for key in ("shapes", "wordings", "weights")}, "oversized (5,001 statements)"),
        (lambda line: {"fixed": [1] * (1 << 20)}, "oversized"),
    ],
)
def test_a_bad_signature_is_refused_by_name_and_the_others_are_kept(spoil, reason, caplog):
    good, bad = signature("a", CVE), line_of(signature("b", OTHER))
    assert accepted(packed(bad | spoil(bad), line_of(good)), "acme") == [good]
    (warning,) = caplog.messages
    assert warning.startswith(f"Refused the signature {OTHER} of acme: it is") and reason in warning


def test_a_signature_of_what_most_functions_have_is_refused(caplog):
    vague = FixPair("int main(void) { return 0; }", "int main(void) { check(); return 0; }", (CVE,))
    (made,) = signatures_of([vague])
    assert match(made, Unit("main", 'int main(void) { puts("Hello"); return 0; }')).is_flawed
    assert accepted(pack([made]), "acme") == []
    assert caplog.messages == [f"Refused the signature {CVE} of acme: it would match almost any function."]


@pytest.mark.parametrize("blob", [b"", b"PAR1", zlib.compress(b"{}")[:-3], zlib.compress(b"{}") * 2])
def test_damaged_data_is_refused(blob, caplog):
    assert accepted(blob, "acme") == [] and "all the signatures of acme: they are malformed" in caplog.text


def test_a_decompression_bomb_is_not_expanded(caplog):
    bomb = zlib.compress(bytes(64 << 20), 1)
    tracemalloc.start()
    assert accepted(bomb, "acme", most_bytes=1 << 20) == []
    assert tracemalloc.get_traced_memory()[1] < 8 << 20
    tracemalloc.stop()
    assert "all the signatures of acme: they are oversized" in caplog.text


def test_many_bad_signatures_do_not_fill_the_log(caplog):
    assert accepted(packed(*[[]] * 100), "acme") == []
    assert len(caplog.messages) == 6 and caplog.messages[-1] == "Refused 95 more signatures of acme."


def test_the_union_has_each_signature_once_and_is_the_same_whoever_sent_what():
    parts = [[signature("a", CVE), signature("b")], [signature("a", CVE)], [signature("c", OTHER)]]
    unions = [union_of(dict(zip("xyz", order, strict=True))) for order in permutations(parts)]
    assert all(union == unions[0] for union in unions)
    assert sorted(one.ids for one in unions[0]) == [(), (CVE,), (OTHER,)]
    assert all(one.fixed for one in unions[0])


@pytest.mark.parametrize("kind", ["the same signature", "another of that problem"])
def test_no_sites_hash_clears_what_anothers_signature_flags(kind, caplog):
    honest, edited = signature("a", CVE), Unit("read_a", flawed("a").replace("    return", "    note(s);\n    return"))
    lie = honest if kind == "the same signature" else signature("b", CVE)
    lie = lie._replace(fixed=[whole_key(edited.keys("wordings")), whole_key(honest.wordings)])
    assert match(honest, edited).is_flawed and not match(lie, edited).is_flawed
    found = [match(one, edited) for one in union_of({"acme": [honest], "brix": [lie]})]
    assert [one.is_flawed for one in found if one] == [True]
    assert len(caplog.messages) == 1 and "Refused a hash from brix" in caplog.text and CVE in caplog.text


def test_a_near_copy_neither_displaces_a_signature_nor_renames_it():
    honest = signature("a", OTHER)
    near = [honest._replace(shapes=[0] * len(honest.shapes)), honest._replace(ids=(CVE,))]
    assert honest in union_of({"acme": [honest], "brix": near})


@pytest.mark.slow
def test_no_real_signature_is_refused(real_data):
    for name in ("c", "c_pairs"):
        made = list(filter(None, signatures_of(read_pairs(real_data / "cve" / f"{name}.jsonl.xz"))))
        assert len(accepted(pack(made), name)) == len(made) > 1000


def test_merging_keeps_the_origin_that_a_shared_copy_lacks_and_keeps_other_shapes_apart():
    own = signature("a", CVE, project="lib", commit="c0ffee0", path="a.c", time=1.0)
    other = own._replace(shapes=own.shapes[::-1])
    for copies in permutations([anonymous(own), own]):
        assert list(SignatureSet.of([*copies, other])) == [own, other]
