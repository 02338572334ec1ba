"""`--diff` scans the functions that differ from a git revision. Layout, comments, moves and renames do not count."""

import os
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from fedvul.analysis.languages.c.functions import function_spans
from fedvul.analysis.languages.c.lexer import token_texts
from fedvul.analysis.languages.c.regions import region_spans
from fedvul.analysis.sources import source_text
from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.data.mining.repository import Repository
from fedvul.scan.tree import repository_top

_LARGEST_OLD_FILE = 1 << 28


class Changes:
    """The working tree, staged or not, is compared with a commit. If there is none, everything is new."""

    def __init__(self, repository: Repository, base: str | None) -> None:
        self._repository = repository
        self._objects = repository.objects(base) if base else {}
        self._old_versions = repository.changes_since(base) if base else {}
        self._submodules: dict[str, Changes] = {}

    @classmethod
    def since(cls, root: Path, revision: str) -> "Changes":
        """Compares with the commit at which HEAD branched from `revision`."""
        if repository_top(root) != root:
            raise InputError(f"--diff needs a git repository, and {root} is not in one.")
        repository = Repository(root)
        commit = repository.commit(revision)
        if not commit:
            if revision == "HEAD":  # which names nothing before the first commit
                return cls(repository, None)
            raise InputError(
                f"--diff: the repository has no revision {revision!r}. A shallow clone, as CI makes, must fetch it."
            )
        if not (base := repository.fork_point(commit)):
            log.warning(
                "--diff: HEAD shares no commit with %s, so the tree is compared with it directly, and what only it "
                "changed counts too. In a shallow clone, run `git fetch --unshallow` first.",
                revision,
            )
        return cls(repository, base or commit.id)

    def touches(self, name: str) -> bool:
        owner, path = self._locate(name)
        return path in owner._old_versions or path not in owner._objects

    def test_for(self, name: str) -> Callable[[str], bool]:
        """Returns a function that tells from the code of a function or a region whether it has changed in this file."""
        owner, path = self._locate(name)
        old = owner._old_versions.get(path)
        content = owner._repository.content(old, _LARGEST_OLD_FILE) if old else None
        functions = function_spans(text := source_text(content or b""))
        before = {tuple(token_texts(text[start:end])) for _, start, end in (*functions, *region_spans(text, functions))}
        return lambda code: tuple(token_texts(code)) not in before

    def _locate(self, name: str) -> tuple["Changes", str]:
        """Finds the repository or submodule that holds a file, and the file's path within it."""
        for folder in map(str, PurePosixPath(name).parents):
            if folder in self._objects and os.path.lexists(self._repository.folder / folder / ".git"):
                if folder not in self._submodules:
                    inner, base = Repository(self._repository.folder / folder), self._objects[folder]
                    self._submodules[folder] = Changes(inner, base if inner.commit(base) else None)
                return self._submodules[folder]._locate(name.removeprefix(f"{folder}/"))
        return self, os.fsencode(name).decode(errors="replace")
