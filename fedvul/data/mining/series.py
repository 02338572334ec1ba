"""Patches come in the order of a quilt `series` file, or else of their names, and say what they fix."""

import re
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fedvul.analysis.sources import codec_of
from fedvul.core.errors import InputError
from fedvul.data.advisory_ids import advisory_ids
from fedvul.data.files import MAX_RECORD, File, open_files
from fedvul.data.mining.diffs import BadPatch, Diff, parse_patch
from fedvul.data.mining.fixes import cwes_in
from fedvul.data.tables.cells import parse_time

_SUFFIXES = (".patch", ".diff", ".dpatch")
_MAX_PATCH = 4 * MAX_RECORD
_SERIES_LINE = re.compile(r"\s*(?P<name>[^\s#]\S*)(?P<options>(?:\s+[^\s#]\S*)*)(?:\s+#(?P<comment>.*))?\s*")
_OPTION = re.compile(r"-p(\d{1,2})|-pab|(-R)")
_DATE = re.compile(r"^(?:# ?)?(?:Date|AuthorDate|Last-Update):[ \t]*(.+)", re.IGNORECASE | re.MULTILINE)


class Patch(NamedTuple):
    name: str
    description: str  # its path, its comment in the series, and its headers, whether DEP-3's or git's
    diffs: list[Diff]
    strip: int | None  # the folders to drop from each path, as `patch -p` does; None if nothing says
    fault: str = ""  # why it cannot be read

    @property
    def ids(self) -> tuple[str, ...]:
        return advisory_ids(self.description)

    @property
    def cwes(self) -> tuple[str, ...]:
        return cwes_in(self.description)

    @property
    def time(self) -> float | None:
        return next(filter(None, map(parse_time, _DATE.findall(self.description))), None)


def read_series(path: Path) -> tuple[list[Patch], bool]:
    """Returns the patches of a folder, a series file or one patch, and whether a series file gave their order."""
    series_name = path.name if path.is_file() and "series" in (path.name, path.suffix[1:]) else "series"
    root = path.parent if path.is_file() and path.name == series_name else path
    with open_files(root) as files:
        named = {file.name: file for file in files}
        if series := named.get(series_name):
            patches = _listed(series, named)
        else:
            found = [file for file in files if file.suffix in _SUFFIXES or (len(files) == 1 and root.is_file())]
            inner = [file.where for file in files if file.path.name == "series"]
            if inner and all(file.where.startswith(inner[0].removesuffix("series")) for file in found):
                series = next(file for file in files if file.where == inner[0])
                patches = _listed(series, named)
            else:
                patches = [_patch(file, file.name, f"{root.resolve().name}/{file.name}", None) for file in found]
    if not patches:
        raise InputError(f"{path} holds no patch. Give a folder with a `series` file, or with .patch or .diff files.")
    return patches, bool(series)


def lines_of(content: bytes) -> list[str]:
    """Cuts a patch or a source file into lines as `diff` does, and drops their ends, whether LF or CR LF."""
    text = content.decode(*codec_of(content))
    return [line.rstrip("\r") for line in text.removesuffix("\n").split("\n")] if text else []


def _listed(series: File, named: dict[str, File]) -> list[Patch]:
    patches = []
    for number, line in enumerate(series.lines(), 1):
        if not (entry := _SERIES_LINE.fullmatch(line)):
            continue
        name, where = entry["name"], f"{series.where}, line {number}"
        if name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise InputError(f"{where}: {name[:200]} lies outside the folder of patches. Move it there.")
        if not (file := named.get(re.sub(r"\.(gz|xz|bz2)$", "", str(series.path.parent / name)))):
            raise InputError(f"{where}: There is no patch {name[:200]}. Add it, or remove the line.")
        strip, is_reversed = 1, False
        for word in entry["options"].split():
            if not (option := _OPTION.fullmatch(word)):
                raise InputError(f"{where}: {word[:40]!r} is no option of a series. Only -pN and -R are.")
            strip, is_reversed = int(option[1] or strip), is_reversed or bool(option[2])
        patch = _patch(file, name, f"{name}\n{entry['comment'] or ''}", strip)
        patches.append(patch._replace(diffs=[diff.reversed() for diff in patch.diffs[::-1]]) if is_reversed else patch)
    return patches


def _patch(file: File, name: str, said: str, strip: int | None) -> Patch:
    with file.binary() as stream:
        content = stream.read(_MAX_PATCH + 1)
    try:
        if len(content) > _MAX_PATCH:
            raise BadPatch(f"it is over {_MAX_PATCH >> 20} MiB")
        lines = lines_of(content)
        prose, diffs = parse_patch(lines)
        # git's diff of a mode or of a binary file has no hunk, and quilt lets a patch be empty.
        if not diffs and any(map(str.strip, lines)) and not any(line.startswith("diff --git") for line in lines):
            raise BadPatch("it holds no unified diff")
    except BadPatch as error:
        return Patch(name, said, [], strip, str(error))
    return Patch(name, f"{said}\n{prose}", diffs, strip)
