"""A signature from another party is checked before it is used, and a bad one is refused by name."""

import re
from functools import cache

from fedvul.analysis.language import LANGUAGES, language_named
from fedvul.core.errors import Refused
from fedvul.core.progress import log
from fedvul.data.advisory_ids import advisory_ids
from fedvul.data.fixes.matching import Unit, match
from fedvul.data.fixes.outlines.lowered import invented
from fedvul.data.fixes.packing import lines_of, name_in, parse
from fedvul.data.fixes.signature import MOST_STATEMENTS, Signature, weight_of
from fedvul.data.fixes.signature_set import as_set

#: One site's signatures may take so many bytes once they are decompressed.
MOST_BYTES = 128 << 20
_MOST_IDS, _MOST_VERSIONS, _MOST_WARNINGS, _MOST_REFUSED = 100, 1000, 5, 10_000
_HEAVIEST = weight_of(["field"] * 100)
_CWE = re.compile(r"CWE-[1-9][0-9]{0,4}")

#: These bodies have nothing in common but the statements that most functions have.
_ORDINARY = (
    "return 0;",
    "a = b; return 0;",
    "n++; return 0;",
    "if (a) n = 1; return 0;",
    "total += size; return total;",
    "flags |= bit; return flags;",
    "int r; r = step(); if (r < 0) return r; return 0;",
    "int i; int n = 0; for (i = 0; i < size; i++) n += table[i]; return n;",
    "char *p; p = malloc(size); if (!p) return -1; use(p); free(p); return 0;",
    "if (p == NULL) return -1; lock(p); n++; unlock(p); return 0;",
    "int r = 0; if (bad) goto out; r = step(a, b); out: return r;",
    "switch (kind) { case 0: a = b; break; default: break; } return 1;",
    "while (n) { if (done) break; else n--; } step(); return 0;",
    "if (a) { a = 0; return 1; } note(a, b); return -1;",
)
_HEADS = (
    *("int f(void)", "void f(void)", "int f(int a)"),
    *("int main(void)", "int main(int argc, char **argv)", "int main(int argc, char *argv[])"),
)
#: These do the same for every other language, as its outline would spell them.
_NEUTRAL = (
    *("return $", "$ = $ ; return $", "$ += 1 ; return $", "@ ( ) ; return $", "@ ( $ ) ; return $"),
    *("$ = @ ( ) ; if $ ; return $ ; @ ( $ ) ; return", "$ = @ ( $ ) ; if ! $ ; return ; return $"),
    *("if $ ; $ = 0 ; else ; @ ( $ , $ ) ; return", "while $ ; $ -= 1 ; @ ( ) ; return"),
    *("$ = 0 ; if ! $ ; return ; $ = @ ( $ ) ; @ ( $ ) ; return $", "$ = $ ; $ = @ ( ) ; @ ( $ , $ )"),
)
_NEUTRAL_HEADS = ("@ ( )", "@ ( $ )", "@ ( $ , $ )")
#: No real flaw is in more than so many of these unrelated bodies.
_MOST_MATCHED = 2


def accepted(packed: bytes, sender: str, most_bytes: int = MOST_BYTES) -> list[Signature]:
    """Returns the signatures that pass every check, and warns of the others."""
    passed, refused = [], 0
    try:
        for number, line in enumerate(lines_of(packed, most_bytes), start=1):
            try:
                passed.append(checked(line))
            except Refused as fault:
                if (refused := refused + 1) <= _MOST_WARNINGS:
                    log.warning("Refused the signature %s of %s: %s.", name_in(line) or number, sender, fault)
                elif refused > _MOST_REFUSED:
                    raise Refused(f"over {_MOST_REFUSED:,} of them are unusable") from None
    except Refused as fault:
        log.warning("Refused all the signatures of %s: %s.", sender, fault)
        return []
    if refused > _MOST_WARNINGS:
        log.warning("Refused %s more signatures of %s.", f"{refused - _MOST_WARNINGS:,}", sender)
    return passed


def checked(line: bytes) -> Signature:
    signature = parse(line)
    if fault := fault_of(signature):
        raise Refused(fault)
    return signature


def fault_of(signature: Signature) -> str | None:
    """Says why a signature cannot be shared, if it cannot."""
    for count, most, what in (
        (len(signature.shapes), MOST_STATEMENTS, "statements"),
        (len(signature.changes), 2 * len(signature.shapes) + 2, "changes"),
        (len(signature.fixed), _MOST_VERSIONS, "fixed versions"),
        (len(signature.ids) + len(signature.cwes), _MOST_IDS, "ids and CWEs"),
    ):
        if count > most:
            return f"it is oversized ({count:,} {what})"
    if flaw := _malformation(signature):
        return f"it is malformed ({flaw})"
    return "it would match almost any function" if _matches_anything(signature) else None


def _malformation(signature: Signature) -> str | None:
    if odd := [name for name in signature.ids if advisory_ids(name) != (name,) or not name.isascii()]:
        return f"{odd[0]!r} is not the id of a public advisory"
    if odd := [name for name in signature.cwes if not _CWE.fullmatch(name)]:
        return f"{odd[0]!r} is not a CWE"
    if any(abs(weight) > _HEAVIEST for weight in signature.weights):
        return "a statement has an impossible weight"
    if any(change.start == change.end and not change.added for change in signature.changes):
        return "a change removes nothing and adds nothing, so no code could ever have it"
    return as_set([signature]).misfit()


def _matches_anything(signature: Signature) -> bool:
    """Tries the signature on unrelated functions, as if each had the name that it looks for."""
    flagged = set()
    for body, unit, keys in _probes():
        if not keys.isdisjoint(signature.shapes):
            found = match(signature._replace(name=unit.name), unit)
            flagged |= {body} if found and found.is_flawed else set()
    return len(flagged) > _MOST_MATCHED


@cache
def _probes() -> list[tuple[str, Unit, set[int]]]:
    units = [(body, Unit("f", f"{head} {{ {body} }}")) for body in _ORDINARY for head in _HEADS]
    for family in sorted({language_named(name).family for name in LANGUAGES.entries()} - {"c"}):
        units += [
            (body, Unit("f", invented(f"{head} ; {body}", language_named(family))))
            for body in _NEUTRAL
            for head in _NEUTRAL_HEADS
        ]
    return [(body, unit, set(unit.outline.keys)) for body, unit in units]
