"""A fix is a commit with the ids of what it repairs. Fixes can be found by their messages."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fedvul.analysis.language import interpreter_of, may_be_script
from fedvul.core.errors import InputError
from fedvul.core.progress import log, track
from fedvul.data.advisory_ids import cves_first
from fedvul.data.mining.edits import MAX_FILE, Edit, Text, is_excluded, is_mined, warn_of_size
from fedvul.data.mining.repository import Commit, Repository, Version

CVE = re.compile(r"CVE-\d{4}-\d{4,}", re.IGNORECASE)
#: This finds the hash in a link to a commit, as GitHub, GitLab, cgit, gitweb, Gitiles and kernel.org write it.
COMMIT_LINK = re.compile(r"https?://.*(?:/commits?/|[?&;](?:id|h)=|/\+/|/c/|/linus/)([0-9a-f]{7,64})\b", re.IGNORECASE)
_CWE = re.compile(r"\bCWE[-_ ]?0*([1-9]\d{0,4})\b", re.IGNORECASE)
_REVERTS = re.compile(r"^This reverts commit ([0-9a-f]{40,64})", re.MULTILINE)


class Fix(NamedTuple):
    commit: Commit
    ids: tuple[str, ...]
    cwes: tuple[str, ...]

    @classmethod
    def of(cls, commit: Commit, ids: Sequence[str] = (), cwes: Sequence[str] = ()) -> "Fix":
        """Adds the CVEs and CWEs that the commit's message names to those that are given."""
        named = map(str.upper, CVE.findall(commit.message))
        return cls(commit, cves_first((*ids, *named)), tuple(dict.fromkeys((*cwes, *cwes_in(commit.message)))))


def cwes_in(text: str) -> tuple[str, ...]:
    return tuple(f"CWE-{number}" for number in dict.fromkeys(_CWE.findall(text)))


def searcher(pattern: str) -> Callable[[str], object]:
    """Returns the search for `--pattern`."""
    try:
        return re.compile(pattern, re.IGNORECASE | re.MULTILINE).search
    except re.error as error:
        raise InputError(f"--pattern '{pattern}' is not a regular expression: {error}. Correct it.") from error


def commit_edits(repository: Repository, fixes: list[Fix], exclude: list[str], skipped: Counter[str]) -> Iterator[Edit]:
    """Yields what each fix did to the source files, and counts in `skipped` those that cannot be compared."""

    def text(version: Version, commit: Commit) -> Text:
        if is_excluded(version.path, exclude):
            return Text("", b"")
        if not version.is_file or not (is_mined(version.path, []) or may_be_script(version.path)):
            return Text(version.path, b"")
        content = repository.content(version, MAX_FILE)
        if content is None:
            warn_of_size(version.path, commit.id[:12])
        is_source = content and (is_mined(version.path, []) or interpreter_of(version.path, content))
        return Text(version.path, content if content and is_source else b"")

    for commit, ids, cwes in track(fixes, "Mining fixes", len(fixes)):
        if commit.parents:
            files = ((text(old, commit), text(new, commit)) for old, new in repository.changed_files(commit))
            yield Edit(commit.id, commit.id[:12], commit.time, ids, cwes, files)
        else:
            skipped["with no parent (the first commit, or the edge of a shallow clone)"] += 1


def matching_fixes(repository: Repository, pattern: str, revisions: str) -> list[Fix]:
    """Returns the commits whose messages match, oldest first, less those that only merge or revert a fix."""
    search = searcher(pattern)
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

    fixes = [Fix.of(commit) for commit in reversed(matches.values()) if is_fix(commit)]
    if repeats := len(matches) - len(fixes):
        log.info("Leaving out matching commits that only merge or revert a fix: %d.", repeats)
    return fixes
