"""An edit is what one fix did to the source files, whether it is a commit or a patch."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from fedvul.analysis.functions import Function
from fedvul.analysis.language import language_of
from fedvul.analysis.languages.c.functions import function_spans
from fedvul.analysis.languages.c.regions import Span, region_spans
from fedvul.analysis.sources import source_text
from fedvul.core.progress import log
from fedvul.data.files import MAX_RECORD
from fedvul.data.mining.changes import Comparison, Definition, compare

#: JSON spells a byte with up to six characters, and a row must stay within what readers take.
MAX_FILE = MAX_RECORD // 8
#: A fix often raises the release's number too. A limit such as `MIN_TLS_VERSION` is no such number.
_RELEASE_NUMBER = re.compile(
    r"(?!(?:.*_)?(?:min|max|default)_)(?:.*_)?(?:(?:ver|version)_(?:major|minor|micro|patch|num|number|str|string)"
    r"|(?:major|minor|micro|patch)_version|version|vernum|patchlevel|release_date)",
    re.IGNORECASE,
)


class Text(NamedTuple):
    path: str
    content: str | bytes  # empty where the file is absent


class Edit(NamedTuple):
    commit: str  # its hash, or the patch's name
    label: str  # a shorter form of that, for ids and messages
    time: float | None
    ids: tuple[str, ...]
    cwes: tuple[str, ...]
    files: Iterable[tuple[Text, Text]]  # each before and after

    def compared(self) -> tuple[Comparison, list[tuple[Definition, Definition]]]:
        """Returns the comparison of the functions, and each region that changed, before and after."""
        functions: tuple[list[Definition], list[Definition]] = ([], [])
        regions: tuple[list[Definition], list[Definition]] = ([], [])
        for file, versions in enumerate(self.files):
            for side, version in enumerate(versions):
                text = source_text(version.content)
                spans = function_spans(text)
                functions[side].extend(_definitions(text, spans, version.path, file))
                regions[side].extend(_definitions(text, region_spans(text, spans), version.path, file))
        changed = compare(_unlike(*regions), _unlike(*reversed(regions))).changed
        return compare(*functions), [pair for pair in changed if not _RELEASE_NUMBER.fullmatch(pair[0].function.name)]


def is_mined(path: str, exclude: list[str]) -> bool:
    """Says whether a file is C or C++, and no pattern names it or a folder above it."""
    patterns = (f"{pattern.removeprefix('./').strip('/')}/*" for pattern in exclude)
    return bool(language_of(path)) and not any(fnmatchcase(f"{path}/", pattern) for pattern in patterns)


def warn_of_size(path: str, label: str) -> None:
    log.warning("Leaving out %s in %s: it is over %d MiB.", path, label, MAX_FILE >> 20)


def _definitions(text: str, spans: list[Span], path: str, file: int) -> list[Definition]:
    starts = [0, *(match.end() for match in re.finditer("\n", text))]
    return [
        Definition(
            Function(name, bisect_right(starts, start), bisect_right(starts, end - 1), text[start:end]), path, file
        )
        for name, start, end in spans
    ]


def _unlike(regions: list[Definition], others: list[Definition]) -> list[Definition]:
    """Leaves out the regions that are among `others` to the letter, so that a large table is not cut into tokens."""
    copies = Counter((other.file, other.function.code) for other in others)
    kept = []
    for region in regions:
        copies[key := (region.file, region.function.code)] -= 1
        if copies[key] < 0:
            kept.append(region)
    return kept
