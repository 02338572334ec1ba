"""A scan's report is written as text, HTML, JSON or SARIF, and the last two are read back as a baseline."""

import json
from pathlib import Path
from typing import Any

import fedvul
from fedvul.core.errors import InputError, first_line
from fedvul.core.progress import log
from fedvul.scan.findings import Finding, Results
from fedvul.scan.formats.sarif import FINGERPRINT, to_sarif
from fedvul.scan.formats.sentences import spelt
from fedvul.scan.formats.text import to_text

FORMAT_VERSION = 1
_REMEDY = "Make one with `fedvul scan --format json --output FILE`."


class Report(Results):
    def text(self, color: bool = False) -> str:
        return to_text(self, color)

    def json(self) -> str:
        content = {
            "format_version": FORMAT_VERSION,
            "fedvul": fedvul.__version__,
            "model": self.model and self.model.as_json(),
            "summary": self.summary.as_json(),
            "problems": self.problems,
            "findings": list(map(_as_json, self.findings)),
            "known": self.known,
            "skipped": {reason: list(map(spelt, names)) for reason, names in self.skipped.items()},
        }
        return json.dumps(content, indent=1, default=vars)

    def sarif(self) -> str:
        return to_sarif(self, FORMAT_VERSION)

    def html(self) -> str:
        """Returns one page that opens offline, in which a reviewer can filter and sort the findings."""
        from fedvul.scan.formats.html import to_html  # The other formats do without Jinja.

        return to_html(self)


def _as_json(finding: Finding) -> dict[str, Any]:
    fields = vars(finding) | {"file": spelt(finding.file)}
    return {name: value for name, value in fields.items() if name != "priority" or value}


def baseline_ids(path: Path) -> set[str]:
    """Returns the ids of the evidence that an earlier scan listed, and those that its own baseline held back."""
    try:
        content = json.loads(path.read_bytes())
        run = content["runs"][0] if "runs" in content else None
        about = run["properties"] if run else content
        if (version := about["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this fedvul reads up to {FORMAT_VERSION}. Upgrade fedvul."
            )
        if "summary" in about and (omitted := about["summary"]["omitted"]):
            log.warning("The baseline omits %s of its findings, and cannot hold those back.", f"{omitted:,}")
        if run:
            return {*about["known"], *(result["partialFingerprints"][FINGERPRINT] for result in run["results"])}
        return {
            *about.get("known", ()),
            *(one["id"] for item in content["findings"] for one in item.get("evidence", [item])),
        }
    except OSError as error:
        raise InputError(f"--baseline: cannot read {path}: {error.strerror}. {_REMEDY}") from error
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"--baseline: {path} is not a scan's JSON or SARIF ({cause}). {_REMEDY}") from error
