"""A probe asks a server whether it would let a site in, without taking that site's place."""

import re
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple, NoReturn

from fedvul.core.errors import InputError, Refused, RunError
from fedvul.core.storage import writing
from fedvul.results.run_folder import RunFolder
from fedvul.runtime.deployment.facts import CHECK, ServerFacts, SiteFacts, release_remark
from fedvul.runtime.deployment.gate import IS_CONNECTED, WOULD_ADMIT
from fedvul.runtime.deployment.grpc.endpoint import Endpoint
from fedvul.runtime.deployment.grpc.journal import Journal
from fedvul.runtime.deployment.kits.validity import expiry_warning
from fedvul.runtime.deployment.site import dialer_for

_REFUSAL = re.compile(r"refused this site: (.*)\.", re.S)
#: To a server of an earlier release, the term of a check is one more difference, which it lists last.
_ONLY_THE_CHECK, _AND_THE_CHECK = f"same model: {CHECK} is", re.compile(f"; {CHECK} is [^;]*")


class Probe(NamedTuple):
    refusal: str
    is_connected: bool
    warnings: list[str]


def probe(endpoint: Endpoint, folder: RunFolder, terms: dict[str, str], commit: str = "") -> Probe:
    """Raises if no server answers. What the probe says goes into the folder's `sent.jsonl`, as a site's would."""
    with writing(folder.path):
        folder.path.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        journal = Journal(Path(temporary))
        journal.run = (saved := Journal(folder.checkpoint)).run
        dialer = dialer_for(endpoint, folder, terms | {CHECK: "on"}, 0, journal, _take_no_task)
        dialer.features.append(CHECK)
        dialer.facts |= saved.position() | SiteFacts(commit=commit).as_json()
        dialer.retry_for = sys.float_info.min
        try:
            dialer.run()
        except InputError as error:
            if not (found := _REFUSAL.search(str(error))):
                raise
            said = found[1]
        else:
            if not dialer.server.features:
                raise RunError(f"There is no link to the server at {endpoint} ({dialer.trouble}).")
            said = dialer.trouble
    try:
        server = ServerFacts.stated(dialer.server.facts)
    except Refused as fault:
        raise RunError(f"The server at {endpoint} cannot be used: {fault}.") from fault
    passed = said in (WOULD_ADMIT, IS_CONNECTED) or _ONLY_THE_CHECK in said
    remarks = (release_remark("The server", server.release), expiry_warning("the server", server.certificate_ends))
    return Probe("" if passed else _AND_THE_CHECK.sub("", said), said == IS_CONNECTED, list(filter(None, remarks)))


def _take_no_task(*task: object) -> NoReturn:
    raise Refused("a check takes no task")
