"""A program that is started with a list of arguments runs a command only if it is a shell."""

import re

from fedvul.analysis.facts.arguments import Argument, Arguments
from fedvul.analysis.facts.library import Entry
from fedvul.analysis.facts.state import State

_SHELL = re.compile(r"(.*[/\\?])?((ba|da|k|z|c|tc|a)?sh|cmd(\.exe)?)", re.DOTALL)


def shell_command(state: State, entry: Entry, call: Arguments) -> Arguments | None:
    """Returns the call with only the argument that follows `-c`, if a shell is named before that."""
    words: list[Argument] = []
    for argument in call.select(entry.starts):
        listed: list[Argument] = []
        while argument.value.block and (value := state.values.get(f"{argument.value.block}.{len(listed)}")):
            listed.append(Argument(argument.term, value))
        words += listed if "*" in argument.value.type.removesuffix("*") else [argument]
    texts = [word.value.text or "" for word in words]
    for position, text in enumerate(texts[:-1]):
        if text in ("-c", "/c", "/C") and any(map(_SHELL.fullmatch, texts[:position])):
            return Arguments(call.term, call.name, None, [words[position + 1]])
    return None
