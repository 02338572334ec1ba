"""Screening rejects unusable rows from any reader, and warns of those that look wrong."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fedvul.analysis.sources import well_formed
from fedvul.core.progress import log
from fedvul.data.samples import Rejected, Sample

_UPPER_HALF = bytes(range(128, 256)).decode("cp1252", "ignore") + "\x81\x8d\x8f\x90\x9d"
# Other scripts, read as Windows-1252, are long runs of accents and signs. So is Shift-JIS, except that its second
# bytes may be ASCII: its kana show as every other character being \x82 or \x83. Signs alone, as in a ruler, are fine.
_GARBLED = re.compile(rf"(?=.{{0,3}}[À-ÿ])[{_UPPER_HALF}]{{4}}|(?:[\u201a\u0192].){{2}}")
_PUNCTUATION = re.compile(r"[;{=]|\)\W|#\s*define\s")  # which a name, a signature or a path lacks
_LOOKS_GARBLED = (
    "Text looks garbled in {count:,} or more rows, the first {row}, as GBK or Shift-JIS does when read as UTF-8. "
    "Save the source as UTF-8, for example with `iconv -f GBK -t UTF-8`."
)
_NOT_CODE = (
    "The code of {count:,} rows looks like names or paths, the first {row}. "
    "If another column holds the code, set data.columns (or --columns) to {{code: NAME}}."
)


@dataclass
class Screening:
    rows: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    _doubted: Counter[str] = field(default_factory=Counter)
    _owners: set[tuple[str, str]] = field(default_factory=set)  # (column, name) of each project and client
    _first: dict[str, str] = field(default_factory=dict)  # where each reason or warning came up

    def accepted(self, rows: Iterable[Sample | Rejected]) -> Iterator[Sample]:
        """Yields the samples among `rows`, each with a unique id."""
        taken: set[str] = set()
        for position, row in enumerate(rows):
            if isinstance(row, Sample) and (not row.code or row.code.isspace()):
                row = Rejected("no code", f"{row.file} {row.id}".strip())
            if isinstance(row, Rejected):
                self.rejected[row.reason] += 1
                self._first.setdefault(row.reason, row.where)
                continue
            name = row.id or str(position)
            while name in taken:
                name += f"#{position}"
            taken.add(name)
            self.rows += 1
            self._owners.update((("project", row.project), ("client", row.client)))
            if any(not text.isascii() and _GARBLED.search(text) for text in (row.code, row.project, row.client)):
                self._doubt(_LOOKS_GARBLED, f"with id {name} in {row.file}")
            if not row.is_region and not _PUNCTUATION.search(row.code):
                self._doubt(_NOT_CODE, f"being {row.code[:40]!r} in {row.file}")
            yield row._replace(code=well_formed(row.code), fixed=well_formed(row.fixed), id=name)

    def rejections(self) -> list[str]:
        return [
            f"Rejected {n:,} ({reason}), the first at {self._first[reason]}." for reason, n in self.rejected.items()
        ]

    def warn(self) -> None:
        for text in self.rejections():
            log.warning("%s", text)
        for doubt, count in self._doubted.items():
            if doubt != _NOT_CODE or count > self.rows / 2:  # real data has a few such rows
                log.warning("%s", doubt.format(count=count, row=self._first[doubt]))
        spellings: dict[tuple[str, str], str] = {}
        for column, name in sorted(self._owners):
            if (other := spellings.setdefault((column, name.casefold().rstrip(".")), name)) != name:
                log.warning("%r and %r count as two %ss. If they are one, spell them alike.", other, name, column)
                break

    def _doubt(self, doubt: str, row: str) -> None:
        self._doubted[doubt] += 1
        self._first.setdefault(doubt, row)
