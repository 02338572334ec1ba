"""The union of the sites' signatures has each once, and does not say which site gave it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from fedvul.core.progress import log
from fedvul.data.advisory_ids import cves_first
from fedvul.data.fixes.signature import Signature, whole_key

#: These are the sites that gave one signature, each by its name and with its own copy.
_Copies = list[tuple[str, Signature]]


def union_of(sites: Mapping[str, Iterable[Signature]]) -> list[Signature]:
    """Takes each site's signatures by its name. The result depends on neither the names nor any order.

    A hash in `fixed` clears a function without a look at its statements. So where several sites describe one problem,
    only the hashes that all of them give are kept, and no site can clear what another's signature flags.
    """
    copies: dict[str, _Copies] = defaultdict(list)
    for site, signatures in sites.items():
        for one in signatures:
            copies[repr(one._replace(ids=(), cwes=(), fixed=[], is_minor=False))].append((site, one))
    merged = [(_merged([one for _, one in copies[content]]), copies[content]) for content in sorted(copies)]
    fixed: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))  # by problem, and then by site
    for signature, own in merged:
        for problem in _problems(signature):
            for site, one in own:
                fixed[problem][site].update(one.fixed)
    for site, problem in sorted(set(_contradictions(merged, fixed))):
        log.warning(
            "Refused a hash from %s: it calls a version fixed that another site's signature of %s calls flawed.",
            *(site, problem),
        )
    agreed = {problem: set.intersection(*by_site.values()) for problem, by_site in fixed.items()}
    return [
        one._replace(fixed=sorted(set(one.fixed).intersection(*(agreed[problem] for problem in _problems(one)))))
        for one, _ in merged
    ]


def _merged(copies: list[Signature]) -> Signature:
    return copies[0]._replace(
        ids=cves_first(name for ids in sorted(one.ids for one in copies) for name in ids),
        cwes=tuple(dict.fromkeys(name for cwes in sorted(one.cwes for one in copies) for name in cwes)),
        fixed=[key for one in copies for key in one.fixed],
        is_minor=all(one.is_minor for one in copies),
    )


def _problems(signature: Signature) -> tuple[str, ...]:
    return signature.ids or (signature.problem,)


def _contradictions(
    merged: list[tuple[Signature, _Copies]], fixed: dict[str, dict[str, set[int]]]
) -> Iterator[tuple[str, str]]:
    """Yields each site that calls another's flawed version fixed, with the problem."""
    for signature, copies in merged:
        flawed = whole_key(signature.wordings)
        for problem in _problems(signature):
            deniers = {site for site, hashes in fixed[problem].items() if flawed in hashes}
            if any(site not in deniers for site, _ in copies):
                yield from ((site, problem) for site in deniers)
