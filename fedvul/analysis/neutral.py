"""The one form is written out as text, in which the same function reads alike in every language."""

import re

from fedvul.analysis.flow import Flow
from fedvul.analysis.form import Term

_PIECES = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_SELF = ("self", "this", "cls")
_OPERATOR = re.compile(r"[-+*/%&|^<>=!~,]+|in")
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
        writer.write_all([term for term in terms if not (is_head and term.parts and term.parts[0].text in _SELF)])
        following: list[int | str] = (
            ["{", *statement.body, "}"] if statement.kind in _BLOCKS else [";", *statement.body]
        )
        if statement.tail:
            following += ["else", "{", *statement.tail, "}"] if statement.kind == "if" else statement.tail
        waiting += reversed(following)
    return writer.tokens


class _Writer:
    def __init__(self) -> None:
        self.tokens: list[str] = []
        self._variables: dict[str, str] = dict.fromkeys(_SELF, "self")

    def write_all(self, terms: list[Term] | tuple[Term, ...], separator: str = ",") -> None:
        for number, term in enumerate(terms):
            self.tokens += [separator] if number else []
            self._write(term)

    def _write(self, term: Term) -> None:
        tokens, text, parts = self.tokens, term.text, term.parts
        match term.kind:
            case "name":
                tokens.append(self._variables.setdefault(text, f"VAR{len(self._variables) - len(_SELF) + 1}"))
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
            case "assign" | "binary" | "format":
                self.write_all(parts, "+" if term.kind == "format" else text if _OPERATOR.fullmatch(text) else "is")
            case "unary":
                tokens.append(text.removeprefix("post"))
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


def _snake_case(name: str) -> str:
    return "_".join(_PIECES.findall(name)).lower() or "name"
