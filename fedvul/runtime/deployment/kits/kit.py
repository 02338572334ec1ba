"""A kit: the folder with one party's certificate and key, and where to find the server."""

import ssl
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from fedvul.core.errors import InputError, Refused
from fedvul.core.storage import read_versioned_json

FORMAT_VERSION = 1
DEFAULT_PORT = 50051
DESCRIPTION, AUTHORITY, CERTIFICATE, KEY, SITES = "kit.json", "ca.pem", "cert.pem", "key.pem", "sites.json"
_FIELDS = {"role": str, "name": str, "hosts": list, "port": int}
_SITE_FIELDS = {"number": int, "certificate": str, "revoked": bool}


def fingerprint(certificate_pem: bytes) -> str:
    return sha256(ssl.PEM_cert_to_DER_cert(certificate_pem.decode().strip())).hexdigest()


def read_sites(folder: Path) -> dict[str, dict[str, Any]]:
    """By name: each site's `number`, the fingerprint of its `certificate`, and whether it is `revoked`."""
    sites = read_versioned_json(folder / SITES, FORMAT_VERSION).get("sites")
    if not isinstance(sites, dict) or not all(_has(site, _SITE_FIELDS) for site in sites.values()):
        raise InputError(f"{folder / SITES} is damaged. Restore it from a copy.")
    return sites


def _has(content: Any, fields: dict[str, type]) -> bool:
    return isinstance(content, dict) and all(isinstance(content.get(name), kind) for name, kind in fields.items())


@dataclass(frozen=True)
class Kit:
    folder: Path
    role: str
    name: str
    hosts: list[str]
    port: int

    @classmethod
    def open(cls, folder: Path, role: str) -> "Kit":
        if not (folder / DESCRIPTION).is_file():
            raise InputError(f"{folder} is not a kit: it has no {DESCRIPTION}. `fedvul provision` makes kits.")
        about = read_versioned_json(folder / DESCRIPTION, FORMAT_VERSION)
        if not _has(about, _FIELDS) or not about["hosts"]:
            raise InputError(f"{folder / DESCRIPTION} is damaged. Ask for a new kit.")
        kit = cls(folder, *(about[name] for name in _FIELDS))
        if kit.role != role:
            raise InputError(f"{folder} is the kit of a {kit.role}. Run `fedvul {kit.role}` with it.")
        return kit

    def credentials(self) -> tuple[bytes, bytes, bytes]:
        """The authority's certificate, the key, and the own certificate."""
        if not (self.folder / KEY).exists():
            raise InputError(f"{self.folder} has no {KEY}. Put in it the one that was made with the signing request.")
        try:
            authority, key, own = ((self.folder / name).read_bytes() for name in (AUTHORITY, KEY, CERTIFICATE))
            x509.load_pem_x509_certificate(authority)
            matches = x509.load_pem_x509_certificate(own).public_key() == load_pem_private_key(key, None).public_key()
        except (OSError, ValueError, TypeError) as error:
            cause = error if isinstance(error, OSError) else "one of its .pem files is damaged"
            raise InputError(f"The kit {self.folder} cannot be used: {cause}. Restore it from a copy.") from error
        if not matches:
            raise InputError(f"In {self.folder}, {KEY} is not the key of {CERTIFICATE}. Restore the right one.")
        return authority, key, own

    def roster(self) -> dict[int, str]:
        """In a server's kit: the sites that may take part."""
        return {site["number"]: name for name, site in read_sites(self.folder).items() if not site["revoked"]}

    def number_of(self, name: str, certificate: str) -> int:
        """Reads the list afresh, so that a change takes effect while the server runs."""
        if not (site := read_sites(self.folder).get(name)):
            raise Refused(f"its certificate is unknown: it is not in the server's {SITES}")
        if site["revoked"]:
            raise Refused("its certificate has been revoked")
        if site["certificate"] != certificate:
            raise Refused("its certificate has been replaced by a newer one")
        return site["number"]
