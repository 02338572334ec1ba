"""The slice files of SySeVR (Li et al., 2021) and VulDeePecker (Li et al., 2018) share a layout."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from fedvul.data.files import MAX_RECORD, File, too_long
from fedvul.data.readers import Reader, Source, register_reader
from fedvul.data.samples import Rejected, Sample
from fedvul.data.tables.cells import parse_language

_HEADER = re.compile(r"\d+ (\S+) .* \d+")
_END = re.compile(r"^[01][ \t]*\n+(-{30,33})[ \t]*$", re.MULTILINE)
_CWE = re.compile(r"CWE[-_]?0*([1-9]\d{0,4})", re.IGNORECASE)


@register_reader("sysevr")
class SySeVR(Reader):
    """Program slices from SARD and NVD. The header of each, which gives the label away, is not part of its code."""

    sliced = True
    dashes = 30

    def detect(self, source: Source) -> bool:
        return any(_dashes(file) == self.dashes for file in source.files)

    def read(self, source: Source) -> Iterator[Sample | Rejected]:
        for file in source.files:
            if _dashes(file):
                for number, lines in _blocks(file):
                    yield _sample(file, number, lines)


@register_reader("vuldeepecker")
class VulDeePecker(SySeVR):
    """Code gadgets from SARD and NVD. The header of each, which gives the label away, is not part of its code."""

    dashes = 33


def _dashes(file: File) -> int:
    """Returns the length of the line that ends a record, or 0 if the file holds no slices."""
    first = file.start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")[:1]
    if not (first.isdigit() or file.suffix == ".txt"):
        return 0
    head = file.head(1 << 18)
    end = _END.search(head)
    return len(end[1]) if end and any(_HEADER.fullmatch(line.strip()) for line in head.split("\n")) else 0


def _blocks(file: File) -> Iterator[tuple[int, list[str]]]:
    """Yields each record's first line number and its lines."""
    lines: list[str] = []
    start = size = 0
    for number, line in enumerate(file.lines(), 1):
        if line.startswith("-" * 30) and not line.strip().strip("-"):
            if lines:
                yield start, lines
            lines, size = [], 0
        elif not line.isspace():
            start = start if lines else number
            lines.append(line)
            size += len(line)
            if size > MAX_RECORD:
                raise too_long(f"{file.where}, line {start}")
    if lines:
        yield start, lines


def _sample(file: File, number: int, lines: list[str]) -> Sample | Rejected:
    header, label = _HEADER.fullmatch(lines[0].strip()), lines[-1].strip()
    if not header or label not in ("0", "1"):
        return Rejected("no label" if header else "no header line", f"{file.where}, line {number}")
    origin = PurePosixPath(header[1])
    cwe = _CWE.search(header[1]) or _CWE.search(file.path.name)
    return Sample(
        code="".join(lines[1:-1]).removesuffix("\n"),
        label=int(label),
        cwes=(f"CWE-{cwe[1]}",) if cwe else (),
        language="cpp" if parse_language(origin.suffix) == "cpp" else "c",
        id=f"{file.name}:{number}",
        program=header[1].partition("/")[0],
        file=file.name,
    )
