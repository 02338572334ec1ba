"""OSV advisories name fix commits, in the `fixed` events of their GIT ranges and in their FIX references.

A commit belongs to a repository if its hash is there, so a mirror or a fork is served as well as the original.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import BaseModel, ValidationError

from fedvul.core.errors import InputError, first_line
from fedvul.core.progress import log, track
from fedvul.data.advisory_ids import advisory_ids
from fedvul.data.files import File, open_files
from fedvul.data.mining.fixes import COMMIT_LINK, Fix, cwes_in
from fedvul.data.mining.repository import Repository

_SUFFIXES = (".json", ".yaml", ".yml")
_HASH = re.compile(r"[0-9a-f]{7,64}")
#: A shorter hash may match by chance, so its address must name the repository too.
_SURE_HASH = 12
_USED = "with a fix in this repository"


class _Yaml(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """It leaves every value as text, since a hash can look like a number. Only a bare `null` is None."""

    def construct_scalar(self, node: yaml.ScalarNode) -> str | None:
        return None if not node.style and node.value in ("", "~", "null") else node.value


class _Event(BaseModel):
    fixed: str | None = None


class _Range(BaseModel):
    type: str = ""
    repo: str | None = None
    events: list[_Event] | None = None


class _Affected(BaseModel):
    ranges: list[_Range] | None = None
    database_specific: dict[str, Any] | None = None


class _Reference(BaseModel):
    type: str = ""
    url: str = ""


class _Record(BaseModel):
    """This is the part of the OSV schema that mining reads."""

    id: str
    aliases: list[str] | None = None
    withdrawn: str | None = None
    affected: list[_Affected] | None = None
    references: list[_Reference] | None = None
    database_specific: dict[str, Any] | None = None


class _Advisory(NamedTuple):
    names: tuple[str, ...]  # its id and aliases
    cwes: tuple[str, ...]
    hashes: dict[str, bool]  # each with whether its address names this repository


def advised_fixes(repository: Repository, path: Path, project: str | None) -> tuple[list[Fix], Counter[str]]:
    """Returns the fix commits that are in the repository, oldest first, and counts the advisories by their fate."""
    names = "|".join(re.escape(name) for name in (repository.name, project) if name)
    is_ours = re.compile(rf"[/:=](?:{names})(?:\.git)?(?:$|[/;?])", re.IGNORECASE).search
    counts, advisories = Counter[str](), []
    for record in _records(path, counts):
        hashes: dict[str, bool] = defaultdict(bool)
        for name, address in _named_commits(record):
            hashes[name] |= bool(is_ours(address))
        if record.withdrawn or not hashes:
            counts["withdrawn" if record.withdrawn else "naming no fix commit"] += 1
        else:
            advisories.append(_Advisory((record.id, *(record.aliases or ())), _cwes(record), hashes))

    wanted = {name for each in advisories for name, ours in each.hashes.items() if ours or len(name) >= _SURE_HASH}
    found, releases = repository.full_ids(wanted), repository.tagged()
    known: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for advisory in advisories:
        commits = [found[name] for name in advisory.hashes if name in found]
        absent = "with fix commits that are not in this clone" if any(advisory.hashes.values()) else None
        counts[_USED if commits else absent or "for other repositories"] += 1
        # A `fixed` event is often the first release that has the fix, whose own commit is about something else.
        for commit in [commit for commit in commits if commit not in releases] or commits:
            known[commit][0].extend(own for name in advisory.names for own in advisory_ids(name) or (name,))
            known[commit][1].extend(advisory.cwes)
    if not known:
        fates = "; ".join(f"{count:,} {fate}" for fate, count in counts.items())
        raise InputError(
            f"No advisory in {path} has a fix commit in {repository.folder} ({fates}). "
            "Give this project's advisories, or fetch the history that holds their commits."
        )
    fixes = [Fix.of(commit, *known[name]) for name in known for commit in repository.commits(name, "--no-walk")]
    return sorted(fixes, key=lambda fix: fix.commit.time), counts


def _records(path: Path, counts: Counter[str]) -> Iterator[_Record]:
    """Yields the advisories under `path`. A file that holds none is counted, and the first such is named."""
    fault, any_read = "", False
    with open_files(path) as files:
        files = [file for file in files if len(files) == 1 or file.suffix in _SUFFIXES]
        for file in track(files, "Reading advisories", len(files)):
            try:
                records = _parsed(file)
            except (ValueError, RecursionError, yaml.YAMLError, InputError) as error:
                counts["unreadable"] += 1
                fault = fault or f"{file.where} is no OSV advisory: {_cause(error)}."
            else:
                any_read = any_read or bool(records)
                yield from records
    if not any_read:
        cause = fault or f"{path} holds no advisory."
        raise InputError(f"{cause} Give a folder or zip of OSV advisories, as .json or .yaml files.")
    if fault:
        log.warning("%s Files left out: %s.", fault, f"{counts['unreadable']:,}")


def _parsed(file: File) -> list[_Record]:
    """A file holds one advisory, a list of them, or the `vulns` that a query of osv.dev returns."""
    text = file.read_text()
    content = json.loads(text, strict=False) if file.suffix == ".json" else yaml.load(text, _Yaml)
    if isinstance(content, dict) and "id" not in content:
        content = content.get("vulns", content)
    return [_Record.model_validate(item) for item in (content if isinstance(content, list) else [content])]


def _cause(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return first_line(error).rstrip(".")
    first = error.errors(include_input=False)[0]
    return f"`{'.'.join(map(str, first['loc']))}`: {first['msg']}" if first["loc"] else "it is no object with an `id`"


def _named_commits(record: _Record) -> Iterator[tuple[str, str]]:
    """Yields the hash of each fix commit, with the address that it comes with."""
    ranges = (each for affected in record.affected or () for each in affected.ranges or () if each.type == "GIT")
    for each in ranges:
        for event in each.events or ():
            if _HASH.fullmatch(name := (event.fixed or "").strip().lower()):
                yield name, each.repo or ""
    for reference in record.references or ():
        if reference.type == "FIX" and (link := COMMIT_LINK.match(reference.url)):
            yield link[1].lower(), reference.url


def _cwes(record: _Record) -> tuple[str, ...]:
    """The schema has no field for CWEs. Databases keep them as `cwe_ids`, `cwes` or `CWE`, as text or as objects."""
    parts = (record.database_specific, *(affected.database_specific for affected in record.affected or ()))
    values = [value for part in parts for key, value in (part or {}).items() if key.lower().startswith("cwe")]
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    texts = [text for item in items for text in (item.values() if isinstance(item, dict) else [item])]
    return cwes_in(" ".join(text for text in texts if isinstance(text, str)))
