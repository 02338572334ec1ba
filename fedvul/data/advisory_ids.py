"""The ids of public advisories are found in any text, and spelt as their databases spell them.

The list of databases is closed, since an id decides whether a fix counts as public. A private ticket such as
`SEC-2024-17` must not pass for one.
"""

import re
from collections.abc import Iterable

_DASH = re.compile(r"[_\u2010-\u2015\u2212]")
_ID = re.compile(
    r"""(?<![a-z])(?:
        CVE[- ]\d{4}[- ]\d{4,}
      | GHSA(?:-[0-9a-z]{4}){3}
      | (?:OSV|GSD|GO|PYSEC|RUSTSEC|PSF|HSEC|RSEC|JLSEC|MGASA|OESA|TALOS)-20\d\d-\d+
      | (?:RHSA|RLSA|ALSA|SUSE-SU)-20\d\d:\d+
      | (?:DSA|DLA|USN)-\d{3,}-\d
      | (?:ASB|PUB)-A-\d+
      | ZDI-\d\d-\d+
      | XSA-\d+
    )""",
    re.IGNORECASE | re.VERBOSE,
)


def advisory_ids(text: str) -> tuple[str, ...]:
    """Returns the public ids that a text names, each once, with the CVEs first."""
    return cves_first(_spelt(found.replace(" ", "-")) for found in _ID.findall(_DASH.sub("-", text)))


def cves_first(ids: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(dict.fromkeys(ids), key=lambda name: not name.startswith("CVE-")))


def _spelt(name: str) -> str:
    return f"GHSA{name[4:].lower()}" if name.upper().startswith("GHSA") else name.upper()
