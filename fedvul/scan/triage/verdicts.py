"""Verdicts are read from a table of ids, from the suppressions in SARIF, or from GitHub's list of alerts."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from fedvul.core.errors import InputError, first_line
from fedvul.data.files import open_files
from fedvul.data.samples import Rejected
from fedvul.data.tables.cells import parse_text
from fedvul.data.tables.columns import column_key
from fedvul.data.tables.records import records
from fedvul.scan.formats.sarif import FINGERPRINT
from fedvul.scan.triage.words import ADVICE, FALSE, TOLERATED, UNDECIDED, verdict_in, verdict_of_suppression

#: These are the keys of a table's columns, best first.
_EVIDENCE_IDS = ("evidenceid", "evidence", "fingerprint")
_IDS = (*_EVIDENCE_IDS, "findingid", "id", "finding")
_VERDICTS = (
    *("verdict", "decision", "triage", "resolution", "disposition", "assessment", "classification", "label"),
    *("dismissedreason", "outcome", "result", "review", "status", "state"),
)
_SARIF, _ALERT = "runs", "mostrecentinstance"


class Place(NamedTuple):
    """An alert is known by this, since GitHub does not give back its fingerprint."""

    file: str
    line: int
    rule: str
    message: str


class Verdict(NamedTuple):
    name: str  # for messages
    word: str
    id: str = ""
    place: Place | None = None
    #: A model's evidence has the id of its finding. This says that the id means all of the finding's evidence.
    covers_finding: bool = False
    tool: str = "fedvul"


def read_verdicts(path: Path) -> list[Verdict]:
    found: list[Verdict] = []
    with open_files(path) as files:
        for file in files:
            for record in records(file, _is_header):
                if isinstance(record, Rejected):
                    raise InputError(f"{record.where}: {record.reason}. Correct it, or remove it.")
                cells, where = {column_key(name): cell for name, cell in record.cells.items()}, record.where
                if not found and not _is_header(cells):
                    columns = ", ".join(repr(name[:30]) for name in list(record.cells)[:20])
                    raise InputError(f"{file.where} needs the columns `id` and `verdict`, and has {columns}.")
                found += _verdicts(cells, f"{file.where}, {where}")
    if not found:
        raise InputError(f"{path} has no verdict. Give a table of `id` and `verdict`, SARIF, or GitHub's alerts.")
    return found


def _is_header(names: Collection[str]) -> bool:
    keys = set(map(column_key, names))
    return _SARIF in keys or _ALERT in keys or not (keys.isdisjoint(_IDS) or keys.isdisjoint(_VERDICTS))


def _verdicts(cells: dict[str, Any], where: str) -> list[Verdict]:
    if _SARIF not in cells and _ALERT not in cells:
        return [_of_row(cells, where)]
    try:
        return list(_of_sarif(cells[_SARIF])) if _SARIF in cells else [_of_alert(cells)]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"{where} is not {'SARIF' if _SARIF in cells else 'an alert'} ({cause}).") from error


def _of_row(cells: dict[str, Any], where: str) -> Verdict:
    column = next((key for key in _IDS if parse_text(cells.get(key))), "")
    own, cell = parse_text(cells.get(column)), next((cells[key] for key in _VERDICTS if key in cells), None)
    if (word := verdict_in(cell)) is None:
        raise InputError(f"{where}: The verdict {str(cell)[:60]!r} is unclear. {ADVICE}")
    return Verdict(f"{own[:100]!r} at {where}", word, own, covers_finding=column not in _EVIDENCE_IDS)


def _of_sarif(runs: list[dict[str, Any]]) -> Iterator[Verdict]:
    for run in runs:
        tool = str(run.get("tool", {}).get("driver", {}).get("name") or "fedvul")
        for result in run.get("results") or ():
            location = (result.get("locations") or [{}])[0].get("physicalLocation", {})
            file = unquote(location.get("artifactLocation", {}).get("uri", ""), errors="backslashreplace")
            line, message = location.get("region", {}).get("startLine", 0), result.get("message", {}).get("text", "")
            place = Place(file, int(line), str(result.get("ruleId", "")), str(message))
            own = str((result.get("partialFingerprints") or {}).get(FINGERPRINT, ""))
            word = _of_suppressions(result.get("suppressions") or [])
            yield Verdict(f"{place.rule} at {file}:{line}", word, own, None if own else place, tool=tool)


def _of_suppressions(suppressions: list[dict[str, Any]]) -> str:
    """A suppression that is under review or was rejected leaves its result open."""
    if not suppressions or any((one.get("status") or "accepted") != "accepted" for one in suppressions):
        return UNDECIDED
    words = {verdict_of_suppression(one.get("justification") or "") for one in suppressions}
    return TOLERATED if TOLERATED in words else FALSE


def _of_alert(alert: dict[str, Any]) -> Verdict:
    """GitHub calls any alert fixed that a scan no longer has, so that state is no verdict."""
    instance, reason = alert[_ALERT], alert.get("dismissedreason")
    location, message = instance["location"], (instance.get("message") or {}).get("text", "")
    place = Place(str(location["path"]), int(location["start_line"]), str(alert["rule"]["id"]), str(message))
    is_dismissed = alert.get("state") == "dismissed" or (reason and alert.get("state") != "open")
    word = (FALSE if verdict_in(reason) == FALSE else TOLERATED) if is_dismissed else UNDECIDED
    name = f"alert {alert.get('number', '')}, {place.rule} at {place.file}:{place.line}"
    return Verdict(name, word, place=place, tool=str((alert.get("tool") or {}).get("name") or "fedvul"))
