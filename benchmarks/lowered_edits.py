"""The seeded edits of `edits.py` are made here in any other language, and a function is put in a file of its own."""

import random
import re

from fedvul.analysis.form import Form
from fedvul.analysis.language import Language

_UNRELATED = (
    ("trace_event({});",),
    ("counter{} += 1;",),
    ('log_debug("step {}", state);',),
    ("if (verbose) log_step({});", "if verbose: log_step({})"),
)
_QUOTE = re.compile(r"""[A-Za-z]*('''|\"\"\"|['"`])""")
#: The first of these files that is valid, and in which the function is found, is taken.
_FILES = ("class Holder {{\n{code}\n}}\n", "{code}\n", "holder.{name} = {code};\n", "holder = {{\n{code}\n}};\n")


def edited(code: str, language: Language, own: str, rng: random.Random, renames: tuple[bool, bool]) -> tuple[str, str]:
    """Returns the edited function and its name. `renames` says whether it, and what it calls, are renamed too."""
    form = language.lower(code)
    terms = [term for own_terms in form.terms() for whole in own_terms for term in whole.walk()]
    bindings = (term.parts[0] for term in terms if term.kind in ("assign", "declare"))
    targets = (one for target in bindings for one in (target.parts if target.kind == "list" else [target]))
    names = {one.text for one in targets if one.kind == "name"}
    if renames[1]:
        callees = (term.parts[0] for term in terms if term.kind == "call" and term.text != "new")
        shared = language.library_functions | language.library_names
        names |= {one.text for one in callees if one.kind == "name"} - shared
    names = names | {own} if renames[0] else names - {own}
    new = {name: f"v{rng.getrandbits(32):x}" for name in sorted(names) if language.is_name(name) and name != "self"}
    keys = {term.start for term in terms if term.kind == "keyword"}
    code = _reformatted(_renamed(code, language, form, keys, new), language)
    return _with_unrelated(code, language, rng), new.get(own, own)


def file_for(code: str, language: Language, has_name: bool) -> str:
    """Returns a template of a file that can hold this function. One with no name of its own is assigned to one."""
    for file in _FILES if has_name else (_FILES[2], *_FILES):
        text = file.format(code=code, name="name")
        named = (function for function in language.functions(text) if function.name[0] != "<")
        if any(code.strip() in function.code for function in named) and not language.lower(text).outline.repaired:
            return file
    return _FILES[1]


def _renamed(code: str, language: Language, form: Form, keys: set[int], new: dict[str, str]) -> str:
    tokens, pieces, end = form.outline.tokens, [], 0
    places = (at for at, token in enumerate(tokens) if token in new)
    for (text, offset), at in zip(
        (span for span in language.token_spans(code) if span[0] in new), places, strict=False
    ):
        if at not in keys and tokens[at - 1 : at] not in (["."], ["?."]):
            pieces += [code[end:offset], new[text]]
            end = offset + len(text)
    return "".join([*pieces, code[end:]])


def _reformatted(code: str, language: Language) -> str:
    """Drops comments and empty lines, doubles the indentation, and puts one space between tokens."""
    pieces, end, quote = [], 0, ""
    for text, offset in language.token_spans(code):
        gap, end = code[end:offset], offset + len(text)
        if not quote and "\\\n" not in gap:
            margin = re.findall(r"\n([ \t]*).*\Z", gap)
            gap = f"\n{2 * margin[0]}" if margin else " " * (bool(pieces) and pieces[-1] != "@")
        if opening := _QUOTE.fullmatch(text):
            quote = "" if quote == text else quote or opening[1]
        pieces += [gap, text]
    spaced = "".join(pieces)
    return spaced if language.tokens(spaced) == language.tokens(code) else code  # Spaces have a meaning in markup.


def _with_unrelated(code: str, language: Language, rng: random.Random) -> str:
    """Adds a statement for every ten, up to three, each after one that has its lines to itself."""
    outline, lines = language.lower(code).outline, code.split("\n")
    spots = []
    for statement in outline.statements:
        if statement.kind in ("simple", "return", "throw") and (span := statement.span) and span[0]:
            first, last, after = outline.lines[span[0]], outline.lines[span[-1]], outline.tokens[span[-1] + 1 :][:1]
            is_last = lines[last - 1].rstrip().removesuffix(";").rstrip().endswith(outline.tokens[span[-1] - 1][-1])
            if outline.tokens[span[-1]] == ";" and outline.lines[span[0] - 1] < first and after != ["else"] and is_last:
                spots.append((last - 1, re.findall(r"^[ \t]*", lines[first - 1])[0]))
    for at, margin in rng.sample(spots, min(len(spots), 3, 1 + len(spots) // 10)):
        forms = [form.format(at) for form in rng.choice(_UNRELATED)]
        valid = next((form for form in forms if not language.lower(form).outline.repaired), forms[0])
        lines[at] += f"\n{margin}{valid}"
    return "\n".join(lines)
