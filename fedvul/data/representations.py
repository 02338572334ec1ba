"""Pre-processors: how a function's source is shown to a model, in training and ever after."""

from dataclasses import dataclass

from fedvul.analysis.lexer import token_texts
from fedvul.core.registry import Plugin, Registry


@dataclass
class Representation(Plugin):
    def render(self, code: str) -> str:
        raise NotImplementedError


REPRESENTATIONS = Registry[Representation]("representation", __name__)
register_representation = REPRESENTATIONS.register


@register_representation("raw")
@dataclass
class Raw(Representation):
    """The tokens, one space apart: layout and comments, which give labels away, are gone."""

    def render(self, code: str) -> str:
        return " ".join(token_texts(code))


@register_representation("verbatim")
@dataclass
class Verbatim(Representation):
    """The text exactly as it is stored."""

    def render(self, code: str) -> str:
        return code
