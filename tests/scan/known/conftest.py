import pytest

import fedvul
from tests.scan.known.fixes import fix, table


@pytest.fixture
def scan(write):
    """Scans these files, or this code as one file, for these fixes."""

    def report(files, *fixes, **options):
        write({"record.c": files} if isinstance(files, str) else files)
        return fedvul.scan_tree(".", fixes=table("fixes.jsonl", *fixes or [fix()]), **options)

    return report


@pytest.fixture
def named(scan):
    """Gives each flagged function with its problems."""
    return lambda *given, **options: {
        finding.function: [evidence.fix.problem for evidence in finding.evidence]
        for finding in scan(*given, **options).findings
    }
