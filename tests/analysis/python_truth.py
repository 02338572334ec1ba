"""Python's own `ast` and `tokenize` say what a function defines, uses and calls, and what its tokens are."""

import ast
import io
import tokenize
from collections import Counter

from fedvul.analysis.flow import Flow

_UNREAD = ("annotation", "returns", "cls")  # Types and the classes of patterns are no data.


def _walk(node):
    yield node
    for field, value in ast.iter_fields(node):
        if field not in _UNREAD and not isinstance(node, ast.MatchValue):
            for child in value if isinstance(value, list) else [value]:
                if isinstance(child, ast.AST):
                    yield from _walk(child)


def true_effects(function):
    """Counts the names that are defined, used and called, apart from those in the function's own decorators."""
    found = Counter()
    for node in (node for part in [function.args, *function.body] for node in _walk(part)):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name):
                found["defines", name] += 1
            case ast.Name(name):
                found["uses", name] += 1
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
                found["defines", name] += 1
            case ast.MatchMapping(rest=str(name)):
                found["defines", name] += 1
            case ast.AugAssign(ast.Name(name)):
                found["uses", name] += 1
            case ast.Call(ast.Name(name) | ast.Attribute(_, name)):
                found["calls", name] += 1
    return found


def our_effects(code):
    flow, found = Flow(code), Counter()
    for index, effects in enumerate(flow.effects):
        found.update(("calls", flow.token(index, call.position)) for call in effects.calls)
        found.update(("uses", flow.token(index, item.position)) for item in effects.accesses if item.reads)
        found.update(("defines", flow.token(index, item.position)) for item in effects.accesses if item.replaces)
    return found


def true_tokens(code):
    """Returns the tokens of a function with no indentation before it, with `;`, `{` and `}` for its layout."""
    layout = {tokenize.NEWLINE: ";", tokenize.INDENT: "{", tokenize.DEDENT: "}"}
    ignored = (tokenize.COMMENT, tokenize.NL, tokenize.ENDMARKER)
    tokens = [
        token for token in tokenize.generate_tokens(io.StringIO(code + "\n").readline) if token.type not in ignored
    ]
    found = []
    for token in tokens:
        if token.type != tokenize.NEWLINE or found[-1] != ":":
            found.append(layout.get(token.type, token.string))
    return found
