"""A text keeps the input that it is built from, and each piece of input learns where in the text it stands."""

import re
from collections.abc import Mapping, Sequence

from fedvul.analysis.facts.library import INJECTIONS
from fedvul.analysis.facts.objects.parts import flattened
from fedvul.analysis.facts.values import CONTENT, UNKNOWN, Taint, Value, marked, united, unmarked

#: This stands in a text for a piece that is not known.
HOLE = "\0"
#: A text with these checks is safe from every injection.
SAFE = frozenset((CONTENT, *INJECTIONS))

_KEPT = 300  # characters at each end of a long text
_PLACEHOLDERS = {
    "%": re.compile(r"%%|%(?:\((?P<key>\w+)\)|(?P<place>\d{1,3})\$)?[-+#\d.,]*+(?P<type>[a-zA-Z])"),
    "{": re.compile(r"\{\{|\{(?P<key>\w*+)[^{}:]*+(?::[^{}]*?(?P<type>[a-z])?)?\}"),
}
_NUMERIC = frozenset("dfioxXeEg")
_SQL = re.compile(
    r"\b(select\s|insert\s+into|update\s.*\sset\s|delete\s+from|where\s|(order|group)\s+by\s|values\s*\(|limit\s"
    r"|\A\s*(call\s+[\w.]+\s*\(|exec\s+[\w.]+\s)"
    r"|(drop|create|alter|truncate)\s+(table|database|user|index)|(and|or)\s+[\w.]+\s*(=|<|>|like\s|in\s))",
    re.IGNORECASE | re.DOTALL,
)
_MARKUP = re.compile(
    r"</?(a|b|body|br|button|code|div|em|font|form|h\d|html|i|iframe|img|input|label|li|option|p|pre|script|span"
    r"|strong|table|td|textarea|th|title|tr|ul)[\s>/\0]",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"""(\A|[\s=(,])\??['"]%{0,2}\Z""")
_OPERAND = re.compile(r"([=<>]|\b(like|limit|offset)\s|\b(values|in)\s*\(([^()]*,)?)\s*\Z", re.IGNORECASE)
#: After any other start, the rest of an address cannot choose its host.
_OPEN_HOST = re.compile(r"(redirect:)?(/{0,2}|[\w\0]+:(//[\w.:-]*)?)")
#: A search for one of these characters, or their removal, guards against these injections.
_SPECIAL = {
    r"\.\\?\.|/|\\\\": ("path", "redirect", "request"),
    r"[<>]": ("page",),
    r"""['"]""": ("query", "command", "code"),
    r"[;|`]|&|\$\(": ("command",),
}
_LITERAL = re.compile(r"""\w*("{3}|'{3}|["'`/])(.*)\1\w*""", re.DOTALL)


def built(pieces: Sequence[Value]) -> Value:
    """Joins pieces end to end."""
    text, groups = "", []
    for piece in pieces:
        if piece.taints:
            groups.append([_placed(taint, text, piece) for taint in flattened(piece.taints)])
        text += HOLE if piece.text is None else piece.text
        text = text if len(text) <= 2 * _KEPT else f"{text[:_KEPT]}{text[-_KEPT:]}"
    if not groups or text == HOLE:
        return Value(text=text if text.strip(HOLE) or not text else None, taints=united(*groups))
    traits = ["built", *(["in sql"] if _SQL.search(text) else []), *(["in markup"] if _MARKUP.search(text) else [])]
    return Value(
        text=text if text.strip(HOLE) else None, taints=marked(unmarked(united(*groups), "object"), traits=traits)
    )


def _placed(taint: Taint, before: str, piece: Value) -> Taint:
    is_first = "in sql" not in taint.traits and (piece.text or HOLE).startswith(HOLE)
    if not before:
        return taint._replace(traits=taint.traits | {"leading"}) if "built" not in taint.traits else taint
    ending = before[-100:] if is_first else ""
    position = {"quoted", "operand"} if _QUOTED.search(ending) else {"operand"} if _OPERAND.search(ending) else set()
    checks = () if _OPEN_HOST.fullmatch(before) else ("redirect", "request")
    return taint._replace(traits=(taint.traits - {"leading"}) | position, checks=taint.checks.union(checks))


def filled(template: Value, style: str, values: Mapping[str, Value], other: Value = UNKNOWN) -> Value:
    """Puts values, by number or by name, into a template's placeholders. `other` stands for any that is not given."""
    if template.text is None or HOLE in template.text:
        start = template._replace(text=f"{template.text or HOLE} ")
        return built([start, *(piece for value in (*values.values(), other) for piece in (value, Value(text=" ")))])
    pieces, position, count = [], 0, 0
    for match in _PLACEHOLDERS[style].finditer(template.text):
        if match[0] not in ("%%", "%n", "{{"):
            place = match.groupdict().get("place")
            value = values.get(match["key"] or str(int(place) - 1 if place else count), other)
            pieces += [Value(text=template.text[position : match.start()])]
            pieces += [UNKNOWN if match["type"] in _NUMERIC else value]
            position, count = match.end(), count + 1
    return built([*pieces, Value(text=template.text[position:])])


def guarded_by(code: str) -> frozenset[str]:
    """Returns the injections that a search for some characters guards against, given the code that names them."""
    if not (literal := _LITERAL.fullmatch(code)) or re.search(r"\[\^|\\[WD]", code):
        return SAFE
    kinds = frozenset(kind for pattern, own in _SPECIAL.items() if re.search(pattern, literal[2]) for kind in own)
    return kinds - {"command"} if literal[2] == "&" else kinds


def path(pieces: Sequence[Value]) -> Value:
    """Joins the names of a path."""
    taints = flattened(taint for piece in pieces for taint in piece.taints)
    below = flattened(taint for piece in pieces[1:] for taint in piece.taints)
    joined = marked(unmarked(below, "resolved"), ["redirect", "request"], ["built", "joined"])
    return Value(taints=united(joined, [taint for taint in taints if taint not in below]))


def unescaped(code: str) -> str:
    """An escaped quote is a quote, and any other escape counts as a space."""
    return re.sub(r"""\\(?:(['"])|.)""", lambda match: match[1] or " ", code, flags=re.DOTALL)


def literal(code: str) -> Value:
    """A regular expression has no text."""
    match = _LITERAL.fullmatch(code)
    if not match or match[1] == "/":
        return Value(nonzero=True)
    return Value(text=unescaped(match[2]), nonzero=bool(match[2]))
