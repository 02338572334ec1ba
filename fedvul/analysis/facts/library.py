"""What each library function does is data. A team describes its own wrappers in a file of the same form."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from fnmatch import translate
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from fedvul.analysis.language import language_named
from fedvul.analysis.sources import source_text
from fedvul.core.errors import InputError
from fedvul.core.yaml_text import parse_own_yaml, parse_yaml

FORMAT_VERSION = 1
MAX_BYTES = 1 << 20
_BUILT_IN = Path(__file__).with_name("libraries")

#: Text from outside must not reach these unchecked. Each has its CWE and its name in a sentence.
INJECTIONS = {
    "command": (78, "the command"),
    "query": (89, "the query"),
    "path": (22, "the path"),
    "page": (79, "the page"),
    "deserialiser": (502, "the data"),
    "code": (94, "the code"),
    "redirect": (601, "the address"),
    "request": (918, "the address"),
}

Words = tuple[str, ...]


@dataclass(frozen=True)
class Entry:
    """An argument is given by its number from 0, as `2..` for all from there on, by its keyword, as `self`, or as
    `only` if the call has no other.
    """

    input: Words = ()  # arguments that it fills with input, or `result`, `value` or `parameter`
    to: Words = ()  # the buffer that it writes
    source: Words = ()  # the buffer that it reads; `from` in a file
    count: Words = ()  # arguments whose product is the most elements that it moves
    unit: Words = ()  # the bytes in one of those elements, if not 1
    copies: Words = ()  # `string` if it stops at the end of the source, `append` to add to a string, or `fill`
    format: Words = ()  # a format as printf has it, with its values after it
    scans: Words = ()  # a format as scanf has it
    allocates: Words = ()  # arguments whose product is the size, or `unknown`
    never_null: Words = ()  # `true` if the allocation cannot fail, or `stack`
    releases: Words = ()
    may_release: Words = ()  # arguments that it releases, or whose fields it does
    resizes: Words = ()  # the pointer that it releases if it returns another
    makes: Words = ()  # where it stores a pointer to the text that it formats
    length: Words = ()  # the string whose length it returns
    number: Words = ()  # what it makes a number from
    bits: Words = ()  # the width of the number that it reads from data, or `argument` and the one that gives it
    decodes: Words = ()  # the arguments that this number is made of, if it does not read on in a stream
    at_most: Words = ()  # the argument that its result never exceeds
    fails: Words = ()  # `true` if it returns -1 when it fails
    least: Words = ()  # the arguments whose least it returns
    counts: Words = ()  # the array whose number of elements it returns
    finds: Words = ()  # `true` if it returns null when it finds nothing
    starts: Words = ()  # a program and its arguments, which hold a command if the program is a shell
    marks: Words = ()  # traits of the input that it gives or passes, such as `local` for what the user supplies
    passes: Words = ()  # arguments whose content is in its result
    joins: Words = ()  # likewise, as parts of a longer text, of a `path`, or of a `list` with a separator
    uses: Words = ()  # other pointers that it reads through
    imports: Words = ()  # the name of the module that it returns
    sanitises: Words = ()  # the injections that its result is safe from, or `all`
    checks: Words = ()  # arguments that are valid if it returns
    asserts: Words = ()  # a condition that holds if it returns
    exits: Words = ()  # `true` if it may never return
    only_with: Words = ()  # It acts only with one of these: a keyword that is true, or a first argument.
    unless: Words = ()  # It does not inject if its arguments hold one of these words.
    only_if: Words = ()  # It injects only input that has these traits, such as `built`, `in-sql` or `in-markup`.
    content_type: Words = ()  # arguments that may say that the response is no page
    tests: Words = ()  # arguments whose validity its result tells
    searches: Words = ()  # what it looks for in its object: input in a list, or characters in input
    against: Words = ()  # the injections that its test guards against, if not all
    safe_if: Words = ()  # `true` if only that result vouches for them
    removes: Words = ()  # the characters that it replaces, which decide what its result is safe from
    part: Words = ()  # the key of the part of its object that it returns or stores, or `name` for a getter
    stores: Words = ()  # arguments that it puts into its object
    appends: Words = ()  # arguments that it adds to its object's text
    lists: Words = ()  # arguments that it makes a collection of, with `numbered` if it pairs each with its position
    fills: Words = ()  # a template with its values after it, and `%` if its placeholders may be those of printf
    calls: Words = ()  # a function that it calls with its object's elements or, with `whole`, with its object
    handles: Words = ()  # the usual names of the parameters of a handler that it is given
    wraps: Words = ()  # the function that its result stands for
    opens: Words = ()  # `true` if it makes a parser of XML that loads external entities until it `checks` it
    parses: Words = ()  # `true` if its object, such a parser, reads the first argument
    gives: Words = ()  # the name by which the methods of its result are listed
    injections: Mapping[str, Words] = field(default_factory=dict)  # arguments, or `assigned`, by the kind

    @cached_property
    def has_effect(self) -> bool:
        """Says whether a function that calls it can have a flaw, or end the program, for that reason."""
        sources = self.input or self.bits or self.allocates or self.finds or self.counts
        releases = self.releases or self.may_release
        return bool(sources or releases or self.format or self.starts or self.injections or self.exits)


_KEYS = {item.name: item.name for item in fields(Entry) if item.name not in ("source", "injections")}
_KEYS["from"] = "source"
_NUMBERED = (r"\d+(\.\.)?|self", "the number of an argument, from 0")
#: A mistyped value would turn a check off in silence. Each key here has a pattern, and words for it.
_VALUES = {
    **dict.fromkeys(("to", "from", "count", "format", "scans", "releases"), _NUMBERED),
    "sink": (r"\d+(\.\.)?|[A-Za-z_*][\w.*]*", "the number or the keyword of an argument"),
    "unit": (r"\d+", "a number of bytes"),
    "copies": ("string|append|fill", "string, append or fill"),
    "sanitises": ("|".join(["all", *INJECTIONS]), f"all, or any of {', '.join(INJECTIONS)}"),
}


@dataclass
class Entries:
    """These are the entries of one language.

    `system` matches only that name, `os.system` also matches the end of a longer one, `.execute` matches any method of
    that name, and `@route` a decorator or an annotation. A name with `*` is tried last, in any letter case.
    """

    exact: dict[str, Entry] = field(default_factory=dict)
    patterns: list[tuple[str, Entry]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.find = lru_cache(maxsize=1 << 16)(self._find)

    def _find(self, name: str) -> Entry | None:
        parts = name.split(".")
        endings = [".".join(parts[start:]) for start in range(1, len(parts) - 1)]
        names = [name, *endings, *([f".{parts[-1]}"] if len(parts) > 1 else [])]
        return next(filter(None, map(self.exact.get, names)), None) or self.named_like(parts[-1])

    def named_like(self, name: str) -> Entry | None:
        name = name.lower()  # A pattern that ignores case is several times slower.
        for pattern, entry in self._compiled:
            if pattern.match(name):
                return entry
        return None

    @cached_property
    def _compiled(self) -> list[tuple[re.Pattern[str], Entry]]:
        """A scan pays only for the patterns of the languages that it meets."""
        return [(re.compile(pattern), entry) for pattern, entry in self.patterns]

    @cached_property
    def owners(self) -> frozenset[str]:
        """Gives the names whose members are described, such as `request`."""
        return frozenset(name.split(".")[-2] for name in self.exact if "." in name[1:])


class Library(dict[str, Entries]):
    """It holds the entries of each language, and reads the built-in ones when a language is first asked for."""

    def __missing__(self, family: str) -> Entries:
        self[family] = Entries()
        if (path := _BUILT_IN / f"{family}.yaml").is_file():
            self.read(path)
        return self[family]

    def read(self, path: Path) -> None:
        for language, table in _tables(path).items():
            try:
                entries = self[language_named(str(language)).family]
            except InputError as error:
                raise InputError(f"{path}: {error}") from error
            for names, keys in _mapping(table, f"{path}: {language}").items():
                _add(entries, str(names).split(), _entry(keys, entries, f"{path}: {names}"))


def load_library(paths: Iterable[str | Path] = ()) -> Library:
    """Returns the built-in entries of each language, and over them those of these files."""
    library = Library()
    for path in paths:
        library.read(Path(path))
    return library


@cache
def built_in_library() -> Library:
    return load_library()


def _tables(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MB, which is too large for a file of wrappers.")
    text = source_text(content)
    tables = _mapping(parse_own_yaml(text) if path.parent == _BUILT_IN else parse_yaml(text, path), str(path))
    if (version := tables.pop("format_version", str(FORMAT_VERSION))) != str(FORMAT_VERSION):
        raise InputError(f"{path} has format version {version}, and this fedvul reads {FORMAT_VERSION}. Upgrade it.")
    return tables


def _add(entries: Entries, names: list[str], entry: Entry) -> None:
    entries.exact |= {name: entry for name in names if "*" not in name}
    if patterns := [translate(name.lower()) for name in names if "*" in name]:
        entries.patterns.insert(0, ("|".join(patterns), entry))


def _entry(keys: Any, known: Entries, where: str) -> Entry:
    given = {key: tuple(" ".join(map(str, text) if isinstance(text, list) else [str(text or "")]).split())
             for key, text in _mapping(keys, where).items()}  # fmt: skip
    if keys is None:
        raise InputError(f"{where} is not described. Write `{{}}` for a function that has no effect.")
    like = "".join(given.pop("like", ()))
    if not (entry := known.exact.get(like) if like else Entry()):
        raise InputError(f"{where} is like {like}, which is not described. {_hint(like, known.exact)}")
    for key, words in given.items():
        if key not in _KEYS and key not in INJECTIONS:
            raise InputError(f"{where} has the unknown key {key!r}. {_hint(str(key), [*_KEYS, *INJECTIONS, 'like'])}")
        pattern, wanted = _VALUES.get("sink" if key in INJECTIONS else key, (r"\S+", "a value"))
        if not words or not all(re.fullmatch(f"{pattern}|false", word) for word in words):
            raise InputError(f"{where}: {key} takes {wanted}, not {' '.join(words)!r}.")
    own: dict[str, Any] = {
        _KEYS[key]: () if words == ("false",) else words for key, words in given.items() if key in _KEYS
    }
    return replace(entry, injections={**entry.injections, **{k: v for k, v in given.items() if k in INJECTIONS}}, **own)


def _hint(word: str, known: Iterable[str]) -> str:
    nearest = get_close_matches(word, list(known), n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else "The manual's page on scanning has examples."


def _mapping(value: Any, where: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise InputError(f"{where} must be a mapping, as in `c: {{my_copy: {{like: memcpy}}}}`.")
    return value or {}
