"""These checks find why a link could not be made. gRPC itself says little more than "Socket closed"."""

import ssl

from fedvul.core.errors import InputError
from fedvul.runtime.deployment.grpc.endpoint import Endpoint
from fedvul.runtime.deployment.grpc.route import Unreachable, connection_to
from fedvul.runtime.deployment.kits.kit import AUTHORITY, CERTIFICATE, KEY

_OUT_OF_DATE, _WRONG_NAME = (9, 10), (62, 64)  # OpenSSL's verify codes


def why_no_link(endpoint: Endpoint, has_had_one: bool) -> str:
    """Tries one TLS handshake with the server. Returns the cause if waiting may help, and raises `InputError` if not.

    For a site that has had a link, nothing at the other end is final: a proxy, a forwarder or a captive portal may
    stand aside again, and the server's certificate may be renewed.
    """
    if endpoint.kit:
        endpoint.kit.refuse_if_invalid()
    try:
        return _handshake(endpoint, has_had_one)
    except Unreachable as fault:
        if fault.denied and not has_had_one:
            raise InputError(f"There is no way to the server at {endpoint}, since {fault}.") from fault
        return str(fault)


def _handshake(endpoint: Endpoint, has_had_one: bool) -> str:
    kit, context = endpoint.kit, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    if kit:
        context.load_verify_locations(kit.folder / AUTHORITY)
        context.load_cert_chain(kit.folder / CERTIFICATE, kit.folder / KEY)
    shaken = False
    try:
        with connection_to(endpoint) as link, context.wrap_socket(link, server_hostname=endpoint.host) as secure:
            shaken = True
            if secure.recv(1):  # A server judges the site's certificate last, and then speaks first.
                return "the server has only now begun to answer"
    except ssl.SSLCertVerificationError as error:
        distrust = _distrust(endpoint, error.verify_code)
        if has_had_one:
            return distrust[0].lower() + distrust[1:].removesuffix(".")
        raise InputError(distrust) from error
    except TimeoutError:
        return "the connection is made, but nothing answers on it: the server is stopped, or the route loses data"
    except OSError as error:
        if getattr(error, "reason", None) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            if not kit:
                return "what answers there is not yet a fedvul server"
            if has_had_one:
                return "something answers without TLS: a forwarder, a captive portal, or the server without its --kit"
            raise InputError(
                f"The server at {endpoint} speaks plaintext, and this client TLS. Start the server with its --kit."
            ) from error
    if shaken:
        return "the server hangs up on this site's certificate: check the server's clock, and that the kit is current"
    return "the connection is made, and closed at once: a forwarded port may have no server behind it"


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
