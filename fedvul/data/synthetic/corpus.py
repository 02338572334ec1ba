"""A labelled function is made of idioms and neutral statements, in an organisation's style."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from random import Random
from string import Template
from typing import NamedTuple

from fedvul.analysis.languages.c.lexer import token_texts
from fedvul.core.streams import stream_seed
from fedvul.data.samples import Sample
from fedvul.data.synthetic.idioms import FLAWS, NEUTRAL
from fedvul.data.synthetic.organisations import ORGANISATIONS, WRAPPED, Organisation

#: This share of an organisation's functions have its usual CWEs; the rest have any.
_USUAL = 0.9
#: With this chance a function starts with another idiom's fixed form, so that seeing a fix proves nothing.
_DISTRACTOR = 0.5
#: With this chance a vulnerable function has the check that it needs, but after the flaw.
_LATE = 0.5
_SPLIT_CYCLE = ("train",) * 8 + ("val", "test")

_PARAMETERS = {
    "node": ("struct node *$node", "node item entry"),
    "str": ("const char *$str", "text name word arg"),
    "len": ("size_t $len", "len size count"),
    "pos": ("$unsigned $pos", "pos index slot"),
    "step": ("$unsigned $step", "step rate parts"),
    "num": ("$integer $num", "n level code"),
}
_LOCALS = {
    "buf": ("char $buf[{{32 | 64 | 128}}];", "buf line tmp"),
    "ptr": ("char *$ptr;", "p ptr mem"),
    "i": ("$unsigned $i;", "i j k"),
    "rc": ("$integer $rc;", "rc ret res"),
}
_VERBS = ("parse", "load", "read", "handle", "update", "apply", "set", "build", "open", "run", "push", "scan", "init")
_NOUNS = ("header", "record", "option", "packet", "frame", "entry", "path", "event", "field", "block", "job", "label")
_COMMENTS = ("hot path", "see the spec", "called with the lock held", "keep in step with the docs", "TODO: tidy up")
_CHOICE = re.compile(r"\{\{(.*?)\}\}")


class Statement(NamedTuple):
    text: str
    flawed: bool = False

    @property
    def shape(self) -> str:
        return "check" if "$fail" in self.text else "block" if "=>" in self.text else "plain"


Patch = tuple[tuple[str, str], ...]  # the (mark, statement) lines of an idiom


def generate(functions: int, seed: int) -> Iterator[Sample]:
    """Yields so many distinct functions an organisation. Half are vulnerable, and each label is split 8:1:1."""
    for organisation in ORGANISATIONS:
        # NumPy's generator would cost ten times as much for one draw at a time.
        random = Random(stream_seed(seed, "synthetic", organisation.name))
        seen: set[tuple[str, ...]] = set()
        while (number := len(seen)) < functions:
            cwe = f"CWE-{random.choice(organisation.cwes)}" if random.random() < _USUAL else random.choice(list(FLAWS))
            label = number % 2
            code, flaw_lines = _function(organisation, random.choice(_patches(FLAWS[cwe])), label, random)
            seen.add(tuple(token_texts(code[code.index("(") :])))  # another name does not make another function
            if len(seen) > number:
                yield Sample(
                    code,
                    label,
                    (cwe,),
                    organisation.name,
                    flaw_lines=flaw_lines,
                    language="c",
                    split=_SPLIT_CYCLE[number // 2 % len(_SPLIT_CYCLE)],
                    id=f"{organisation.name}/{number}",
                )


@cache
def _patches(text: str) -> list[Patch]:
    idioms = (map(str.strip, idiom.splitlines()) for idiom in text.strip().split("\n\n"))
    return [tuple((line[0], line[2:]) for line in lines) for lines in idioms]


@cache
def _variables(patch: Patch) -> set[str]:
    return set(re.findall(r"\$(\w+)", str(patch))) & {*_PARAMETERS, *_LOCALS}


@cache
def _distractors(patch: Patch) -> list[Patch]:
    """Lists the idioms that can precede `patch` without touching its flaw: they share no variable and use no heap."""
    idioms = (idiom for text in FLAWS.values() for idiom in _patches(text))
    harmless = (idiom for idiom in idioms if idiom != patch and not re.search(r"->data|\$node|\$ptr|execl", str(idiom)))
    return [idiom for idiom in harmless if not _variables(idiom) & _variables(patch)]


@cache
def _neutral(shape: str) -> list[str]:
    return [text for _, text in _patches(NEUTRAL)[0] if Statement(text).shape == shape]


def _choose(text: str, random: Random) -> str:
    return _CHOICE.sub(lambda match: random.choice(match[1].split(" | ")), text)


def _forms(patch: Patch, random: Random) -> tuple[list[Statement], list[Statement]]:
    """Returns an idiom's fixed and vulnerable forms."""
    chosen = [(mark, _choose(text, random)) for mark, text in patch]
    fixed = [Statement(text) for mark, text in chosen if mark != "-"]
    fix = "".join(mark for mark, _ in chosen if mark != "-").find("+!")
    if fix >= 0 and fixed[fix].shape == "check" and random.random() < _LATE:
        # Only the order of the statements is wrong, which no bag of words can see.
        return fixed, [*fixed[:fix], Statement(fixed[fix + 1].text, True), fixed[fix], *fixed[fix + 2 :]]
    return fixed, [Statement(text, mark != "=") for mark, text in chosen if mark != "+"]


def _body(patch: Patch, label: int, random: Random) -> list[Statement]:
    """Puts one form of an idiom among neutral statements, some of which give it the other form's outline."""
    forms = _forms(patch, random)
    body, other = forms[label], forms[1 - label]
    decoys = Counter(statement.shape for statement in other) - Counter(statement.shape for statement in body)
    for shape in (*decoys.elements(), *random.choices(("plain", "check", "block"), (5, 2, 1), k=random.randint(1, 2))):
        # Leaving early from further down could leak what the idiom has allocated.
        place = 0 if shape == "check" else random.randint(0, len(body))
        body.insert(place, Statement(_choose(random.choice(_neutral(shape)), random)))
    return body


def _function(style: Organisation, patch: Patch, label: int, random: Random) -> tuple[str, tuple[int, ...]]:
    """Returns a function's source and its flaw lines."""
    distractor = random.choice(_distractors(patch)) if random.random() < _DISTRACTOR else ()
    body = [*_forms(distractor, random)[0], *_body(patch, label, random)]
    used = _variables(patch) | _variables(distractor)
    words = dict(zip(WRAPPED, style.wrappers.split(), strict=True))
    words |= {"ctx": style.context, "fail": style.failure, "integer": style.integer, "unsigned": style.unsigned}
    words |= {
        role: random.choice(names.split()) for role, (_, names) in (_PARAMETERS | _LOCALS).items() if role in used
    }

    parameters = [f"{style.context_type} *$ctx", *(text for role, (text, _) in _PARAMETERS.items() if role in used)]
    name = style.function_name(random.choice(_VERBS), random.choice(_NOUNS))
    head = f"{random.choice(('', 'static '))}$integer {name}({', '.join(parameters)})"
    declarations = [Statement(_choose(text, random)) for role, (text, _) in _LOCALS.items() if role in used]
    statements = [*declarations, *body, Statement("return 0;")]
    if random.random() < 0.3:
        statements.insert(random.randrange(len(statements)), Statement(f"/* {random.choice(_COMMENTS)} */"))

    lines = [Statement(line) for line in ([head + " {"] if style.braces == "same line" else [head, "{"])]
    for statement in statements:
        lines += [Statement(style.indent + line, statement.flawed) for line in _lay_out(statement.text, style)]
    if style.failure.startswith("goto") and any(statement.shape == "check" for statement in statements):
        lines += [Statement(style.failure.removeprefix("goto ") + ":"), Statement(style.indent + "return -1;")]
    code = Template("\n".join(line.text for line in lines) + "\n}\n").substitute(words)
    return code, tuple(number for number, line in enumerate(lines, 1) if line.flawed and line.text.strip(" \t{}"))


def _lay_out(text: str, style: Organisation) -> list[str]:
    head, _, body = text.rpartition(" => ")
    lines = re.split(r"(?<=;) ", body)
    return style.block(head, lines) if head else lines
