import re
from collections.abc import Iterator
from typing import NamedTuple

from fedvul.analysis.functions import Function, extract_functions
from fedvul.analysis.languages.c.lexer import token_texts
from fedvul.analysis.sources import language_of
from fedvul.core.errors import InputError
from fedvul.data.files import File
from fedvul.data.readers import Reader, Source, register_reader
from fedvul.data.samples import Rejected, Sample
from fedvul.data.tables.cells import SPLIT_WORDS, Unclear, parse_label

_CWE = re.compile(r"cwe[-_ ]?0*([1-9]\d{0,4})(?!\d)", re.IGNORECASE)
_PLAIN = ("vulnerable", "safe")


class _Folders(NamedTuple):
    label: int
    unlabelled: str  # its path less the label's folder, which a file shares with its fixed copy
    split: str
    cwes: tuple[str, ...]
    above: str  # the nearest folders around the label's that mean none of these, and so may be the project
    below: str


@register_reader("folders")
class SourceFolders(Reader):
    """C and C++ files in folders named `vulnerable` and `safe`, with a folder for each project."""

    specificity = 0

    def detect(self, source: Source) -> bool:
        return any(_labels(file) for file in source.files if language_of(file.name))

    def read(self, source: Source) -> Iterator[Sample | Rejected]:
        files = [file for file in source.files if language_of(file.name)]
        plainly_named = set(_PLAIN) <= {folder.lower() for file in files for folder in file.path.parts}
        places = {file: _read_folders(file, plainly_named) for file in files if _labels(file)}
        if not places:
            raise InputError(
                f"{source.root} has no C or C++ file under a folder named `vulnerable` or `safe`. "
                "Give the folder that holds those two."
            )
        safe_copies = {place.unlabelled: file for file, place in places.items() if not place.label}
        # One folder above everything is only a wrapper, as archives have.
        projects_are_above = len({place.above for place in places.values()}) > 1
        has_splits = any(place.split == "train" for place in places.values())  # a lone `test` may be a project
        for file in files:
            if not (place := places.get(file)):
                yield Rejected("a whole file outside the labelled folders", file.where)
                continue
            if not (functions := extract_functions(file.read_text())):
                yield Rejected("a whole file with no function", file.where)
            copy = safe_copies.get(place.unlabelled) if place.label else None
            unchanged = set(map(_tokens, extract_functions(copy.read_text()))) if copy else set()
            for function in functions:
                if unchanged and _tokens(function) in unchanged:
                    yield Rejected("the same in the file's safe copy", f"{file.where}, line {function.first_line}")
                    continue
                yield Sample(
                    function.code,
                    place.label,
                    cwes=place.cwes,
                    project=place.above if projects_are_above else place.below or place.above,
                    language=language_of(file.name),
                    split=place.split if has_splits else "",
                    id=f"{file.name}:{function.first_line}",
                    program=place.unlabelled,
                    file=file.name,
                )


def _read_folders(file: File, plainly_named: bool) -> _Folders:
    """In a tree that has both `vulnerable` and `safe`, a folder such as `secure` or `1` is just a folder."""
    folders, labels = file.path.parts[:-1], _labels(file)
    if plainly_named:
        labels = {depth: label for depth, label in labels.items() if folders[depth].lower() in _PLAIN} or labels
    if len(set(labels.values())) > 1:
        raise InputError(
            f"{file.where} is under folders that give it both labels: {', '.join(folders[depth] for depth in labels)}. "
            "Call the labelled folders, and no others, `vulnerable` and `safe`."
        )
    depth = min(labels)
    near = (*reversed(folders[:depth]), *folders[depth + 1 : depth + 2])  # further down, `test` is a project's own
    splits = [SPLIT_WORDS[folder.lower()] for folder in near if folder.lower() in SPLIT_WORDS]
    above, below = (
        [folder for folder in part if folder.lower() not in SPLIT_WORDS and not _CWE.match(folder)]
        for part in (folders[:depth], folders[depth + 1 :])
    )
    return _Folders(
        labels[depth],
        "/".join((*folders[:depth], *file.path.parts[depth + 1 :])),
        splits[0] if splits else "",
        tuple(f"CWE-{match[1]}" for folder in folders if (match := _CWE.match(folder))),
        above[-1] if above else "",
        below[0] if below else "",
    )


def _labels(file: File) -> dict[int, int]:
    """Returns the label that each folder's name gives, by depth."""
    return {depth: label for depth, folder in enumerate(file.path.parts[:-1]) if (label := _label(folder)) is not None}


def _label(folder: str) -> int | None:
    if folder not in ("0", "1") and sum(map(str.isalpha, folder)) < 2:  # `y` and `1.0` are labels only in a table
        return None
    try:
        return parse_label(folder)
    except Unclear:
        return None


def _tokens(function: Function) -> tuple[str, ...]:
    return tuple(token_texts(function.code))
