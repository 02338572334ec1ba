"""One `fedvul provision`: everything is checked before anything is written."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from fedvul.core.errors import InputError, suggest
from fedvul.runtime.deployment.kits.authority import Authority, read_request, site_name
from fedvul.runtime.deployment.kits.kit import SITES


@dataclass(frozen=True)
class Wishes:
    hosts: list[str]
    port: int | None
    sites: list[str]
    requests: list[Path]
    revoked: list[str]
    renew: bool
    days: int

    @property
    def changes_anything(self) -> bool:
        return bool(self.hosts or self.port or self.sites or self.requests or self.revoked)


def fulfil(folder: Path, wishes: Wishes) -> list[str]:
    """Returns what to tell the user. With no wishes, it lists the sites."""
    authority, lines = Authority(folder), []
    hosts, port = authority.address()
    if not (hosts or wishes.hosts):
        raise InputError(f"{folder} holds no deployment yet. Start one with --host NAME --site A --site B.")
    newcomers = [*((site_name(name), None) for name in wishes.sites), *map(read_request, wishes.requests)]
    revoked, known = [name.lower() for name in wishes.revoked], authority.sites()
    _check_names([name for name, _ in newcomers], revoked, set(known), wishes.renew)
    if wishes.hosts or wishes.port:
        authority.issue_server(list(dict.fromkeys([*hosts, *wishes.hosts])), wishes.port or port, wishes.days)
        lines.append(f"The server's kit is {authority.server}. Keep {folder / 'authority'} to yourself.")
    for name, public_key in newcomers:
        authority.issue_site(name, wishes.days, public_key)
        secrecy = "It holds no key." if public_key else "It holds a private key, so hand it over securely."
        lines.append(f"The kit of {name} is {authority.kit_of(name)}. {secrecy}")
    for name in revoked:
        authority.revoke(name)
    if hosts and (newcomers or revoked):
        lines.append(
            f"If the server's kit is elsewhere, copy {authority.server / SITES} into it; no restart is needed."
        )
    listed = (f"{site.number} {name}{' (revoked)' * site.revoked}" for name, site in authority.sites().items())
    return [*lines, f"Sites: {', '.join(listed) or 'none yet'}."]


def _check_names(new: list[str], revoked: list[str], known: set[str], renew: bool) -> None:
    for name, times in Counter([*new, *revoked]).items():
        if times > 1:
            raise InputError(f"The site {name} is named twice. Name it once.")
        if name in revoked and name not in known:
            raise InputError(f"There is no site {name!r} to revoke. {suggest(name, known)}")
        if name in new and name in known and not renew:
            raise InputError(f"The site {name} exists. Add --renew to replace its certificate, which ends the old one.")
