"""These checks find why a link could not be made. gRPC itself says little more than "Socket closed"."""

import socket
import ssl
from datetime import UTC, datetime

from cryptography import x509

from fedvul.runtime.deployment.grpc.endpoint import Endpoint
from fedvul.runtime.deployment.kits.kit import AUTHORITY, CERTIFICATE, KEY, Kit

_OUT_OF_DATE, _WRONG_NAME = (9, 10), (62, 64)  # OpenSSL's verify codes
_SECONDS = 5


def own_certificate_fault(kit: Kit) -> str | None:
    certificate, now = x509.load_pem_x509_certificate(kit.credentials()[2]), datetime.now(UTC)
    if now > (end := certificate.not_valid_after_utc):
        return f"The certificate in {kit.folder} expired on {end:%Y-%m-%d}. Have it renewed with `fedvul provision`."
    if now < certificate.not_valid_before_utc:
        return f"The certificate in {kit.folder} is not valid yet. Check this machine's clock."
    if certificate.issuer != x509.load_pem_x509_certificate(kit.credentials()[0]).subject:
        return f"The certificate in {kit.folder} is not from the authority in its {AUTHORITY}. Ask for a new kit."
    return None


def lasting_fault(endpoint: Endpoint) -> str | None:
    """Tries one TLS handshake with the server. Returns the fault, or None if waiting may help."""
    kit, context = endpoint.kit, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    if kit:
        if fault := own_certificate_fault(kit):
            return fault
        context.load_verify_locations(kit.folder / AUTHORITY)
        context.load_cert_chain(kit.folder / CERTIFICATE, kit.folder / KEY)
    if endpoint.settings.grpc_enable_http_proxy:  # there may be no direct way
        return None
    try:
        with socket.create_connection((endpoint.host, endpoint.port), _SECONDS) as link:
            context.wrap_socket(link, server_hostname=endpoint.host).close()
    except ssl.SSLCertVerificationError as error:
        return _distrust(endpoint, error.verify_code)
    except ssl.SSLError as error:
        if kit and error.reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return f"The server at {endpoint} speaks plaintext, and this client TLS. Start the server with its --kit."
    except OSError:
        pass
    return None


def _distrust(endpoint: Endpoint, code: int) -> str:
    if not endpoint.kit:
        return f"The server at {endpoint} needs TLS, and this client speaks plaintext. Give this site's kit as --kit."
    if code in _OUT_OF_DATE:
        return f"The certificate of the server at {endpoint} has expired, or a clock is wrong. Have it renewed."
    if code in _WRONG_NAME:
        return (
            f"The server's certificate is not for the host name {endpoint.host}. Set distribute.server_host to one "
            f"that this kit lists ({', '.join(endpoint.kit.hosts)}), or have it added with `fedvul provision --host`."
        )
    return (
        f"The server at {endpoint} has a certificate from another authority than the one in {endpoint.kit.folder}. "
        "Check the address, and that this is the kit for this federation."
    )
