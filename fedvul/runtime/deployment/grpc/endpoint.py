"""An endpoint says where the server is, and holds the options that both ends give gRPC."""

import ipaddress
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its own lines about each failed handshake would bury ours
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")  # the system's own look-up, and no extra queries

import grpc

from fedvul.config.sections import DistributeSettings
from fedvul.core.errors import InputError
from fedvul.runtime.deployment.grpc.frames import MAX_FRAME
from fedvul.runtime.deployment.kits.kit import DEFAULT_PORT, Kit, usual_spelling

SERVICE, METHOD = "fedvul.Federation", "Session"
WELCOME = ("fedvul", "welcome")


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    kit: Kit | None
    settings: DistributeSettings

    @classmethod
    def of(cls, settings: DistributeSettings) -> "Endpoint":
        kit = Kit.open(Path(settings.kit), settings.role) if settings.kit else None
        host = usual_spelling(settings.server_host.strip("[]")) or _default_host(kit)
        if not kit and not _is_loopback(host):
            raise InputError(
                f"Plaintext is allowed only on loopback, and distribute.server_host is {host}. Make kits with "
                "`fedvul provision`, and give this party's as --kit."
            )
        if kit:
            kit.credentials()
        return cls(host, settings.server_port or (kit.port if kit else DEFAULT_PORT), kit, settings)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def own_name(self) -> str:
        """FederatedScope's files tell clients apart by their share of the data, or by their port."""
        if self.kit or self.settings.role == "server":
            return self.kit.name if self.kit else "server"
        if self.settings.data_idx > 0:
            return f"client-{self.settings.data_idx}"
        return f"site-{self.settings.client_port}" if self.settings.client_port else "site"

    @property
    def compression(self) -> grpc.Compression:
        kinds = {"deflate": grpc.Compression.Deflate, "gzip": grpc.Compression.Gzip}
        return kinds.get(self.settings.grpc_compression, grpc.Compression.NoCompression)

    @property
    def options(self) -> list[tuple[str, Any]]:
        """gRPC's own threads ping a quiet link however busy Python is, and give it up only if no byte at all comes."""
        beat = round(1000 * self.settings.heartbeat)
        options = {
            "keepalive_time_ms": beat,
            "keepalive_timeout_ms": 3 * beat,
            "keepalive_permit_without_calls": 1,
            "http2.ping_timeout_ms": 60 * beat,  # since a reply may queue behind data
            "http2.settings_timeout": 60 * beat,
            "http2.max_pings_without_data": 0,
            "http2.max_ping_strikes": 0,
            "max_receive_message_length": MAX_FRAME,
            "enable_http_proxy": int(self.settings.grpc_enable_http_proxy),
            "enable_retries": 0,  # or gRPC would keep a copy of what is sent
            "use_local_subchannel_pool": 1,  # or a new channel would inherit the last one's back-off
            "so_reuseport": 0,  # or a second server would silently share the port
            "server_handshake_timeout_ms": 10_000,
        }
        return [(f"grpc.{name}", value) for name, value in options.items()]


def _default_host(kit: Kit | None) -> str:
    if not kit:
        return "127.0.0.1"
    return kit.hosts[0] if kit.role == "client" or all(map(_is_loopback, kit.hosts)) else "::"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
