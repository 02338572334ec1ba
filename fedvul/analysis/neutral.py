"""The one form is written out as text, in which the same function reads alike in every language."""

import re

from fedvul.analysis.flow import Flow
from fedvul.analysis.form import Term
from fedvul.analysis.names import RECEIVERS

_PIECES = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_OPERATOR = re.compile(r"[-+*/%&|^<>=!~,]+|in")
#: Operators bind more tightly from left to right. Any other binds as a comparison does.
_RANKS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >> >>>", "+ -", "* / %", "**")
_RANK = {operator: rank for rank, operators in enumerate(_RANKS) for operator in operators.split()}
_BLOCKS = frozenset(("function", "closure", "if", "while", "for", "foreach", "do", "switch", "try", "catch"))


def neutral_tokens(flow: Flow) -> list[str]:
    """Variables are numbered, other names are in snake case, and types, casts and the text of strings are gone."""
    writer, statements = _Writer(), flow.statements
    waiting: list[int | str] = [0]
    while waiting:
        if isinstance(item := waiting.pop(), str):
            writer.tokens.append(item)
            continue
        statement, terms = statements[item], flow.terms[item]
        if statement.kind == "simple":  # A declaration with no value does nothing.
            terms = tuple(term for term in terms if term.kind != "declare" or term.parts[1].kind != "nothing")
            if not terms:
                continue
        else:
            writer.tokens.append(statement.kind)
        is_head = statement.kind in ("function", "closure")
        writer.write_all([term for term in terms if not (is_head and term.parts and term.parts[0].text in RECEIVERS)])
        following: list[int | str] = (
            ["{", *statement.body, "}"] if statement.kind in _BLOCKS else [";", *statement.body]
        )
        if statement.kind == "for":  # Its step belongs to its head.
            following = [*statement.tail, *following]
        elif statement.tail:
            following += ["else", "{", *statement.tail, "}"] if statement.kind == "if" else statement.tail
        waiting += reversed(following)
    return writer.tokens


class _Writer:
    def __init__(self) -> None:
        self.tokens: list[str] = []
        self._variables: dict[str, str] = dict.fromkeys(RECEIVERS, "self")

    def write_all(self, terms: list[Term] | tuple[Term, ...], separator: str = ",") -> None:
        for number, term in enumerate(terms):
            self.tokens += [separator] if number else []
            self._write(term)

    def _write(self, term: Term) -> None:
        tokens, text, parts = self.tokens, term.text, term.parts
        match term.kind:
            case "name":
                tokens.append(self._variables.setdefault(text, f"VAR{len(self._variables) - len(RECEIVERS) + 1}"))
            case "number":
                tokens.append(text if text in ("0", "1") else "NUMBER")
            case "string" | "closure":
                tokens.append(term.kind.upper())
            case "constant":
                tokens.append(text)
            case "member":
                self._write(parts[0])
                tokens += [".", _snake_case(text)]
            case "index":
                self._write(parts[0])
                self._bracketed("[", parts[1:], "]")
            case "call":
                if parts[0].kind == "name":
                    tokens.append(_snake_case(parts[0].text))
                else:
                    self._write(parts[0])
                self._bracketed("(", parts[1:], ")")
            case "keyword":
                tokens += [_snake_case(text), ":"]
                self._write(parts[0])
            case "declare":
                self.write_all([part for part in parts[:2] if part.kind != "nothing"], "=")
            case "assign" | "format":
                self.write_all(parts, "+" if term.kind == "format" else text)
            case "binary":
                for number, part in enumerate(parts):
                    tokens += [text if _OPERATOR.fullmatch(text) else "is"] if number else []
                    binds_less = part.kind == "assign" or (part.kind == "binary" and _rank(part) < _rank(term) + number)
                    self._bracketed("(", (part,), ")") if binds_less else self._write(part)
            case "unary" if text.endswith(("++", "--")):
                self._write(parts[0])
                tokens += [f"{text[-1]}=", "1"]
            case "unary":
                tokens.append(text)
                self._bracketed("(", parts, ")") if parts[0].kind == "binary" else self._write(parts[0])
            case "conditional":
                tokens.append("choose")
                self._bracketed("(", parts, ")")
            case "list":
                self._bracketed("[", parts, "]")
            case _:
                self.write_all(parts)

    def _bracketed(self, opener: str, terms: tuple[Term, ...], closer: str) -> None:
        self.tokens.append(opener)
        self.write_all(terms)
        self.tokens.append(closer)


def _rank(binary: Term) -> int:
    return _RANK.get(binary.text, _RANK["<"])


def _snake_case(name: str) -> str:
    return "_".join(_PIECES.findall(name)).lower() or "name"
