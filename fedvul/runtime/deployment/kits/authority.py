"""A federation's organiser has a folder with `authority/`, which stays there, `server/` and `sites/NAME/`."""

import ipaddress
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from fedvul.core.errors import InputError
from fedvul.core.storage import replacing
from fedvul.core.validation import Stored
from fedvul.runtime.deployment.kits import kit
from fedvul.runtime.deployment.kits.certificates import Signer, common_name, new_key, pem, signing_request
from fedvul.runtime.deployment.kits.validity import end_of

_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,62}")
_HOST = re.compile(r"[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})*")
_LARGEST_REQUEST = 1 << 16


def site_name(name: str) -> str:
    """Checks a site's name, and returns it in lower case, since it also names a folder."""
    if not _NAME.fullmatch(name.lower()):
        raise InputError(f"{name!r} cannot name a site. Use up to 63 letters, digits, dots, hyphens and underscores.")
    return name.lower()


def make_request(folder: Path, name: str) -> Path:
    """Makes a key that never leaves the site, and the signing request to send."""
    name, key = site_name(name), new_key()
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} is in use, and a key is never overwritten. Choose a new folder.")
    _write_folder(folder, {kit.KEY: pem(key), f"{name}.csr": pem(signing_request(name, key))})
    return folder / f"{name}.csr"


def read_request(path: Path) -> tuple[str, Any]:
    """Returns the name and the public key. Nothing else that a request asks for is granted."""
    try:
        with path.open("rb") as file:
            request = x509.load_pem_x509_csr(file.read(_LARGEST_REQUEST))
        key, signed = request.public_key(), request.is_signature_valid
    except (OSError, ValueError, UnsupportedAlgorithm) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not a signing request in PEM form"
        raise InputError(f"Cannot use {path}: {cause}. `fedvul provision --request` makes one.") from error
    strong = isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in ("secp256r1", "secp384r1")
    if not (signed and (strong or (isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048))):
        raise InputError(f"{path} needs a valid signature, by a P-256, P-384 or RSA-2048 key. Ask for another.")
    return site_name(common_name(request)), key


class Authority:
    def __init__(self, folder: Path) -> None:
        self.folder, self._own, self.server = folder, folder / "authority", folder / "server"

    @property
    def exists(self) -> bool:
        return self._own.exists()

    def sites(self) -> dict[str, kit.Site]:
        return kit.read_sites(self._own) if self.exists else {}

    def address(self) -> tuple[list[str], int]:
        """Returns the server's hosts and port. They are kept here too, since its kit may have moved away."""
        if not self.exists:
            return [], kit.DEFAULT_PORT
        known = kit.Kit.open(self._own, "server")
        return known.hosts, known.port

    def kit_of(self, name: str) -> Path:
        return self.folder / "sites" / name

    def ends(self) -> dict[Path, float]:
        """Returns when the certificate of each kit ends, by its folder. A site's is on record if its kit has moved."""
        sites = self.sites()
        ends = {self.kit_of(name): site.certificate_ends for name, site in sites.items() if site.certificate_ends}
        if recorded := kit.KitDescription.read(self._own / kit.DESCRIPTION).certificate_ends:
            ends[self.server] = recorded
        for folder in {self._own, self.server, *map(self.kit_of, sites)} - ends.keys():
            with suppress(OSError, ValueError):
                ends[folder] = end_of((folder / kit.CERTIFICATE).read_bytes())
        return ends

    def issue_server(self, hosts: Sequence[str], port: int, days: float) -> None:
        """Makes the authority too, the first time. Later it renews the certificate, and the sites' kits still work."""
        for host in hosts:
            _check_host(host)
        about = kit.KitDescription(role="server", name="server", hosts=list(hosts), port=port)
        lists = {kit.DESCRIPTION: about, kit.SITES: kit.SiteList(sites=self.sites())}
        if not self.exists:
            if taken := next((path for path in (self.server, self.folder / "sites") if path.exists()), None):
                raise InputError(f"{taken} exists, and is never overwritten. Choose another folder.")
            signer = Signer.create()
            _write_folder(self._own, {kit.KEY: pem(signer.key), kit.CERTIFICATE: pem(signer.certificate)}, lists)
        signer, key = self._signer(), new_key()
        files = {kit.KEY: pem(key), kit.CERTIFICATE: pem(signer.issue("server", key.public_key(), days, hosts))}
        _write_folder(self.server, files | {kit.AUTHORITY: pem(signer.certificate)}, lists)
        about.certificate_ends = end_of(files[kit.CERTIFICATE])
        about.write(self._own / kit.DESCRIPTION)

    def issue_site(self, name: str, days: float, public_key: Any = None) -> None:
        """A site that exists keeps its number, and its earlier certificate stops working."""
        signer, (hosts, port), sites = self._signer(), self.address(), self.sites()
        files = {kit.AUTHORITY: pem(signer.certificate)}
        if public_key is None:
            key = new_key()
            files[kit.KEY], public_key = pem(key), key.public_key()
        files[kit.CERTIFICATE] = pem(signer.issue(name, public_key, days))
        about = kit.KitDescription(role="client", name=name, hosts=hosts, port=port)
        _write_folder(self.kit_of(name), files, {kit.DESCRIPTION: about})
        number = sites[name].number if name in sites else 1 + max((s.number for s in sites.values()), default=0)
        entry = kit.Site(number=number, certificate=kit.fingerprint(files[kit.CERTIFICATE]), revoked=False)
        entry.certificate_ends = end_of(files[kit.CERTIFICATE])
        self._list(sites | {name: entry})

    def revoke(self, name: str) -> None:
        sites = self.sites()
        sites[name].revoked = True
        self._list(sites)

    def _list(self, sites: dict[str, kit.Site]) -> None:
        for folder in (self._own, self.server):
            kit.SiteList(sites=sites).write(folder / kit.SITES)

    def _signer(self) -> Signer:
        try:
            key, certificate = ((self._own / name).read_bytes() for name in (kit.KEY, kit.CERTIFICATE))
            return Signer(load_pem_private_key(key, None), x509.load_pem_x509_certificate(certificate))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"The authority in {self._own} is missing or damaged. Restore it from a copy.") from error


def _check_host(host: str) -> None:
    try:
        valid = not ipaddress.ip_address(host).is_unspecified
    except ValueError:
        valid = bool(_HOST.fullmatch(host))
    if not valid:
        raise InputError(f"--host {host!r} is not a name or address that a site could dial. The port goes in --port.")


def _write_folder(folder: Path, files: Mapping[str, bytes], lists: Mapping[str, Stored] = {}) -> None:
    with replacing(folder) as side:
        side.mkdir(mode=0o700)
        for name, content in files.items():
            (side / name).touch(mode=0o600 if name == kit.KEY else 0o644)
            (side / name).write_bytes(content)
        for name, entries in lists.items():
            entries.write(side / name)
