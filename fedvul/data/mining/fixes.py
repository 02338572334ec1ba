"""A commit is a fix if it is on a list, or if its message matches a pattern."""

import re
from pathlib import Path
from typing import NamedTuple

from fedvul.analysis.sources import source_text
from fedvul.core.errors import InputError
from fedvul.core.progress import log, track
from fedvul.data.mining.repository import Commit, Repository

CVE = re.compile(r"CVE-\d{4}-\d{4,}", re.IGNORECASE)
_CWE = re.compile(r"\bCWE[-_ ]?0*([1-9]\d{0,4})\b", re.IGNORECASE)
_LINK = re.compile(r"https?://.*(?:/commits?/|[?&](?:id|h)=)([0-9a-f]{7,64})\b", re.IGNORECASE)
_HEADING = re.compile(r"(?:fix|commit|sha1?|hash|id|url|link|[-_])+", re.IGNORECASE)
_REVERTS = re.compile(r"^This reverts commit ([0-9a-f]{40,64})", re.MULTILINE)


class Fix(NamedTuple):
    commit: Commit
    note: str = ""  # what the list says beside it

    @property
    def cves(self) -> list[str]:
        return list(dict.fromkeys(map(str.upper, CVE.findall(f"{self.note}\n{self.commit.message}"))))

    @property
    def cwes(self) -> list[str]:
        return [f"CWE-{number}" for number in dict.fromkeys(_CWE.findall(f"{self.note}\n{self.commit.message}"))]


def listed_fixes(repository: Repository, path: Path) -> list[Fix]:
    """Reads a file with a commit at the start of each line, and any CVE and CWE ids after it."""
    try:
        lines = source_text(path.read_bytes()).split("\n")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a text file with one commit a line.") from error
    fixes: dict[str, Fix] = {}
    for number, line in track(enumerate(lines, 1), "Looking up commits", len(lines)):
        words = re.findall(r"""[^\s,;"'\0]+""", line.partition("#")[0])
        if not words:
            continue
        name = link[1] if (link := _LINK.match(words[0])) else words[0]
        commit = None if ".." in name else repository.commit(name)
        if not commit and not fixes and _HEADING.fullmatch(name):
            continue
        if not commit:
            raise InputError(
                f"{path}, line {number}: {words[0][:60]!r} is not one commit of {repository.folder}. "
                "Correct the line, or fetch the history that holds it."
            )
        earlier = fixes.get(commit.id, Fix(commit))
        fixes[commit.id] = Fix(commit, " ".join([earlier.note, *words[1:]]))
    if not fixes:
        raise InputError(f"{path} lists no commit. Write one at the start of each line.")
    return sorted(fixes.values(), key=lambda fix: fix.commit.time)


def matching_fixes(repository: Repository, pattern: str, revisions: str) -> list[Fix]:
    """Returns the commits whose messages match, oldest first, less those that only merge or revert a fix."""
    try:
        search = re.compile(pattern, re.IGNORECASE | re.MULTILINE).search
    except re.error as error:
        raise InputError(f"--pattern '{pattern}' is not a regular expression: {error}. Correct it.") from error
    history = track(repository.commits(revisions, "--date-order"), "Searching messages")
    matches = {commit.id: commit for commit in history if search(commit.message)}
    if not matches:
        raise InputError(
            f"No commit message in {repository.folder} matches '{pattern}'. "
            "Give another --pattern, or list the fixes in a file for --commits."
        )
    has_merges = any(len(commit.parents) > 1 for commit in matches.values())
    merges = repository.commits(revisions, "--first-parent", "--merges") if has_merges else ()
    mainline = {commit.id for commit in merges}

    def is_fix(commit: Commit) -> bool:
        if len(commit.parents) > 1:
            # Off the main line, "Merge main into fix-CVE-..." brings in everything except the fix.
            merged = repository.commits(f"{commit.parents[0]}..{commit.parents[1]}", "--no-merges")
            return commit.id in mainline and not any(each.id in matches for each in merged)
        # Undoing a fix quotes its subject, and would swap the labels.
        subject = commit.message.partition("\n")[0]
        undoes_a_match = any(name in matches for name in _REVERTS.findall(commit.message))
        return not (undoes_a_match or (subject.startswith('Revert "') and search(subject)))

    fixes = [Fix(commit) for commit in reversed(matches.values()) if is_fix(commit)]
    if repeats := len(matches) - len(fixes):
        log.info("Leaving out matching commits that only merge or revert a fix: %d.", repeats)
    return fixes
