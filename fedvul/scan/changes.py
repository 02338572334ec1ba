"""`--diff` asks git which files differ from a revision, and what they were then."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.data.mining.repository import Repository
from fedvul.scan.tree import repository_top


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
        owner, path = (self, name) if name in self._objects else self._locate(name)
        return path in owner._old_versions or path not in owner._objects

    def differs(self, name: str, limit: int) -> bool:
        """Compares the content too, since git goes by a file's time. One of over `limit` bytes is taken to differ."""
        if not self.touches(name):
            return False
        path, old = self._repository.folder / name, self.former(name, limit)
        with suppress(OSError):
            return not (old and path.is_file() and path.stat().st_size == len(old[1]) and path.read_bytes() == old[1])
        return True

    def former(self, name: str, limit: int) -> tuple[str, bytes] | None:
        """Returns the name and the content that a file had, unless it is new or had over `limit` bytes."""
        owner, path = self._locate(name)
        old = owner._old_versions.get(path)
        if not old or (content := owner._repository.content(old, limit)) is None:
            return None
        folder = owner._repository.folder.relative_to(self._repository.folder)
        return name if old.path == path else (folder / old.path).as_posix(), content

    def removed(self) -> Iterator[str]:
        """Yields the files that are no longer where they were. Code may have moved out of them."""
        for path, old in self._old_versions.items():
            if old and not os.path.lexists(self._repository.folder / path):
                yield path
        for folder, inner in self._submodules.items():
            yield from (f"{folder}/{path}" for path in inner.removed())

    def _locate(self, name: str) -> tuple["Changes", str]:
        """Finds the repository or submodule that holds a file, and the file's path within it."""
        folder = name
        while folder := folder.rpartition("/")[0]:
            if folder in self._objects and os.path.lexists(self._repository.folder / folder / ".git"):
                if folder not in self._submodules:
                    inner, base = Repository(self._repository.folder / folder), self._objects[folder]
                    self._submodules[folder] = Changes(inner, base if inner.commit(base) else None)
                return self._submodules[folder]._locate(name.removeprefix(f"{folder}/"))
        return self, os.fsencode(name).decode(errors="replace")
