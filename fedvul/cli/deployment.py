"""These commands make and run a deployment: `fedvul provision`, `check`, `server` and `client`."""

import json
from pathlib import Path
from typing import Annotated

import typer

import fedvul
from fedvul.cli.arguments import Cfg, ClientCfg, Words
from fedvul.core.errors import InputError, require

KitOption = Annotated[Path | None, typer.Option(help="From `fedvul provision`; without one, plaintext on loopback.")]
Rejoin = Annotated[bool, typer.Option("--rejoin", help="The site comes back with other data, or without its state.")]
Names = list[str] | None


def provision(
    folder: Annotated[Path, typer.Argument(help="Holds the authority and the kits.")] = Path("kits"),
    host: Annotated[Names, typer.Option(help="Add a name or address of the server; repeat for several.")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="The server's port; at first, 50051.")] = None,
    site: Annotated[Names, typer.Option(help="Make a kit for this new site; repeat for several.")] = None,
    sign: Annotated[list[Path] | None, typer.Option(help="Make a kit, with no key, from a signing request.")] = None,
    revoke: Annotated[Names, typer.Option(help="Shut this site out.")] = None,
    renew: Annotated[bool, typer.Option("--renew", help="Let --site and --sign replace a site's certificate.")] = False,
    days: Annotated[int, typer.Option(min=1, max=3650, help="How long new certificates last.")] = 365,
    request: Annotated[str | None, typer.Option(help="At a site: make its key and a signing request.")] = None,
) -> None:
    """Make the certificates and kits of a deployment, add sites to it, or revoke one."""
    require("grpc", "fedvul provision", "cryptography")
    from fedvul.core.progress import printable
    from fedvul.runtime.deployment.kits.authority import make_request
    from fedvul.runtime.deployment.kits.provisioning import KitChanges, apply_changes

    changes = KitChanges(_split(host), port, _split(site), sign or [], _split(revoke), renew, days)
    if request is None:
        lines = apply_changes(folder, changes)
    elif changes.changes_anything:
        raise InputError("--request is for a site's own machine, and takes no other option.")
    else:
        lines = [f"Send {make_request(folder, request)} to the organiser, and copy the kit that you get into {folder}."]
    print(printable("\n".join(lines)))


def server(overrides: Words = None, kit: KitOption = None, cfg: Cfg = None, client_cfg: ClientCfg = None) -> None:
    """Coordinate a deployment. Needs no data. The same command resumes it."""
    _play("server", kit, cfg, client_cfg, overrides)


def client(
    overrides: Words = None,
    kit: KitOption = None,
    cfg: Cfg = None,
    client_cfg: ClientCfg = None,
    rejoin: Rejoin = False,
) -> None:
    """Take part in a deployment, with this site's own data. The same command resumes it."""
    _play("client", kit, cfg, client_cfg, _rejoining(overrides, rejoin))


def check(
    kit: Annotated[Path, typer.Option(help="The kit of a site or of the server.")],
    overrides: Words = None,
    cfg: Cfg = None,
    client_cfg: ClientCfg = None,
    rejoin: Rejoin = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Test what `server` or `client` would need with these arguments. Exits with 1 if a test fails."""
    require("grpc", "fedvul check", "grpc", "cryptography")
    from fedvul.core.progress import printable
    from fedvul.core.storage import user_path
    from fedvul.runtime.deployment.preflight import findings

    found = []
    for finding in findings(user_path(kit), cfg, _rejoining(overrides, rejoin), client_cfg):
        found.append(finding)
        if not as_json:
            print(printable(f"{finding.verdict:8} {finding.test:10} {finding.text}"), flush=True)
    if as_json:
        print(json.dumps([finding._asdict() for finding in found], indent=2))
    raise typer.Exit(int(any(finding.verdict == "failed" for finding in found)))


def _rejoining(overrides: Names, rejoin: bool) -> Names:
    return ["distribute.rejoin=true", *(overrides or ())] if rejoin else overrides


def _play(role: str, kit: Path | None, cfg: Path | None, client_cfg: Path | None, overrides: Names) -> None:
    from fedvul.cli.tables import print_result
    from fedvul.config.loading import override_pairs

    own = {"federate.mode": "distributed", "distribute.role": role} | ({"distribute.kit": str(kit)} if kit else {})
    print_result(fedvul.run(cfg, dict(override_pairs(overrides)) | own, client_cfg=client_cfg))


def _split(values: Names) -> list[str]:
    return [part.strip() for value in values or () for part in value.split(",")]
