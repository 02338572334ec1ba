"""Admission decides which sites are let into a run, and gives each its number."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from typing import Any

from fedvul.core.errors import Refused
from fedvul.core.validation import Stored
from fedvul.runtime.deployment.grpc.frames import PROTOCOL, Hello
from fedvul.runtime.deployment.grpc.session import SiteSession, Stream
from fedvul.runtime.deployment.kits.kit import SITES, Kit

#: A party has the first term only if it shares fixes, and the second only if it does nothing else.
SHARING, ROUNDS = "fixes.share", "federate.total_round_num"


class _Deployment(Stored):
    """`deployment.json` has the terms too, for a site that is not fedvul and so cannot work them out."""

    run: str
    numbers: dict[str, int]
    terms: dict[str, str]


class Admission:
    """With a kit, its list says who the sites are. Without one, the first `clients` names to come get the places."""

    def __init__(self, kit: Kit | None, clients: int, terms: dict[str, str], file: Path) -> None:
        self._kit, self._clients, self._terms, self._file = kit, clients, terms, file
        saved = _Deployment.read(file) if file.exists() else _Deployment(run=token_hex(8), numbers={}, terms=terms)
        self.run, self._numbers = saved.run, saved.numbers
        self._numbering = threading.Lock()
        self._listed = b""
        #: The server's greeting has these, beside the transport's own features.
        self.features: list[str] = []
        self.facts: dict[str, Any] = {}
        #: Each sees a site's number, hello and new stream while its session is untouched, and may raise `Refused`.
        self.guards: list[Callable[[int, Hello, Stream, SiteSession], None]] = []
        self._save()

    def roster(self) -> dict[int, str]:
        if self._kit:
            return self._kit.roster()
        return {number: f"client {number}" for number in range(1, self._clients + 1)}

    def has_changed(self) -> bool:
        """Says whether the list of sites has changed since the last call."""
        before = self._listed
        with suppress(OSError):
            self._listed = (self._kit.folder / SITES).read_bytes() if self._kit else b""
        return self._listed != before

    def number_of(self, name: str, certificate: str) -> int:
        if self._kit:
            return self._kit.number_of(name, certificate)
        with self._numbering:
            if name not in self._numbers:
                free = [number for number in self.roster() if number not in self._numbers.values()]
                wanted = [int(match[1])] if (match := re.fullmatch(r"client-([0-9]{1,9})", name)) else free
                if not wanted or wanted[0] not in free:
                    raise Refused(f"there is no place for it among the {self._clients} of federate.client_num")
                self._numbers[name] = wanted[0]
                self._save()
            return self._numbers[name]

    def check(self, hello: Hello) -> None:
        if hello.protocol != PROTOCOL:
            raise Refused(f"it speaks protocol {hello.protocol}, and the server {PROTOCOL}; install the same release")
        if (ROUNDS in hello.terms) != (ROUNDS in self._terms):
            raise Refused(f"{ROUNDS} is 0 only at the {'site' if ROUNDS in hello.terms else 'server'}; set it alike")
        if SHARING in hello.terms and SHARING not in self._terms:
            raise Refused(f"it would share fixes, and the server's {SHARING} is none; set that, or unset the site's")
        if hello.run not in ("", self.run):
            raise Refused("its folder belongs to another run; give it a new outdir")
        # A site need not share fixes to train with those that do.
        required = {name: term for name, term in self._terms.items() if name != SHARING or name in hello.terms}
        if differences := explain_differences(required, hello.terms):
            raise Refused(f"it would not train the same model: {differences}; use the same config and backbone")

    def _save(self) -> None:
        _Deployment(run=self.run, numbers=self._numbers, terms=self._terms).write(self._file)


def explain_differences(server: dict[str, str], site: dict[str, str]) -> str:
    """The keys come first among the terms, since they usually explain a fingerprint that differs."""
    names = [name for name in server | site if server.get(name) != site.get(name)]
    shown = [
        f"{name[:60]} is {site.get(name, 'unset')[:80]} at the site and {server.get(name, 'unset')[:80]} at the server"
        for name in names[:5]
    ]
    return "; ".join(shown) + (f"; and {len(names) - 5} more" if names[5:] else "")
