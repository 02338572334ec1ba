"""These functions open a plain connection by the way that gRPC takes, and say in words why there is none."""

import base64
import errno
import http.client
import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import SplitResult, unquote, urlsplit

from fedvul.core.errors import InputError
from fedvul.runtime.deployment.grpc.endpoint import Endpoint

SECONDS = 5
#: gRPC reads these variables, in this order, and only in lower case.
_PROXIES, _EXCEPTIONS = ("grpc_proxy", "https_proxy", "http_proxy"), ("no_grpc_proxy", "no_proxy")
_PROXY_PORT = 443


class Unreachable(Exception):
    """Its text is a clause that says why. Waiting is unlikely to help if the proxy `denied` the way."""

    def __init__(self, cause: str, denied: bool = False) -> None:
        super().__init__(cause)
        self.denied = denied


@contextmanager
def connection_to(endpoint: Endpoint) -> Iterator[socket.socket]:
    variable = _first_set(_PROXIES) if endpoint.settings.grpc_enable_http_proxy else None
    if not variable or not os.environ[variable] or _is_excepted(endpoint.host):
        try:
            link = _connect(endpoint.host, endpoint.port, "server")
        except Unreachable as fault:
            raise Unreachable(f"{fault}{_unused_proxy(endpoint)}") from fault
        with link:
            yield link
        return
    proxy, host, port = _proxy_in(variable)
    with _connect(host, port, f"proxy of {variable}") as link:
        _tunnel(link, proxy, endpoint, variable)
        yield link


def _connect(host: str, port: int, party: str) -> socket.socket:
    try:
        return socket.create_connection((host, port), SECONDS)
    except (socket.gaierror, UnicodeError) as error:
        raise Unreachable(f"DNS finds no address for {host}, the {party}") from error
    except ConnectionRefusedError as error:
        raise Unreachable(f"connection refused: the {party} does not listen on port {port} of {host}") from error
    except TimeoutError as error:
        raise Unreachable(f"no reply from {host}, the {party}: it is down, or a firewall drops packets") from error
    except OSError as error:
        no_route = error.errno in (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EADDRNOTAVAIL)
        raise Unreachable(
            f"no {'route' if no_route else 'connection'} to {host}, the {party}: {error.strerror}"
        ) from error


def _tunnel(link: socket.socket, proxy: SplitResult, endpoint: Endpoint, variable: str) -> None:
    lines, account = [f"CONNECT {endpoint} HTTP/1.0", f"Host: {endpoint}"], proxy.netloc.rpartition("@")[0]
    if account:
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(unquote(account).encode()).decode()}")
    the_proxy = f"the proxy at {proxy.netloc.rpartition('@')[2]}"
    try:
        link.sendall("\r\n".join([*lines, "", ""]).encode())
        with http.client.HTTPResponse(link, method="CONNECT") as response:
            response.begin()
    except TimeoutError as error:
        raise Unreachable(f"{the_proxy} gave no answer, perhaps since it gets none from the server") from error
    except (OSError, http.client.HTTPException) as error:
        raise Unreachable(f"{the_proxy} hung up, or is no HTTP proxy") from error
    status = response.status
    answered = f"{the_proxy} answered {status} {http.client.responses.get(status, '')}".rstrip()
    if status in (401, 407):
        advice = f"it does not accept the user and password in {variable}"
        raise Unreachable(
            f"{answered}: {advice if account else f'set {variable} to http://USER:PASSWORD@HOST:PORT'}", True
        )
    if status in (403, 405):
        raise Unreachable(f"{answered}: have it allow CONNECT to {endpoint}", True)
    if status // 100 != 2:
        raise Unreachable(f"{answered}: it cannot reach the server" if status >= 500 else answered)


def _proxy_in(variable: str) -> tuple[SplitResult, str, int]:
    with suppress(ValueError):
        if (proxy := urlsplit(os.environ[variable])).scheme == "http" and proxy.hostname:
            return proxy, proxy.hostname, proxy.port or _PROXY_PORT
    raise InputError(f"{variable} does not name a proxy that gRPC can use. Write it as http://HOST:PORT.")


def _is_excepted(host: str) -> bool:
    entries = os.environ[variable].split(",") if (variable := _first_set(_EXCEPTIONS)) else []
    for entry in filter(None, map(str.strip, entries)):
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False):
                return True
        if f".{host.lower()}".endswith(f".{entry.lower().lstrip('.')}"):
            return True
    return False


def _unused_proxy(endpoint: Endpoint) -> str:
    named = next((name for name in (*_PROXIES, "HTTPS_PROXY") if os.environ.get(name)), None)
    if endpoint.settings.grpc_enable_http_proxy:
        return "" if _first_set(_PROXIES) else "; no proxy is used, since https_proxy is not set, in lower case"
    if not named or _is_excepted(endpoint.host):
        return ""
    return f"; {named} is not used without distribute.grpc_enable_http_proxy"


def _first_set(variables: tuple[str, ...]) -> str | None:
    return next((name for name in variables if name in os.environ), None)
