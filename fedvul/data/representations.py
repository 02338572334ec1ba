"""Pre-processors: how a function's source is shown to a model, in training and ever after."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from fedvul.analysis.graph import EDGE_TYPES, Graph
from fedvul.analysis.graphs import statement_graph
from fedvul.analysis.lexer import token_texts
from fedvul.core.fields import option
from fedvul.core.registry import Plugin, Registry


@dataclass
class Representation(Plugin):
    form: ClassVar[Literal["text", "graph"]] = "text"

    def render(self, code: str) -> str | list[str] | Graph:
        """One text, a text for each slice, or a graph."""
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


@dataclass
class GraphRepresentation(Representation):
    max_nodes: int = option(1000, "A larger graph keeps its first nodes, and counts as cut.", at_least=1)

    form = "graph"


@register_representation("ast")
@dataclass
class Ast(GraphRepresentation):
    """The syntax tree."""

    def render(self, code: str) -> Graph:
        return statement_graph(code, ("ast",), self.max_nodes)


@register_representation("cfg")
@dataclass
class Cfg(GraphRepresentation):
    """The control-flow graph of the statements."""

    def render(self, code: str) -> Graph:
        return statement_graph(code, ("cfg",), self.max_nodes)


@register_representation("cpg")
@dataclass
class Cpg(GraphRepresentation):
    """The code property graph: syntax, control flow and data flow together."""

    level: Literal["statement", "syntax"] = option(
        "statement", "A node for each statement, or the whole syntax tree as in Devign, which is slower to train on."
    )

    def render(self, code: str) -> Graph:
        return statement_graph(code, EDGE_TYPES, self.max_nodes)
