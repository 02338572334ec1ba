"""The union of the sites' signatures has each once, and does not say which site gave it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from fedvul.core.progress import log
from fedvul.data.fixes.signature import Signature, whole_key

#: These are the hashes of fixed versions, by problem and then by the site that gave them.
_Fixed = dict[str, dict[str, set[int]]]


def union_of(sites: Mapping[str, Sequence[Signature]]) -> list[Signature]:
    """Takes each site's signatures by its name. The result depends on neither the names nor any order.

    No site can alter another's signature: only copies with the same ids and statements are merged. A hash in `fixed`
    clears a function without a look at its statements, so it is kept only if every site with that problem gives it.
    """
    copies: dict[str, list[Signature]] = defaultdict(list)
    fixed: _Fixed = defaultdict(lambda: defaultdict(set))
    for site, signatures in sites.items():
        for one in signatures:
            copies[repr(one._replace(fixed=[], is_minor=False))].append(one)
            for problem in _problems(one):
                fixed[problem][site].update(one.fixed)
    for site, problem in sorted(set(_contradictions(sites, fixed))):
        log.warning(
            "Refused a hash from %s: it calls a version fixed that another site's signature of %s calls flawed.",
            *(site, problem),
        )
    agreed = {problem: set.intersection(*by_site.values()) for problem, by_site in fixed.items()}
    return [_merged(copies[content], agreed) for content in sorted(copies)]


def _merged(copies: list[Signature], agreed: dict[str, set[int]]) -> Signature:
    fixed = {key for one in copies for key in one.fixed}.intersection(*map(agreed.__getitem__, _problems(copies[0])))
    return copies[0]._replace(fixed=sorted(fixed), is_minor=all(one.is_minor for one in copies))


def _problems(signature: Signature) -> tuple[str, ...]:
    return signature.ids or (signature.problem,)


def _contradictions(sites: Mapping[str, Sequence[Signature]], fixed: _Fixed) -> Iterator[tuple[str, str]]:
    """Yields each site that calls another's flawed version fixed, with the problem."""
    for site, signatures in sites.items():
        for one in signatures:
            flawed = whole_key(one.wordings)
            for problem in _problems(one):
                if flawed not in fixed[problem][site]:
                    yield from ((other, problem) for other, hashes in fixed[problem].items() if flawed in hashes)
