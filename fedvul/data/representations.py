"""A representation decides how source code is shown to a model, in training and ever after."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from fedvul.analysis.code import Code, joined, language_in, tokens_of
from fedvul.analysis.flow import Flow, row_flows
from fedvul.analysis.graph import Graph, Parse
from fedvul.analysis.graphs import statement_graph, syntax_graph
from fedvul.analysis.language import language_named
from fedvul.analysis.neutral import neutral_tokens
from fedvul.analysis.renaming import rename
from fedvul.analysis.slices import Slicer, Slices
from fedvul.core.fields import option
from fedvul.core.plugins import Plugin, Registry
from fedvul.data.flow_rows import row_facts


@dataclass
class Representation(Plugin):
    """A representation turns a function into what an encoder reads."""

    form: ClassVar[Literal["text", "graph"]] = "text"  #: It says what `render` returns.
    #: If tokens are not enough for it, rows in a language that fedvul cannot read are refused.
    needs_statements: ClassVar[bool] = False

    def render(self, code: str) -> str | list[str] | Graph:
        """Returns one text, a text for each slice, or a graph. `code.language` names its language, if that is known."""
        raise NotImplementedError

    def for_slices(self) -> "Representation":
        """Returns the representation to use instead on rows that are slices already."""
        return self


REPRESENTATIONS = Registry[Representation]("representation", __name__)
register_representation = REPRESENTATIONS.register  #: It makes a class available as a `data.representation`.


@register_representation("raw")
class Raw(Representation):
    """The tokens, one space apart: layout and comments, which give labels away, are gone."""

    def render(self, code: str) -> str:
        return joined(tokens_of(code), language_in(code))


@register_representation("verbatim")
class Verbatim(Representation):
    """The text exactly as it is stored."""

    def render(self, code: str) -> str:
        return code


@register_representation("renamed")
class Renamed(Representation):
    """As raw, with a project's own names replaced by VAR1, FUN1 and so on."""

    def render(self, code: str) -> str:
        language = language_in(code)
        return joined(rename(tokens_of(code), language), language)


@register_representation("neutral")
class Neutral(Representation):
    """The statements in the same words for every language, with numbered variables and no types."""

    needs_statements = True

    def render(self, code: str) -> str:
        return self.text(Flow(code))

    def text(self, function: Flow) -> str:
        tokens = neutral_tokens(function)
        return Code(" ".join(tokens), "c", tokens)


@register_representation("facts")
class Facts(Representation):
    """The flow facts: for each, its group and then its features, one a line."""

    needs_statements = True

    def render(self, code: str) -> list[str]:
        return list(dict.fromkeys("\n".join([fact.group, *fact.features]) for fact in row_facts(code)))


class SliceTexts(list[str]):
    """The texts of a function's slices carry `cut` and `parse`, as a graph does."""

    def __init__(self, texts: Iterable[str], cut: bool, parse: Parse) -> None:
        super().__init__(texts)
        self.cut, self.parse = cut, parse


@register_representation("gadget")
@dataclass
class Gadget(Representation):
    """VulDeePecker's code gadgets: the statements that share data with a risky call, renamed."""

    calls: tuple[str, ...] = option(
        ("default",), "The risky calls, as names or patterns such as `*_copy`; `default` is the built-in list."
    )
    input_calls: tuple[str, ...] = option(("default",), "Likewise, the calls that bring in outside input.")
    max_slices: int = option(16, "A function with more slices keeps its first, and counts as cut.", at_least=1)

    needs_statements = True
    sevc: ClassVar[bool] = False

    def slices(self, functions: Sequence[Flow]) -> list[Slices]:
        """Slices each function of one file, following the calls among them."""
        language = functions[0].language if functions else language_named("c")
        calls = _with_default(self.calls, language.risky_calls)
        input_calls = _with_default(self.input_calls, language.input_calls)
        return Slicer(self.sevc, calls, input_calls, self.max_slices).slice(functions)

    def render(self, code: str) -> list[str]:
        functions = row_flows(code)
        found = self.slices(functions)
        texts = list(dict.fromkeys(item.text for slices, _ in found for item in slices))
        cut = len(texts) > self.max_slices or any(cut for _, cut in found)
        parses = {function.parse for function in functions}
        return SliceTexts(texts[: self.max_slices], cut, parses.pop() if len(parses) == 1 else "repaired")

    def for_slices(self) -> Representation:
        return Renamed()


@register_representation("sevc")
class Sevc(Gadget):
    """SySeVR's slices: by data and control, from risky calls, arrays, pointers and arithmetic, renamed."""

    sevc = True


def _with_default(names: tuple[str, ...], default: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(pattern for name in names for pattern in (default if name == "default" else (name,)))


@dataclass
class GraphRepresentation(Representation):
    max_nodes: int = option(1000, "A larger graph keeps its first nodes, and counts as cut.", at_least=1)

    form = "graph"
    needs_statements = True

    def graph(self, function: Flow) -> Graph:
        raise NotImplementedError

    def render(self, code: str) -> Graph:
        return self.graph(Flow(code))


@register_representation("ast")
class Ast(GraphRepresentation):
    """The syntax tree."""

    def graph(self, function: Flow) -> Graph:
        return syntax_graph(function, ("ast",), self.max_nodes)


@register_representation("cfg")
class Cfg(GraphRepresentation):
    """The control-flow graph of the statements."""

    def graph(self, function: Flow) -> Graph:
        return statement_graph(function, ("cfg",), self.max_nodes)


@register_representation("cpg")
@dataclass
class Cpg(GraphRepresentation):
    """The code property graph: syntax, control flow and data flow together."""

    level: Literal["statement", "syntax"] = option(
        "statement", "A node for each statement, or the whole syntax tree as in Devign, which is slower to train on."
    )

    def graph(self, function: Flow) -> Graph:
        build = statement_graph if self.level == "statement" else syntax_graph
        return build(function, max_nodes=self.max_nodes)
