"""From fixes to the rows of a table: each changed function before and after, and its untouched neighbours."""

from collections import Counter
from collections.abc import Sequence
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


def mine_fixes(repository: Repository, fixes: Sequence[Fix], wide: int, exclude: Sequence[str] = ()) -> Mined:
    """A commit that changes more than `wide` functions is flagged. `exclude` holds patterns of paths."""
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
        shared = {
            "project": repository.name,
            "commit": fix.commit.id,
            "time": datetime.fromtimestamp(fix.commit.time, UTC).isoformat(),
            "cves": fix.cves,
            "flags": ["wide"] if len(pairs) > wide else [],
        }
        for old, new in fresh:
            pair = shared | {"pair": f"{fix.commit.id[:12]}:{old.path}:{old.function.first_line}", "cwes": fix.cwes}
            flaw_lines, fixed_lines = changed_lines(old, new)
            paired.append((old.fingerprint, _row(old, 1, pair | {"flaw_lines": flaw_lines})))
            paired.append((new.fingerprint, _row(new, 0, pair | {"fixed_lines": fixed_lines})))
        for definition in comparison.untouched:
            # However tangled a commit is, what it left alone is no more in doubt.
            untouched.setdefault(definition.fingerprint, _row(definition, 0, shared | {"flags": []}))
    if not paired:
        reasons = "; ".join(f"{count} {reason}" for reason, count in mined.skipped.items())
        raise InputError(
            f"None of the commits gives a vulnerable function ({reasons or 'all merge or revert'}). Choose others."
        )

    vulnerable = {fingerprint for fingerprint, row in paired if row["label"]}
    for fingerprint, row in paired:
        untouched.pop(fingerprint, None)  # one fix left it alone, but another knows better
        if not row["label"] and fingerprint in vulnerable:
            row["flags"] = [*row["flags"], "conflict"]
    mined.rows = [*(row for _, row in paired), *untouched.values()]
    return mined


def _compared(repository: Repository, fix: Fix, exclude: Sequence[str]) -> Comparison:
    def definitions(version: Version | None, file: int) -> list[Definition]:
        if not version or not language_of(version.path) or _is_excluded(version.path, exclude):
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


def _is_excluded(path: str, patterns: Sequence[str]) -> bool:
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
