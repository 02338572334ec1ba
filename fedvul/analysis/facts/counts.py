"""An index that is refused only if it is greater than a count can still equal it, which is one too many."""

import re

from fedvul.analysis.facts.access import Access
from fedvul.analysis.facts.flaws import Cause
from fedvul.analysis.form import Term

COUNT_NAME = re.compile(r"(\w*_)?(n[rb]|num|number|count|cnt|nelems?|nentries)(_\w*)?|n_\w+|num\w+s", re.IGNORECASE)


def is_count(term: Term) -> bool:
    return term.kind in ("name", "member") and bool(COUNT_NAME.fullmatch(term.text))


def check(access: Access) -> None:
    """Where the size of the array is known, that decides instead."""
    index = access.extent
    if index.value.up_to and not access.block.size and not is_count(index.term) and index.term.kind != "unary":
        name, (count, step) = access.variable(), index.value.up_to
        reason = f"{access.role_of(name)}, and its check lets it equal `{count}`."
        access.report(193, name, reason, Cause("count", [step]))
