"""Each verdict that a scan has evidence for becomes a row, and each of the others is named."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from fedvul.analysis.code import Code, language_in
from fedvul.analysis.language import language_of
from fedvul.core.errors import InputError
from fedvul.core.progress import track
from fedvul.data.flow_rows import stating
from fedvul.scan.findings import Evidence, Finding, Mark
from fedvul.scan.options import MODEL
from fedvul.scan.triage.dismissed import FORMAT_VERSION
from fedvul.scan.triage.scanned import Scanned
from fedvul.scan.triage.verdicts import Verdict
from fedvul.scan.triage.words import LABELS, REAL, UNDECIDED


@dataclass
class Triage:
    rows: list[dict[str, Any]] = field(default_factory=list)
    undecided: int = 0
    of_other_tools: int = 0
    repeated: int = 0  # verdicts on evidence that another verdict covers
    unmatched: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)  # the functions that are no longer as they were scanned


def triage(verdicts: Sequence[Verdict], scanned: Scanned) -> Triage:
    """A verdict on one piece of evidence overrides one on its whole finding, and so does an empty one."""
    done, on_evidence = Triage(), dict[str, Verdict]()
    groups: list[tuple[Finding, list[Evidence], str]] = []
    left_open = {one.id.lower() for one in verdicts if one.word == UNDECIDED and not scanned.is_on_finding(one)}
    for verdict in sorted(verdicts, key=scanned.is_on_finding):
        if verdict.tool.lower() != "fedvul":
            done.of_other_tools += 1
        elif verdict.word == UNDECIDED:
            done.undecided += 1
        elif not (found := scanned.evidence_for(verdict)):
            done.unmatched.append(verdict.name)
        else:
            for other in (on_evidence[one.id] for _, one in found if one.id in on_evidence):
                if other.word != verdict.word and scanned.is_on_finding(other) == scanned.is_on_finding(verdict):
                    raise InputError(f"Two verdicts disagree: {other.name} and {verdict.name}. Keep one of them.")
            spared = left_open if scanned.is_on_finding(verdict) else ()
            if rest := [one for _, one in found if one.id not in on_evidence and one.id.lower() not in spared]:
                on_evidence |= {one.id: verdict for one in rest}
                groups.append((found[0][0], rest, verdict.word))
            else:
                done.repeated += 1
    words = defaultdict(lambda: REAL, {name: verdict.word for name, verdict in on_evidence.items()})
    for finding, evidence, word in track(groups, "Reading functions", len(groups)):
        if (code := scanned.code_of(finding)) is None:
            done.changed.append(f"{finding.function} in {finding.file}")
        is_gone = all(words[one.id] != REAL for one in finding.evidence)
        marks = json.dumps(list(map(asdict, _marks(finding, evidence, is_gone))))
        done.rows.append(_row(finding, evidence, word, code) | {"project": scanned.root.resolve().name, "marks": marks})
    return done


def _row(finding: Finding, evidence: list[Evidence], word: str, code: str | None) -> dict[str, Any]:
    """Without its function, a flow still has the lines of its path. Other evidence has too little for a label."""
    flows = [one.flow for one in evidence if one.flow]
    quoted = dict.fromkeys([finding.head, *(line for one in evidence for line in one.lines)])
    text = code or Code("\n".join(line.text for line in quoted), language_of(finding.file) or "c")
    return {
        "format_version": FORMAT_VERSION,
        "id": evidence[0].id,
        "code": stating(text, flows) if flows else str(text),
        "label": LABELS[word] if code or flows else None,
        "verdict": word,
        "name": finding.function,
        "path": finding.file,
        "language": language_in(text).name,
        "cwes": list(dict.fromkeys(one.cwe for one in evidence if one.cwe)),
    }


def _marks(finding: Finding, evidence: list[Evidence], is_dismissed: bool) -> list[Mark]:
    """A finding whose evidence is all dismissed must not come back because some model flags its function."""
    place = (finding.id, finding.file, finding.function)
    marks = [Mark(one.id, one.kind, *place, one.trace) for one in evidence]
    return [*marks, Mark(finding.id, MODEL, *place, None)] if is_dismissed else marks
