"""A file's simple macros, types, constants and global arrays are rewritten as statements, for flow facts to run."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache

from fedvul.analysis.languages.c.directives import bare_code
from fedvul.analysis.languages.c.lexer import token_texts

_MACRO = re.compile(r"^[ \t]*+#[ \t]*+define[ \t]++(\w++)[ \t]++((?:[^\n\\]|\\[^\n]){1,160})$", re.MULTILINE)
_VALUE = re.compile(r"""\w+|L?".*"|'.*'|[-+*/()|&]|<<|>>""")
_BODY = r"\{(?:[^{}]++|\{[^{}]*+\})*+\}"
_RECORD = rf"[ \t]*+(?:typedef\s++)?(?:struct|union)\b\s*+(?P<tag>\w*+)\s*+{_BODY}[\w\s,*]{{0,200}}+;"
_ALIAS = r"typedef[ \t][\w \t*]{1,200}?(?P<alias>\w++);"
_TYPE = re.compile(f"^(?:{_RECORD}|{_ALIAS})", re.MULTILINE)
_HEAD = r"^(?!typedef|extern|return)(?P<type>(?:\w++[ \t*]++){1,6})(?P<name>\w++)"
_ARRAY = re.compile(rf"{_HEAD}(?P<sizes>(?:\[[^]\n]{{0,80}}\]){{1,3}})\s*+(?:;|=\s*+(?P<list>{_BODY})?)", re.MULTILINE)
_SCALAR = re.compile(rf"{_HEAD} ?= ?(?P<value>[-\w ()+*<]{{1,80}});", re.MULTILINE)
_CHANGED = re.compile(r"\b(\w++)\s*+(?:[-+*/%|&^]?=(?!=)|<<=|>>=|\+\+|--)|(?:\+\+|--|&)\s*+(\w++)")
_INNER = re.compile(r"\{[^{}]*+\}")

_WIDTHS = {"CHAR": 8, "SCHAR": 8, "SHRT": 16, "INT": 32, "LONG": 64, "LLONG": 64, "SSIZE": 64}
_WIDTHS |= {f"INT{bits}": bits for bits in (8, 16, 32, 64)}
#: These are the limits of <limits.h> and <stdint.h> on 64-bit Linux.
_LIMITS = {"SIZE_MAX": (1 << 64) - 1, "CHAR_BIT": 8}
for _name, _bits in _WIDTHS.items():
    _LIMITS |= {
        f"{_name}_MAX": (1 << _bits - 1) - 1,
        f"{_name}_MIN": -1 << _bits - 1,
        f"U{_name}_MAX": (1 << _bits) - 1,
    }


def constants(text: str) -> str:
    """Whatever a file defines in two ways is left out, as which one is compiled cannot be told."""
    code = bare_code(text)
    limits = [f"{name} = {value};" for name, value in _LIMITS.items() if name in text]
    definitions = [*_scalars(code), *_types(code), *_arrays(code)]
    counts = Counter(name for name, _ in definitions)
    return "\n".join(["{", *limits, *_macros(text), *(line for name, line in definitions if counts[name] == 1), "}"])


def _macros(text: str) -> Iterator[str]:
    """Two names or two strings are alike enough, as the two spellings of one function or one path are."""
    macros = defaultdict(list)
    for name, body in _MACRO.findall(text):
        macros[name].append(token_texts(body))
    for name, bodies in macros.items():
        last = bodies[-1]
        are_alike = all(len(body) == 1 and not body[0][0].isdigit() for body in bodies)
        is_whole = last.count("(") == last.count(")") and all(map(_VALUE.fullmatch, last))
        if last and is_whole and (are_alike or all(body == last for body in bodies)):
            yield f"{name} = {' '.join(last)};"


def _types(code: str) -> Iterator[tuple[str, str]]:
    for match in _TYPE.finditer(code):
        yield f"tag {match['tag']}" if match["tag"] else match["alias"] or match[0].rpartition("}")[2], match[0]


def _scalars(code: str) -> Iterator[tuple[str, str]]:
    """A static variable that nothing else assigns is as good as a constant."""
    matches = [match for match in _SCALAR.finditer(code) if "*" not in match["type"]]
    changes = cache(lambda: Counter(first or second for first, second in _CHANGED.findall(code)))
    for match in matches:
        words = match["type"].split()
        if "const" in words or ("static" in words and "volatile" not in words and changes()[match["name"]] == 1):
            yield match["name"], f"const {match[0]}"


def _arrays(code: str) -> Iterator[tuple[str, str]]:
    """A table with no stated size has as many elements as its list, unless macros or designators may add some."""
    for match in _ARRAY.finditer(code):
        sizes, listed = match["sizes"], _INNER.sub("0", (match["list"] or "{}")[1:-1]).strip().removesuffix(",")
        if sizes.startswith("[]"):
            if not listed or "," not in listed or re.search(r"[\[(]|\w\s+[\w\"]", listed):
                continue
            sizes = f"[{listed.count(',') + 1}]{sizes[2:]}"
        yield match["name"], f"{match['type']}{match['name']}{sizes};"
