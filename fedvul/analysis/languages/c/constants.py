"""A file's simple macros, constants and global arrays are rewritten as statements, for flow facts to run."""

import re
from collections import defaultdict

from fedvul.analysis.languages.c.lexer import token_texts

_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+([^\n\\]{1,120})$", re.MULTILINE)
_GLOBAL = re.compile(
    r"^(?!typedef|extern|return)(?:(?:\w+[ \t*]+){1,5}\w+(?:\[[^]\n]+\])+(?=[ \t]*[;=])"
    r"|(?:static )?const (?:\w+ ){1,4}= [^;{\n]{1,80}(?=;))",
    re.MULTILINE,
)
_VALUE = re.compile(r"""(\w+|L?".*"|[-+*/()|&]|<<|>>)""")


def constants(text: str) -> str:
    """A macro with two values is left out, unless both are names, as the two spellings of one function are."""
    macros = defaultdict(list)
    for name, body in _MACRO.findall(text):
        macros[name].append(token_texts(body))
    lines = ["{"]
    for name, bodies in macros.items():
        last = bodies[-1]
        is_alias = all(len(body) == 1 and not body[0][0].isdigit() for body in bodies)
        is_whole = last.count("(") == last.count(")") and all(map(_VALUE.fullmatch, last))
        if last and is_whole and (is_alias or all(body == last for body in bodies)):
            lines.append(f"{name} = {' '.join(last)};")
    return "\n".join([*lines, *(f"{found};" for found in _GLOBAL.findall(text)), "}"])
