"""A file is cut into functions, which are the units that a model scores."""

from fedvul.analysis.code import Code, language_in
from fedvul.analysis.form import Function
from fedvul.analysis.language import language_named
from fedvul.analysis.sources import source_text

__all__ = ["Function", "extract_functions"]


def extract_functions(source: str | bytes, language: str = "") -> list[Function]:
    """Returns a file's functions in order, each with its language. None is nested in another.

    The language defaults to that of a `Code`, and else to C. In C, every `#if` branch is read but `#if 0`. In other
    languages the code outside any function is one more unit, `<module>`, whose lines surround those of the rest.
    """
    reader = language_named(language) if language else language_in(source)
    return [item._replace(code=Code(item.code, reader.name)) for item in reader.functions(source_text(source))]
