"""`fedvul provision` checks everything that it is asked before it writes anything."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from fedvul.core.errors import InputError, suggest
from fedvul.runtime.deployment.kits.authority import Authority, read_request, site_name
from fedvul.runtime.deployment.kits.kit import SITES, usual_spelling
from fedvul.runtime.deployment.kits.validity import end_in_words


@dataclass(frozen=True)
class KitChanges:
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


def apply_changes(folder: Path, changes: KitChanges) -> list[str]:
    """Makes the changes, and returns what to tell the user. With no changes, it only lists the certificates."""
    authority, lines = Authority(folder), []
    hosts, port = authority.address()
    if not (hosts or changes.hosts):
        raise InputError(f"{folder} holds no deployment yet. Start one with --host NAME --site A --site B.")
    newcomers = [*((site_name(name), None) for name in changes.sites), *map(read_request, changes.requests)]
    revoked, known = [name.lower() for name in changes.revoked], authority.sites()
    _check_names([name for name, _ in newcomers], revoked, set(known), changes.renew)
    if changes.hosts or changes.port:
        hosts_now = list(dict.fromkeys([*hosts, *map(usual_spelling, changes.hosts)]))
        authority.issue_server(hosts_now, changes.port or port, changes.days)
        lines.append(f"The server's kit is {authority.server}. Keep {folder / 'authority'} to yourself.")
    for name, public_key in newcomers:
        authority.issue_site(name, changes.days, public_key)
        secrecy = "It holds no key." if public_key else "It holds a private key, so hand it over securely."
        lines.append(f"The kit of {name} is {authority.kit_of(name)}. {secrecy}")
    for name in revoked:
        authority.revoke(name)
    if hosts and (newcomers or revoked):
        lines.append(
            f"If the server's kit is elsewhere, copy {authority.server / SITES} into it; no restart is needed."
        )
    listed = (f"{site.number} {name}{' (revoked)' if site.revoked else ''}" for name, site in authority.sites().items())
    return [*lines, f"Sites: {', '.join(listed) or 'none yet'}.", *_dates(authority)]


def _dates(authority: Authority) -> list[str]:
    ends, parties = authority.ends(), {"the authority": authority.folder / "authority", "the server": authority.server}
    parties |= {name: authority.kit_of(name) for name, site in authority.sites().items() if not site.revoked}
    dates = {name: end_in_words(ends[kit]) if kit in ends else "is not in this folder" for name, kit in parties.items()}
    return [f"The certificate of {name} {date}." for name, date in dates.items()]


def _check_names(new: list[str], revoked: list[str], known: set[str], renew: bool) -> None:
    for name, times in Counter([*new, *revoked]).items():
        if times > 1:
            raise InputError(f"The site {name} is named twice. Name it once.")
        if name in revoked and name not in known:
            raise InputError(f"There is no site {name!r} to revoke. {suggest(name, known)}")
        if name in new and name in known and not renew:
            raise InputError(f"The site {name} exists. Add --renew to replace its certificate, which ends the old one.")
