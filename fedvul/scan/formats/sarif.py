"""This writes findings as SARIF 2.1.0, within the limits of GitHub's code scanning."""

import gzip
import json
import os
import re
from dataclasses import asdict, replace
from typing import Any
from urllib.parse import quote

import fedvul
from fedvul.core.progress import log, printable
from fedvul.scan.findings import Finding, Line, Results
from fedvul.scan.formats.text import spelt

SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
#: GitHub's own key, primaryLocationLineHash, is left for its upload action to fill in.
FINGERPRINT = "fedvulFunction/v1"
MOST_RESULTS = 25_000
MOST_GZIPPED_BYTES = 9_000_000  # of 10 MB, since the upload action adds to the file
_GENERAL_RULE = "suspicious-function"
_MOST_RELATED = 99


def to_sarif(results: Results, format_version: int) -> str:
    count = min(len(results.findings), MOST_RESULTS)
    while True:
        content = json.dumps(
            {"$schema": SCHEMA, "version": "2.1.0", "runs": [_run(results, count, format_version)]},
            separators=(",", ":"),
        )
        if (
            not count
            or len(content) < MOST_GZIPPED_BYTES
            or len(gzip.compress(content.encode(), 6)) < MOST_GZIPPED_BYTES
        ):
            break
        count = count * 3 // 4
    if count < results.summary.findings:
        log.warning("The SARIF lists the strongest %s of %s findings.", f"{count:,}", f"{results.summary.findings:,}")
    return content


def _run(results: Results, count: int, format_version: int) -> dict[str, Any]:
    findings, summary = results.findings[:count], replace(results.summary, omitted=results.summary.findings - count)
    rules = {_GENERAL_RULE: ""} | {item.cwe: item.weakness for item in findings if item.cwe}
    indices = {rule: index for index, rule in enumerate(rules)}
    statement = " ".join(results.model.sentences())
    notes = [
        f"Not scanned, {why}: {len(names):,}, such as {spelt(names[0])}." for why, names in results.skipped.items()
    ]
    notes += [f"{summary.omitted:,} weaker findings are omitted."] if summary.omitted else []
    measure = results.model.measure()
    return {
        "tool": {
            "driver": {
                "name": "fedvul",
                "version": fedvul.__version__,
                "rules": [_rule(rule, weakness, statement) for rule, weakness in rules.items()],
            }
        },
        "invocations": [
            {
                "executionSuccessful": True,
                "toolExecutionNotifications": [{"level": "note", "message": _message(note)} for note in notes],
            }
        ],
        "columnKind": "unicodeCodePoints",
        "newlineSequences": ["\r\n", "\n", "\r"],
        "results": [_result(finding, indices[finding.cwe or _GENERAL_RULE], measure) for finding in findings],
        "properties": {
            "format_version": format_version,
            "model": asdict(results.model) | {"statement": statement},
            "summary": asdict(summary),
            "known": results.known,
        },
    }


def _rule(rule: str, weakness: str, statement: str) -> dict[str, Any]:
    resembles = f"functions with {weakness}" if weakness else "vulnerable functions"
    tags = ["security", f"external/cwe/cwe-{rule.removeprefix('CWE-'):0>3}"] if weakness else ["security"]
    described = {
        "id": rule,
        "shortDescription": _message(f"Possible {weakness or 'vulnerability'}"),
        "fullDescription": _message(f"A trained model finds that this function resembles {resembles}."),
        "help": _message(statement),
        "defaultConfiguration": {"level": "warning"},
        "properties": {"tags": tags, "precision": "low"},
    }
    link = f"https://cwe.mitre.org/data/definitions/{rule.removeprefix('CWE-')}.html"
    return described | {"helpUri": link} if weakness else described


def _result(finding: Finding, rule_index: int, measure: str) -> dict[str, Any]:
    worst, *others = finding.lines or [finding.head]
    likely = f" The likeliest weakness is {finding.weakness}." if finding.cwe else ""
    function = [{"fullyQualifiedName": finding.function, "kind": "function"}]
    facts = ("score", "window_score", "probability", "start_line", "end_line")
    return {
        "ruleId": finding.cwe or _GENERAL_RULE,
        "ruleIndex": rule_index,
        "level": "warning",
        "rank": round(100 * finding.strength, 2),
        "message": _message(f"A model flags the function {finding.function} ({finding.verdict}).{likely} {measure}"),
        # One line, since a pull request shows an alert only if all of its lines are in the diff.
        "locations": [_location(finding.file, worst) | {"logicalLocations": function}],
        "relatedLocations": [
            _location(finding.file, line) | {"id": number, "message": _message(f"Suspicious line {number}")}
            for number, line in enumerate(others[:_MOST_RELATED], start=2)
        ],
        "partialFingerprints": {FINGERPRINT: finding.id},
        "properties": {name: value for name in facts if (value := getattr(finding, name)) is not None},
    }


def _location(file: str, line: Line) -> dict[str, Any]:
    region = {
        "startLine": line.line,
        "startColumn": line.column,
        "endLine": line.line,
        "endColumn": line.column + len(line.text),
        "snippet": {"text": line.text},
    }
    artifact = {"uri": quote(os.fsencode(file)), "uriBaseId": "%SRCROOT%"}
    return {"physicalLocation": {"artifactLocation": artifact, "region": region}}


def _message(text: str) -> dict[str, str]:
    """Escapes brackets and braces, which in a message would make links and placeholders."""
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", re.sub(r"[\[\]\\]", r"\\\g<0>", printable(text)))}
