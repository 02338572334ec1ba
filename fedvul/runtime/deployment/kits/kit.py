"""A kit is the folder with one party's certificate and key, and the address of the server."""

import ipaddress
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from pydantic import Field

from fedvul.core.errors import InputError, Refused
from fedvul.core.validation import Record, Stored
from fedvul.runtime.deployment.kits.validity import end_in_words, end_of, expiry_warning

DEFAULT_PORT = 50051
DESCRIPTION, AUTHORITY, CERTIFICATE, KEY, SITES = "kit.json", "ca.pem", "cert.pem", "key.pem", "sites.json"


def fingerprint(certificate_pem: bytes) -> str:
    return sha256(ssl.PEM_cert_to_DER_cert(certificate_pem.decode().strip())).hexdigest()


def usual_spelling(host: str) -> str:
    """gRPC compares an address with a certificate's as text, so 0:0:0:0:0:0:0:1 must become ::1."""
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        return host


class Site(Record):
    number: int
    certificate: str  # This is its fingerprint.
    revoked: bool
    certificate_ends: float | None = None  # This is in seconds since 1970.


class SiteList(Stored):
    """`sites.json` lists each site under its name."""

    sites: dict[str, Site]


class KitDescription(Stored):
    """`kit.json` says whose kit it is, and where the server is."""

    role: str
    name: str
    hosts: list[str] = Field(min_length=1)
    port: int
    #: The authority's own copy records when the server's certificate ends.
    certificate_ends: float | None = None


def read_sites(folder: Path) -> dict[str, Site]:
    return SiteList.read(folder / SITES).sites


@dataclass(frozen=True)
class Kit:
    folder: Path
    role: str
    name: str
    hosts: list[str]
    port: int

    @classmethod
    def open(cls, folder: Path, role: str | None = None) -> "Kit":
        if not (folder / DESCRIPTION).is_file():
            raise InputError(f"{folder} is not a kit: it has no {DESCRIPTION}. `fedvul provision` makes kits.")
        about = KitDescription.read(folder / DESCRIPTION)
        kit = cls(folder, about.role, about.name, list(map(usual_spelling, about.hosts)), about.port)
        if role and kit.role != role:
            raise InputError(f"{folder} is the kit of a {kit.role}. Run `fedvul {kit.role}` with it.")
        return kit

    def credentials(self) -> tuple[bytes, bytes, bytes]:
        """Returns the authority's certificate, this party's key, and its certificate."""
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

    def ends(self) -> float:
        """Returns when the kit stops working, which is when its own certificate or the authority's ends."""
        authority, _, own = self.credentials()
        return end_of(authority, own)

    def expiry_warning(self, ends: float) -> str | None:
        warning = expiry_warning("the server" if self.role == "server" else self.name, ends)
        with suppress(OSError, ValueError):  # The kit may be being replaced.
            if warning and end_of((self.folder / AUTHORITY).read_bytes()) == ends:
                return f"The authority {end_in_words(ends)}. The organiser must make new kits, in a new folder."
        return warning

    def refuse_if_invalid(self) -> None:
        authority, own = (x509.load_pem_x509_certificate(pem) for pem in self.credentials()[::2])
        if (ends := self.ends()) < time.time():
            raise InputError(f"The kit {self.folder} is out of date. {self.expiry_warning(ends)}")
        if time.time() < own.not_valid_before_utc.timestamp():
            raise InputError(f"The certificate in {self.folder} is not valid yet. Check this machine's clock.")
        if own.issuer != authority.subject:
            raise InputError(
                f"The certificate in {self.folder} is not from the authority in its {AUTHORITY}. Ask for a new kit."
            )

    def roster(self) -> dict[int, str]:
        """Returns the sites that may take part. Only a server's kit lists them."""
        return {site.number: name for name, site in read_sites(self.folder).items() if not site.revoked}

    def site_ends(self) -> dict[str, float]:
        """Returns when the certificates of those sites end. A list from an earlier release has no dates."""
        sites = read_sites(self.folder).items()
        return {name: site.certificate_ends for name, site in sites if site.certificate_ends and not site.revoked}

    def number_of(self, name: str, certificate: str) -> int:
        """Reads the list afresh, so that a change takes effect while the server runs."""
        if not (site := read_sites(self.folder).get(name)):
            raise Refused(f"its certificate is unknown: it is not in the server's {SITES}")
        if site.revoked:
            raise Refused("its certificate has been revoked")
        if site.certificate != certificate:
            raise Refused("its certificate has been replaced by a newer one")
        return site.number
