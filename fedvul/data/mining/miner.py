"""A fix gives a row for each changed function before and after, and for the untouched ones in its files."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

from fedvul.analysis.functions import extract_functions
from fedvul.analysis.sources import language_of
from fedvul.core.errors import InputError
from fedvul.core.progress import log, track
from fedvul.data.files import MAX_RECORD
from fedvul.data.mining.changes import Comparison, Definition, changed_lines, compare
from fedvul.data.mining.fixes import Fix
from fedvul.data.mining.repository import Repository, Version

Row = dict[str, Any]
#: JSON spells a byte with up to six characters, and a row must stay within what readers take.
_MAX_FILE = MAX_RECORD // 8


@dataclass
class Mined:
    rows: list[Row] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)  # commits, by the reason why they gave no pair
    wide: list[str] = field(default_factory=list)  # the commits flagged `wide`
    conflicts: int = 0  # the rows flagged `conflict`


def mine_fixes(repository: Repository, fixes: list[Fix], wide: int, exclude: list[str], drop_flagged: bool) -> Mined:
    """Flags a commit that changes more than `wide` functions, and skips paths that match `exclude`."""
    mined = Mined()
    paired: list[tuple[bytes, Row]] = []
    untouched: dict[bytes, Row] = {}
    seen: set[tuple[bytes, bytes]] = set()
    for fix in track(fixes, "Mining fixes", len(fixes)):
        if not fix.commit.parents:
            mined.skipped["with no parent (the first commit, or the edge of a shallow clone)"] += 1
            continue
        comparison = _compared(repository, fix, exclude)
        # A cherry-pick, or a merge listed beside its commits, repeats a pair.
        pairs = {(old.fingerprint, new.fingerprint): (old, new) for old, new in comparison.changed}
        fresh = [pair for key, pair in pairs.items() if key not in seen]
        seen.update(pairs)
        if not fresh:
            mined.skipped["repeating another fix" if pairs else "changing no C or C++ function beyond its layout"] += 1
            continue
        if is_wide := len(pairs) > wide:
            mined.wide.append(fix.commit.id[:12])
        shared = {
            "project": repository.name,
            "commit": fix.commit.id,
            "time": datetime.fromtimestamp(fix.commit.time, UTC).isoformat(),
            "cves": fix.cves,
            "flags": ["wide"] if is_wide else [],
        }
        for old, new in fresh:
            pair = shared | {"pair": f"{fix.commit.id[:12]}:{old.path}:{old.function.first_line}", "cwes": fix.cwes}
            flaw_lines, fixed_lines = changed_lines(old, new)
            paired.append((old.fingerprint, _row(old, 1, pair | {"flaw_lines": flaw_lines})))
            paired.append((new.fingerprint, _row(new, 0, pair | {"fixed_lines": fixed_lines})))
        for definition in comparison.untouched:
            # A wide commit casts no doubt on the functions that it left alone.
            untouched.setdefault(definition.fingerprint, _row(definition, 0, shared | {"flags": []}))
    if not paired:
        reasons = "; ".join(f"{count} {reason}" for reason, count in mined.skipped.items())
        raise InputError(
            f"None of the commits gives a vulnerable function ({reasons or 'all merge or revert'}). Choose others."
        )

    vulnerable = {fingerprint for fingerprint, row in paired if row["label"]}
    for fingerprint, row in paired:
        untouched.pop(fingerprint, None)  # one fix left it alone, but another changed it
        if not row["label"] and fingerprint in vulnerable:
            row["flags"] = [*row["flags"], "conflict"]
            mined.conflicts += 1
    mined.rows = [row for _, row in paired if not (drop_flagged and row["flags"])] + list(untouched.values())
    if not any(row["label"] for row in mined.rows):
        raise InputError(f"Every fix changes more than {wide} functions. Raise --wide, or omit --drop-flagged.")
    return mined


def _compared(repository: Repository, fix: Fix, exclude: list[str]) -> Comparison:
    def definitions(version: Version, file: int) -> list[Definition]:
        if not version.is_file or not language_of(version.path) or _is_excluded(version.path, exclude):
            return []
        content = repository.content(version, _MAX_FILE)
        if content is None:
            log.warning("Leaving out %s in %s: it is over %d MiB.", version.path, fix.commit.id[:12], _MAX_FILE >> 20)
        return [Definition(function, version.path, file) for function in extract_functions(content or b"")]

    before, after = [], []
    for file, (old, new) in enumerate(repository.changed_files(fix.commit)):
        before += definitions(old, file)
        after += definitions(new, file)
    return compare(before, after)


def _is_excluded(path: str, patterns: list[str]) -> bool:
    """A pattern may name the file or a folder above it."""
    return any(fnmatchcase(f"{path}/", f"{pattern.removeprefix('./').strip('/')}/*") for pattern in patterns)


def _row(definition: Definition, label: int, known: Row) -> Row:
    function = definition.function
    return {
        "code": function.code,  # first, so that it stays one cell in a spreadsheet that expects another delimiter
        "id": f"{known['commit'][:12]}{'^' if label else ''}:{definition.path}:{function.first_line}",
        "label": label,
        "name": function.name,
        "path": definition.path,
        "first_line": function.first_line,
        "language": language_of(definition.path),
        **{"pair": "", "cwes": [], "flaw_lines": [], "fixed_lines": []},
        **known,
    }
