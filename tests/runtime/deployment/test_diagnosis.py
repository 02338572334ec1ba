"""Each reason for which a site cannot reach its server is set up on loopback, and must be named."""

import base64
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace

import pytest

from fedvul import InputError
from fedvul.config.sections import DistributeSettings
from fedvul.results.run_folder import RunFolder
from fedvul.results.status.stored import Status
from fedvul.runtime.deployment.grpc.diagnosis import why_no_link
from fedvul.runtime.deployment.grpc.dialer import Dialer
from fedvul.runtime.deployment.grpc.endpoint import Endpoint, grpc
from fedvul.runtime.deployment.grpc.journal import Journal, SentLog
from fedvul.runtime.deployment.grpc.link import Transfer
from fedvul.runtime.deployment.kits.kit import Kit
from fedvul.runtime.deployment.site_status import SiteWatch
from tests.runtime.parties import free_port


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("grpc_proxy", "https_proxy", "HTTPS_PROXY", "http_proxy", "no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def endpoint(deployment):
    def make(**keys):
        return Endpoint.of(DistributeSettings(role="client", kit=str(deployment.kits / "sites" / "site-1"), **keys))

    return make


@pytest.fixture
def listen(deployment):
    """Starts a gRPC server that has a server's certificate, and no service."""
    servers = []

    def start(kits=deployment.kits, trusting=deployment.kits, host="127.0.0.1"):
        _, *own = Kit.open(kits / "server", "server").credentials()
        authority = Kit.open(trusting / "server", "server").credentials()[0]
        servers.append(grpc.server(ThreadPoolExecutor(1)))
        servers[-1].add_secure_port(f"{host}:{deployment.port}", grpc.ssl_server_credentials([own], authority, True))
        servers[-1].start()

    yield start
    for server in servers:
        server.stop(0).wait()


@pytest.fixture
def proxy(deployment, monkeypatch):
    """It asks for a password, and leads to the deployment's port alone."""

    def pour(source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            request = b"".join(iter(lambda: self.rfile.readline().strip(), b""))
            if base64.b64encode(b"site:p@ss") not in request:
                return self.wfile.write(b"HTTP/1.1 407 No\r\n\r\n")
            if f":{deployment.port} ".encode() not in request:
                return self.wfile.write(b"HTTP/1.1 403 No\r\n\r\n")
            with socket.socket() as far:
                if far.connect_ex(("127.0.0.1", deployment.port)):
                    return self.wfile.write(b"HTTP/1.1 502 No\r\n\r\n")
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=pour, args=(far, self.request), daemon=True).start()
                return pour(self.request, far)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield lambda account: monkeypatch.setenv("https_proxy", f"http://{account}127.0.0.1:{server.server_address[1]}")
        server.shutdown()


def cause(endpoint, folder, run=""):
    """Dials once, and returns what the site says. A site with a `run` has joined before."""
    (journal := Journal(folder)).run = run
    dialer = Dialer(endpoint, "site-1", {}, 0, journal, SentLog(folder, False), None)
    dialer.retry_for = 1e-9
    try:
        assert not dialer.run()
    except InputError as error:
        return f"It gives up. {error}"
    return dialer.trouble


def test_a_closed_port_and_a_name_without_an_address(endpoint, deployment, tmp_path, monkeypatch):
    refused = f"connection refused: the server does not listen on port {deployment.port} of 127.0.0.1"
    assert cause(endpoint(), tmp_path) == refused
    # A name with an empty label fails before any query is sent.
    assert why_no_link(endpoint(server_host="no..name"), False) == "DNS finds no address for no..name, the server"
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{free_port()}")
    assert "https_proxy is not used without distribute.grpc_enable_http_proxy" in cause(endpoint(), tmp_path)
    assert "refused: the proxy of https_proxy" in cause(endpoint(grpc_enable_http_proxy=True), tmp_path)
    monkeypatch.setenv("no_proxy", "example.org, 127.0.0.0/8")
    assert cause(endpoint(grpc_enable_http_proxy=True), tmp_path) == refused


def test_what_a_proxy_answers_is_named_and_its_password_is_not(endpoint, proxy, tmp_path):
    behind = endpoint(grpc_enable_http_proxy=True)
    proxy("")
    assert "It gives up" in (said := cause(behind, tmp_path)) and "407 Proxy Authentication Required: set" in said
    assert "407" in why_no_link(behind, has_had_one=True)
    proxy("site:wrong@")
    assert "does not accept the user and password" in (said := cause(behind, tmp_path)) and "wrong" not in said
    proxy("site:p%40ss@")
    assert "403 Forbidden: have it allow CONNECT" in cause(replace(behind, port=free_port()), tmp_path)
    assert cause(behind, tmp_path).endswith("502 Bad Gateway: it cannot reach the server")


@pytest.mark.parametrize("is_behind_proxy", [False, True])
@pytest.mark.parametrize("fault", ["another authority", "not for the host name localhost", "hangs up on this site's"])
def test_a_certificate_fault_is_named(fault, is_behind_proxy, endpoint, proxy, listen, deployment, tmp_path):
    deployment.provision(other := tmp_path / "other", hosts=["127.0.0.1"], port=deployment.port)
    listen(**{"another authority": {"kits": other}, "hangs up on this site's": {"trusting": other}}.get(fault, {}))
    proxy("site:p%40ss@")
    host = "localhost" if "localhost" in fault else ""
    assert fault in cause(endpoint(server_host=host, grpc_enable_http_proxy=is_behind_proxy), tmp_path)


@pytest.mark.parametrize("fault", ["another authority", "has expired", "not a fedvul server", "TLS"])
def test_what_stands_in_for_the_server_ends_only_a_site_that_has_never_joined(
    fault, endpoint, listen, deployment, tmp_path
):
    class Forwarder(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(1 << 16)
            self.request.sendall(b"HTTP/1.1 503 Service Unavailable\r\n\r\n")

    with ExitStack() as stack:
        if fault == "TLS":
            server = stack.enter_context(socketserver.TCPServer(("127.0.0.1", deployment.port), Forwarder))
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
        else:
            kits = tmp_path / "other" if fault == "another authority" else deployment.kits
            deployment.provision(kits, hosts=["127.0.0.1"], days=-0.5 if fault == "has expired" else 30)
            listen(kits)
        first, later = cause(endpoint(), tmp_path), cause(endpoint(), tmp_path, "a run")
    assert fault in first and fault in later and "It gives up" in first and "It gives up" not in later


@pytest.mark.parametrize("spelling", ["0:0:0:0:0:0:0:1", "[0000::0001]"])
def test_every_spelling_of_an_address_gets_through_tls(spelling, endpoint, listen, deployment, tmp_path):
    deployment.provision(hosts=["::1"], renew=False)
    listen(host="[::1]")
    assert "is not a fedvul server" in cause(endpoint(server_host=spelling), tmp_path)


def test_a_site_is_at_work_on_a_transfer_for_as_long_as_it_has_a_link(endpoint, tmp_path):
    dialer = Dialer(endpoint(), "site-1", {}, 0, Journal(tmp_path), SentLog(tmp_path, False), None)
    watch, status = SiteWatch(dialer, endpoint(), RunFolder(tmp_path)), Status(role="site")
    dialer.trouble, dialer.activity.transfer = "", Transfer(incoming=False, size=1000, moved=490)
    watch.describe(status)
    assert (status.sites[0].state, status.sites[0].work.percent, status.waiting_for) == ("working", 49, "")
    dialer.trouble = "the link was cut"
    watch.describe(status)
    assert (status.sites[0].state, status.sites[0].work) == ("away", None)
