"""A statement in SQL is known by how it starts."""

import re
from functools import lru_cache

from fedvul.analysis.flow import Flow

_STATEMENT = re.compile(
    r"\s*(select\s+(distinct\s+|top\s+\d+\s+)?([^\s,]+|\w+\s*\([^()]*\))(\s+as\s+\w+)?\s*(,[^;]*)?\sfrom\s"
    r"|select\s+exists\s*\(|with\s+\w+\s+as\s*\(\s*select\s|(insert|replace)\s+(ignore\s+|or\s+\w+\s+)?into\s"
    r"|update\s+\S+\s+(as\s+\w+\s+)?set\s|delete\s+from\s)",
    re.IGNORECASE,
)
_SHORTEST = len("delete from")


def is_statement(text: str | None) -> bool:
    return bool(text and _STATEMENT.match(text))


@lru_cache(maxsize=16)
def is_written_by(flow: Flow) -> bool:
    return any(
        is_statement(token.lstrip("f").lstrip("\"'`")) for token in flow.outline.tokens if len(token) > _SHORTEST
    )
