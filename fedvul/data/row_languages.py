"""A row's `language` may be empty, may name several, or may name one that fedvul cannot read."""

from fedvul.analysis.language import LANGUAGES, language_named, language_of


def read_as(stated: str) -> str:
    """Returns the registered language that reads such a row. The empty string stands for the tokens of C."""
    names = (name if LANGUAGES.find(name) else language_of(f"a.{name}") for name in stated.split("/") if name)
    known = list(filter(None, names))
    return min(known, key=lambda name: language_named(name).family != "c", default="")


def family_of(stated: str) -> str:
    """Returns the name under which a model records such a row. A language that fedvul cannot read keeps its own."""
    name = read_as(stated)
    return language_named(name).family if name or not stated else stated
