"""Fix pairs are read from the rows of a table."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import eq
from pathlib import Path

import pyarrow.compute as pc

from fedvul.analysis.language import language_named, language_of
from fedvul.analysis.languages.c.functions import function_spans
from fedvul.analysis.unsupported import unsupported_ending
from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.data.advisory_ids import cves_first
from fedvul.data.fixes.fix_pair import FixPair
from fedvul.data.loading import detect_reader, read_rows
from fedvul.data.mining.edits import Edit, Text
from fedvul.data.mining.spelling import plain_tokens
from fedvul.data.readers import Reader, Source
from fedvul.data.readers.bigvul import BigVul
from fedvul.data.readers.fix_rows import WHAT_A_PAIR_IS, BeforeAndAfter
from fedvul.data.readers.table import Table
from fedvul.data.row_languages import read_as
from fedvul.data.samples import Rejected, Sample, Samples, stripped
from fedvul.data.settings import DataSettings

#: After any comments, a function starts with a name and parameters, and then a body or old-style declarations.
_HEAD = re.compile(r"(?:\s|//.*|/\*(?s:.*?)\*/)*+[^#;{(]*+\((?:[^#;{]*+\{|[\w\s,]*+\)\s*+\w)")
#: Only a text that closes two blocks at the margin is parsed, to see whether it holds several functions.
_CLOSING = re.compile(r"^\}", re.MULTILINE)


def contents_of(pair: FixPair) -> tuple[bytes, ...]:
    """Returns the flawed and the fixed text without their comments and layout."""
    return tuple(" ".join(plain_tokens(code)).encode() if pair.language else stripped(code) for code in pair.sides)


def read_pairs(path: Path, columns: Mapping[str, str] | None = None) -> list[FixPair]:
    """Returns the pairs of any table, and warns of those that it leaves out.

    `columns` names a table's own columns as `data.columns` does. The role `fixed` is the text after the fix.
    """
    rows = read_rows(DataSettings(root=str(path), columns=dict(columns or {})), reader=RowsOfFixes())
    pairs, left_out = _pairs(rows)
    if not pairs:
        raise InputError(f"{path} has no usable fix pair ({_listed(left_out)}). {WHAT_A_PAIR_IS}")
    if left_out:
        log.warning("Leaving out some fixes of %s: %s.", path, _listed(left_out))
    return pairs


def pairs_of(samples: Samples) -> list[FixPair]:
    """Returns the pairs that lie wholly among these rows, which may be none. It warns of nothing."""
    return _pairs(samples)[0] if samples.is_code else []


@dataclass
class RowsOfFixes(Reader):
    """It reads only the rows that belong to a fix, so that the cache holds no others."""

    name = "fix pairs"

    def read(self, source: Source) -> Iterator[Sample | Rejected]:
        reader, found = detect_reader(source), False
        if isinstance(reader, BigVul) or type(reader) is Table:
            reader = BeforeAndAfter(reader.columns)
        for row in reader.read(source):
            if isinstance(row, Rejected):
                yield row
            elif row.pair or row.fixed:
                found = True
                yield row
        if not found:
            raise InputError(f"{source.root} has no fix pairs. {WHAT_A_PAIR_IS}")


def _pairs(samples: Samples) -> tuple[list[FixPair], Counter[str]]:
    """Returns the distinct pairs in the order of their rows, and counts what gave none by the reason."""
    table = samples.table.filter((pc.field("pair") != "") | (pc.field("fixed") != ""))
    groups: dict[str | int, list[Sample]] = defaultdict(list)
    for number, cells in enumerate(table.select(Sample._fields).to_pylist()):
        row = Sample(**cells)
        if row.label and row.fixed:
            groups[number] = [row, row._replace(code=row.fixed, label=0)]
        elif row.pair:
            groups[row.pair].append(row)
    pairs, left_out = [], Counter[str]()
    for rows in groups.values():
        couples = _couples(rows)
        left_out["without their other half"] += len(rows) - 2 * len(couples)
        for flawed, fixed in couples:
            if (language := _language_of(flawed)) is None:
                left_out["in a language that fedvul does not read"] += 1
            elif eq(*contents_of(pair := _pair(flawed, fixed, language))):
                left_out["that change only layout or comments"] += 1
            elif parts := _by_definition(pair):
                pairs += parts
            else:
                left_out["that change no function, macro, type or table of their file"] += 1
    return list(dict.fromkeys(pairs)), +left_out


def _couples(rows: list[Sample]) -> list[tuple[Sample, Sample]]:
    """Where several functions share one `pair`, they are joined by their names, and then by their order."""
    by_name: dict[str, tuple[list[Sample], list[Sample]]] = defaultdict(lambda: ([], []))
    for row in rows:
        by_name[row.name][1 - row.label].append(row)
    couples: list[tuple[Sample, Sample]] = []
    other_flawed, other_fixed = [], []
    for flawed, fixed in by_name.values():
        if len(flawed) == len(fixed):
            couples += zip(flawed, fixed, strict=True)
        else:
            other_flawed += flawed
            other_fixed += fixed
    if len(other_flawed) == len(other_fixed):  # The fix renamed them.
        couples += zip(other_flawed, other_fixed, strict=True)
    return couples


def _language_of(row: Sample) -> str | None:
    """Goes by the path if the table names no language, and takes C if neither says. None is one that is not read."""
    names = row.language.split("/") if row.language else [unsupported_ending(row.path) or language_of(row.path) or "c"]
    known = (name if language_named(name).family != "c" else "" for name in map(read_as, names) if name)
    return min(known, default=None)


def _pair(flawed: Sample, fixed: Sample, language: str) -> FixPair:
    """Either row may say what is known of the fix."""
    return FixPair(
        flawed.code,
        fixed.code,
        cves_first((*flawed.cves, *fixed.cves)),
        tuple(dict.fromkeys((*flawed.cwes, *fixed.cwes))),
        flawed.project or fixed.project,
        fixed.commit or flawed.commit,
        flawed.path or fixed.path,
        flawed.name or fixed.name,
        flawed.time if fixed.time is None else fixed.time,
        flawed.is_region,
        language,
    )


def _by_definition(pair: FixPair) -> list[FixPair]:
    """Splits a pair of files, or of parts of files, into a pair for each function and each region that changes."""
    if pair.is_region or _is_one_function(pair):
        return [pair]
    file = Text(pair.path, pair.flawed, pair.language), Text(pair.path, pair.fixed, pair.language)
    functions, regions = Edit(pair.commit, "", pair.time, pair.ids, pair.cwes, [file]).compared()
    parts = [
        pair._replace(
            flawed=old.function.code[:], fixed=new.function.code[:], name=old.function.name, is_region=is_region
        )
        for is_region, changed in ((False, functions.changed), (True, regions))
        for old, new in changed
    ]
    is_file = not _HEAD.match(pair.flawed) and (functions.untouched or pair.flawed.lstrip().startswith("#"))
    return parts if parts or is_file else [pair]  # Anything else may be a function that could not be parsed.


def _is_one_function(pair: FixPair) -> bool:
    """Judges most texts by their look, since parsing every pair would take most of the time of reading a table."""
    code = pair.flawed
    if pair.language:
        return bool(pair.name or language_named(pair.language).lower(code).outline.statements[0].positions)
    if not _HEAD.match(code) or not {";", "#"}.isdisjoint(code.rpartition("}")[2]):
        return False
    return len(_CLOSING.findall(code)) < 2 or len(function_spans(code)) < 2


def _listed(left_out: Counter[str]) -> str:
    return "; ".join(f"{count:,} {reason}" for reason, count in left_out.items())
