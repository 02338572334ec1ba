"""Fixes come from a git history, where a list, advisories or a search chooses them, or from patches over a tree."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fedvul.analysis.unsupported import unsupported_ending
from fedvul.core.errors import InputError
from fedvul.core.progress import log, track
from fedvul.data.mining.commit_lists import listed_fixes
from fedvul.data.mining.edits import Edit, Text, is_excluded
from fedvul.data.mining.fixes import CVE, commit_edits, matching_fixes, searcher
from fedvul.data.mining.osv import advised_fixes
from fedvul.data.mining.replay import replay
from fedvul.data.mining.repository import Repository
from fedvul.data.mining.series import Patch, read_series

#: A message names at most so many patches.
_SHOWN = 20


class Origin(NamedTuple):
    project: str
    edits: Iterable[Edit]
    summary: list[str]  # the lines that say what was found


def from_history(
    folder: Path,
    commits: Path | None,
    osv: Path | None,
    pattern: str | None,
    revisions: str | None,
    project: str | None,
    exclude: list[str],
    skipped: Counter[str],
) -> Origin:
    """Takes the commits of a list or of advisories, and otherwise those whose messages match."""
    repository, summary = Repository(folder, offline=True), []
    if commits:
        fixes = listed_fixes(repository, commits)
    elif osv:
        fixes, counts = advised_fixes(repository, osv, project)
        summary = [f"Advisories: {counts.total():,}", *(f"  {fate}: {count:,}" for fate, count in counts.items())]
    else:
        fixes = matching_fixes(repository, pattern or CVE.pattern, revisions or "HEAD")
    edits = commit_edits(repository, fixes, exclude, skipped)
    return Origin(repository.name, edits, [*summary, f"Fix commits: {len(fixes):,}"])


def from_patches(tree: Path, folder: Path, pattern: str | None, exclude: list[str], skipped: Counter[str]) -> Origin:
    """Follows every patch, and takes for fixes those that name an advisory or match `pattern`.

    A folder with no series file, in which no patch names an advisory, is taken to hold nothing but fixes.
    """
    if not tree.is_dir():
        raise InputError(f"{tree} is not a folder. Give the source tree that the patches are for; unpack it first.")
    search = searcher(pattern) if pattern else None
    patches, is_series = read_series(folder)
    chosen = [bool(patch.ids or (search and search(patch.description))) for patch in patches]
    if not any(chosen):
        if is_series or search:
            matches = f"or matches '{pattern}'" if search else "such as a CVE"
            raise InputError(
                f"No patch in {folder} names an advisory {matches}. Choose the fixes with --pattern; '.' takes all."
            )
        log.info("No patch in %s names an advisory, so each is taken for a fix.", folder)
        chosen = [True] * len(patches)

    steps, edits = replay(tree, patches, exclude), []
    failures = [
        f"{patch.name} does not apply: {step.fault}." for patch, step in zip(patches, steps, strict=True) if step.fault
    ]
    if failures and not any(step.files for step, is_fix in zip(steps, chosen, strict=True) if is_fix):
        more = f" Nor do {len(failures) - 1:,} more." if failures[1:] else ""
        raise InputError(f"{failures[0]}{more} Check that {tree} is the top of the release that the patches are for.")
    for failure in failures:
        log.warning("%s", failure)
    for patch, step, is_fix in zip(patches, steps, chosen, strict=True):
        if step.fault:
            skipped["not applying"] += 1
        elif is_fix:
            edits.append(
                Edit(patch.name, patch.name, patch.time, patch.ids, patch.cwes, [*step.files, *_unread(patch, exclude)])
            )
        else:
            skipped["naming no advisory (--pattern takes more)"] += 1
    if others := [
        patch.name for patch, step, is_fix in zip(patches, steps, chosen, strict=True) if step.files and not is_fix
    ]:
        log.info(
            "These patches change source files but name no advisory: %s.",
            ", ".join(others[:_SHOWN]) + (", ..." if others[_SHOWN:] else ""),
        )
    summary = f"Patches: {len(patches):,}"
    if applied := sum(step.was_applied for step in steps):
        summary += f", of which {applied:,} were in the tree already"
    return Origin(_project_of(tree), track(edits, "Mining patches", len(edits)), [summary])


def _unread(patch: Patch, exclude: list[str]) -> list[tuple[Text, Text]]:
    """Returns the patch's source files that no replay follows, with no content, so that they are counted."""
    paths = (diff.new.split("/", 1 if patch.strip is None else patch.strip)[-1] for diff in patch.diffs)
    unread = {path for path in paths if unsupported_ending(path) and not is_excluded(path, exclude)}
    return [(Text(path, ""), Text(path, "")) for path in sorted(unread)]


def _project_of(tree: Path) -> str:
    """Returns the name of a Debian source package, or else of the folder."""
    with suppress(OSError), (tree / "debian" / "changelog").open(errors="replace") as changelog:
        if entry := re.match(r"([a-z0-9][a-z0-9+.-]+) \(", changelog.readline(200)):
            return entry[1]
    return tree.resolve().name
