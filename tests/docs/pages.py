"""Reading the manual: its pages, their code blocks, and the commands in them."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
GENERATED = ["docs/api.md", "docs/commands.md", "docs/keys.md"]

_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)


class Block(NamedTuple):
    language: str
    text: str
    start: int


class Command(NamedTuple):
    text: str
    start: int
    output: str | None = None  # where the page shows it


def read(page):
    return (ROOT / page).read_text("utf-8")


def fenced(page):
    return [Block(found[1], found[2], found.start()) for found in _FENCED.finditer(read(page))]


def blocks(page, language):
    return [block.text for block in fenced(page) if block.language == language]


def prose(page):
    """The page with its code blocks blanked out, so that positions stay."""
    return _FENCED.sub(lambda found: " " * len(found[0]), read(page))


def mentions(page, program="fedvul "):
    """What the sentences quote of the command line, which may be a part of a command."""
    spans = ((" ".join(found[1].split()), found.start()) for found in re.finditer(r"`([^`]+)`", prose(page)))
    return [Command(text, start) for text, start in spans if text.startswith(program)]


def commands(page):
    """In order: the lines of `sh` and `console` blocks, and the mentions that give a whole recipe."""
    found = [mention for mention in mentions(page) if " configs/" in mention.text]
    for language, text, start in fenced(page):
        if language == "console":
            sessions = (session.partition("\n") for session in re.split(r"^\$ ", text, flags=re.M)[1:])
            found += [Command(line, start, output) for line, _, output in sessions]
        elif language == "sh":
            lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.replace("\\\n", " ").splitlines())
            found += [Command(" ".join(line.split()).removeprefix(".venv/bin/"), start) for line in lines if line]
    return sorted(found, key=lambda command: command.start)


def words_of(line):
    """The arguments of a `fedvul` line, and the rest of its pipeline."""
    command, _, rest = line.partition(" | ")
    return [word for word in shlex.split(command)[1:] if word != "..."], rest
