"""Prometheus reads a status in its text format, through the text file collector of its node exporter."""

from collections.abc import Iterator
from typing import get_args

from fedvul.results.status.stored import PartyState, SiteState, Status

_Sample = tuple[dict[str, str], float | None]


def as_prometheus(status: Status) -> str:
    lines = []
    for name, meaning, samples in _gauges(status):
        if known := [(labels, value) for labels, value in samples if value is not None]:
            lines += [f"# HELP fedvul_{name} {meaning}", f"# TYPE fedvul_{name} gauge"]
        for labels, value in known:
            pairs = ({"role": status.role, "party": status.name} | labels).items()
            written = ",".join(f'{label}="{_escaped(text)}"' for label, text in pairs)
            lines.append(f"fedvul_{name}{{{written}}} {float(value)!r}")
    return "".join(f"{line}\n" for line in lines)


def _gauges(status: Status) -> Iterator[tuple[str, str, list[_Sample]]]:
    for name, meaning, value in (
        ("exit_status", "0 if all is well, 1 with warnings, and 3 if the party is down.", status.exit_status),
        ("updated_timestamp_seconds", "When the party last wrote its status.", status.updated),
        ("round", "The round under way.", status.round),
        ("planned_rounds", "The rounds of the whole run.", status.total_rounds),
        ("remaining_seconds", "An estimate of the time left.", status.seconds_left),
        ("best_round", "The best round so far, on validation data.", status.best_round),
        ("warnings", "The warnings that need an operator.", len(status.warnings)),
        ("certificate_end_timestamp_seconds", "When the party's certificate ends.", status.certificate_ends),
    ):
        yield name, meaning, [({}, value)]
    yield "state", "1 for the party's state.", [({"state": one}, one == status.state) for one in get_args(PartyState)]
    yield "quality", "The latest figures.", [({"figure": name}, value) for name, value in status.quality.items()]
    states: list[_Sample] = [
        ({"site": site.name, "state": one}, one == site.state) for site in status.sites for one in get_args(SiteState)
    ]
    yield "site_state", "1 for a site's state.", states
    for name, meaning, read in (
        ("contact_timestamp_seconds", "The last contact with a site.", lambda site: site.last_contact),
        ("certificate_end_timestamp_seconds", "When a site's certificate ends.", lambda site: site.certificate_ends),
        ("rounds_trained", "The rounds in which a site has trained.", lambda site: site.rounds_trained),
        ("task_start_timestamp_seconds", "When a site's task began.", lambda site: site.work and site.work.since),
        ("progress_timestamp_seconds", "When that task last advanced.", lambda site: site.work and site.work.moved),
        ("task_done_percent", "How much of that task is done.", lambda site: site.work and site.work.percent),
    ):
        yield f"site_{name}", meaning, [({"site": site.name}, read(site)) for site in status.sites]


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
