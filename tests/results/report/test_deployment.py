import json

import pytest

from tests.results.report.reading import sound_page
from tests.runtime.conftest import deployment  # noqa: F401


@pytest.mark.integration
def test_a_server_and_a_site_each_report_what_they_know(deployment):  # noqa: F811
    server = deployment.server({"report.html": True})
    sites = [deployment.site(number, {"report.html": number == 1}) for number in (1, 2, 3)]
    for party in (server, *sites):
        party.process.join(120)
        assert party.process.exitcode == 0
    assert (server.outdir / "report.html").exists() and (sites[0].outdir / "report.html").exists()
    central, local = sound_page(server.outdir), sound_page(sites[0].outdir)
    assert {"learning", "clients-own", "cost-traffic"} <= central.figures and central.row("site-2")
    assert not {"confusion", "holdings-classes"} & central.figures and "server report" in central.text
    assert {"confusion", "precision-recall", "cwe"} <= local.figures and "learning" not in local.figures
    messages = [json.loads(line) for line in (sites[0].outdir / "sent.jsonl").read_text().splitlines()]
    assert local.row(messages[0]["to"])["Messages"] == str(len(messages))
