"""A repository's history is read through the `git` command, and never changed."""

import os
import re
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fedvul.core.errors import InputError

_LOG = ("log", "-z", "--no-show-signature", "--encoding=UTF-8", "--format=%H%n%P%n%ct%n%B")
#: Inside a git hook, these name another repository, and they outrank -C.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
#: A partial clone fetches what it lacks. The first of these stops that, and the second does for an older git.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}


class Commit(NamedTuple):
    id: str
    parents: tuple[str, ...]
    time: int  # of committing, in seconds since 1970
    message: str


class Version(NamedTuple):
    path: str
    blob: str
    is_file: bool = True  # and not a link, a submodule or absent


def repository_name(address: str) -> str:
    """Returns the last part of a repository's URL or path, without `.git`."""
    parts = PurePosixPath(re.sub(r"[:\\]", "/", address.partition("?")[0])).parts
    return next((name for part in reversed(parts) if (name := part.removesuffix(".git").strip("./"))), "")


class Repository:
    """With `offline`, a partial clone is never let fetch what it lacks."""

    def __init__(self, folder: Path, offline: bool = False) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Give the path of a git repository; clone a remote one first.")
        self.folder = folder
        self._variables = _OFFLINE if offline else {}
        # git would go on to the repository that encloses any other folder.
        if self._output("rev-parse", "--show-prefix").strip():
            raise InputError(f"{folder} is inside a git repository, not at its top. Give the top folder.")

    @property
    def name(self) -> str:
        """Gives the name in the address of `origin` or of the first remote, or else that of the folder."""
        urls = {key: value for key, value in self._settings().items() if re.fullmatch(r"remote\..*\.url", key)}
        url = urls.get("remote.origin.url") or next(iter(urls.values()), "")
        return repository_name(url) or repository_name(str(self.folder.resolve()))

    def commits(self, revisions: str, *options: str) -> Iterator[Commit]:
        """Yields what `git log` lists for a revision or a range, newest first."""
        for record in self._records(*_LOG, *options, "--end-of-options", revisions, "--"):
            name, parents, time, message = record.decode(errors="replace").split("\n", 3)
            yield Commit(name, tuple(parents.split()), int(time or 0), message)

    def commit(self, name: str) -> Commit | None:
        found = list(self.commits(f"{name}^{{commit}}", "--no-walk", "--ignore-missing"))
        return found[0] if len(found) == 1 else None

    def full_ids(self, hashes: Collection[str]) -> dict[str, str]:
        """Maps each of these hashes, which may be abbreviated, to the commit that it names here, if it names one."""
        given = "".join(f"{name}^{{commit}}\n" for name in hashes).encode()
        lines = b"".join(self._chunks("cat-file", "--batch-check", "--buffer", given=given)).decode().splitlines()
        return {name: line.split()[0] for name, line in zip(hashes, lines, strict=True) if " commit " in line}

    def tagged(self) -> set[str]:
        """Returns the objects that tags point at."""
        return set(self._output("for-each-ref", "--format=%(objectname) %(*objectname)", "refs/tags").decode().split())

    def changed_files(self, commit: Commit) -> Iterator[tuple[Version, Version]]:
        """Yields each file that differs from the first parent, before and after, following renames."""
        return self._differences("diff-tree", "-r", commit.parents[0], commit.id)

    def changes_since(self, commit: str) -> dict[str, Version | None]:
        """Maps each tracked path that may differ in the working tree to the regular file that it was, if any."""
        differences = self._differences("diff-index", commit, "--")
        return {path: old if old.is_file else None for old, new in differences for path in (old.path, new.path)}

    def objects(self, commit: str) -> dict[str, str]:
        """Maps the path of each file to its blob, and that of each submodule to its commit."""
        entries = (record.decode(errors="replace").split("\t", 1) for record in self._records("ls-tree", "-rz", commit))
        return {path: header.split()[2] for header, path in entries}

    def fork_point(self, commit: Commit) -> str | None:
        """Returns the merge base of `commit` and HEAD, or None if they have none, as in a shallow clone."""
        try:
            return self._output("merge-base", commit.id, "HEAD").decode().strip()
        except InputError:
            return None

    def content(self, version: Version, limit: int) -> bytes | None:
        """Returns a file's bytes, or None if there are more than `limit`."""
        content = bytearray()
        for chunk in self._chunks("cat-file", "blob", version.blob):
            content += chunk
            if len(content) > limit:
                return None
        return bytes(content)

    def _differences(self, command: str, *arguments: str) -> Iterator[tuple[Version, Version]]:
        records = self._records(command, "-z", "--find-renames", *arguments)
        fields = (record.decode(errors="replace") for record in records)
        for header in fields:
            old_mode, new_mode, old_blob, new_blob, status = header.lstrip(":").split()
            old_path = next(fields)
            new_path = next(fields) if status.startswith("R") else old_path
            old = Version(old_path, old_blob, old_mode.startswith("100"))
            yield old, Version(new_path, new_blob, new_mode.startswith("100"))

    def _settings(self) -> dict[str, str]:
        records = (record.decode(errors="replace").partition("\n") for record in self._records("config", "-zl"))
        return {key: value for key, _, value in records}

    def _output(self, *arguments: str) -> bytes:
        return b"".join(self._chunks(*arguments))

    def _records(self, *arguments: str) -> Iterator[bytes]:
        rest = b""
        for chunk in self._chunks(*arguments):
            *records, rest = (rest + chunk).split(b"\0")
            yield from records

    def _chunks(self, *arguments: str, given: bytes = b"") -> Iterator[bytes]:
        """Streams the output, since the log of a large project does not fit in memory."""
        environment = {key: value for key, value in os.environ.items() if key not in _HOOK_VARIABLES}
        environment |= self._variables
        with tempfile.TemporaryFile() as errors, tempfile.TemporaryFile() as lines:
            lines.write(given)
            lines.seek(0)
            try:
                command = ["git", "-C", str(self.folder), *arguments]
                git = subprocess.Popen(command, stdin=lines, stdout=subprocess.PIPE, stderr=errors, env=environment)
            except OSError as error:
                raise InputError(f"Cannot run git: {error.strerror}. Install it, and put it on the PATH.") from error
            with git:
                while git.stdout and (chunk := git.stdout.read(1 << 16)):
                    yield chunk
            if git.returncode:
                errors.seek(0)
                raise self._failure(errors.read().decode(errors="replace").strip())

    def _failure(self, said: str) -> InputError:
        if self._variables and re.search("promisor|lazy fetching", said):
            return InputError(
                f"{self.folder} is a partial clone that lacks the files of a fix, and fedvul never fetches. "
                "Clone it again without --filter."
            )
        cause = said.partition("\n")[0].removeprefix("fatal: ").rstrip(".")
        if advice := re.search(r"git config .*safe\.directory.*", said):
            return InputError(f"git cannot read {self.folder}: {cause}. If you trust its owner, run: {advice[0]}")
        return InputError(
            f"git cannot read {self.folder}: {cause}. "
            "Check that it is a git repository with commits, and that any --revisions exist in it."
        )
