"""A framework fills the parameters of a handler with input. A declared type limits what a variable can hold."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fedvul.analysis.facts import types
from fedvul.analysis.facts.library import Entry
from fedvul.analysis.facts.objects import callbacks, parts
from fedvul.analysis.facts.objects.texts import SAFE
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import UNKNOWN, Taint, Value
from fedvul.analysis.form import Term
from fedvul.analysis.names import RECEIVERS

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

_ANNOTATION = re.compile(r"@ ?(?:[\w$]+ \. )*([\w$]+)(?: \( (?:\w+ = )?(\S+)(?:[^()]*\))?)?")
_MODIFIERS = re.compile(r"\b(final|static|private|public|protected|readonly|None|null|undefined)\b|[:|?]")
_HARMLESS = re.compile(
    r"((Optional|Annotated|List|list|Set|set) [\[<] )?(int|long|short|float|double|bool|boolean|number|Int|Integer|Long"
    r"|Short|Float|Double|Boolean|BigDecimal|BigInteger|Decimal|UUID|LocalDate|Date|date|datetime|u?int\d+|Literal)\b"
)
_HOLDS_TEXT = re.compile(r"(?i)str|any|object|byte|char|reader|list|map|dict|text|path|file|^var$")
_NAMED = re.compile(r"<(?:\w+:)?(\w+)(?::\w+)?>")
_CONVERTED = re.compile(r"<(?:int|float|uuid|any\([^()]*\)):(\w+)>")
_METHOD = re.compile(r"([A-Z][a-z]+\.\w+)\Z")


def _bare(type_: str) -> str:
    return " ".join(_MODIFIERS.sub("", _ANNOTATION.sub("", type_)).split())


def typed(value: Value, type_: str) -> Value:
    """Returns a value as a variable of this type holds it. The library knows its methods by its class."""
    if not type_:
        return value
    if _HARMLESS.match(type_ := _bare(type_)):
        return value.marked(SAFE, ["number"])
    name = types.class_name(type_.partition(" [")[0].replace("*", " "))
    return value if not name or value.label.startswith("<") else value._replace(label=name)


def decorators(run: "Run", head: int) -> Iterator[Entry]:
    """Yields what the library says of a function, by its decorators or as a method such as `Handler.get`."""
    flow = run.frame.flow
    first = min((term.start for term in flow.terms[head]), default=len(flow.outline.tokens))
    text = " ".join(flow.outline.texts([at for at in flow.statements[head].positions if at < first]))
    yield from _annotations(run, text)
    if not head and (method := _METHOD.search(flow.name)) and (entry := run.library.exact.get(f"@{method[1]}")):
        yield entry


def _annotations(run: "Run", text: str) -> Iterator[Entry]:
    for name, first in _ANNOTATION.findall(text) if "@" in text else ():
        entry = run.library.exact.get(f"@{name}")
        if entry and (not entry.only_with or first[1:2] in entry.only_with):
            yield entry


def bind(run: "Run", state: State, term: Term, given: Value | None, head: int) -> None:
    """An argument that is None comes from outside."""
    target = term.parts[0]
    run.frame.types |= {name.text: term for name in target.walk() if name.kind == "name"}
    value = _from_outside(run, term, head) if given is None else given
    label = value.label if given is None or value.label.rpartition(".")[2] in run.library.owners else ""
    value = typed(value._replace(label=label or target.text), term.type)
    if target.kind != "name":
        parts.bind(run, state, target, value)
        for name in target.walk() if given is None else ():  # Each name of a pattern is as good as a parameter.
            if (own := state.values.get(place := f"{run.frame.prefix}{name.text}")) and name.kind == "name":
                taints = [item._replace(source="parameter") if item.source == "field" else item for item in own.taints]
                state.values[place] = own._replace(taints=tuple(taints))
        return
    if given is not None and not head:
        step = run.step(target, f"`{run.frame.flow.name}` takes it as `{target.text}`.")
        value = value._replace(taints=tuple([taint.with_step(step) for taint in value.taints]))
    elif given is not None:
        return parts.bind(run, state, target, value)
    state.store(f"{run.frame.prefix}{target.text}", value)


def _from_outside(run: "Run", term: Term, head: int) -> Value:
    flow, name = run.frame.flow, run.quote(term.parts[0])
    holder = callbacks.holder_of(flow, head)
    called_by = run.library.find(f"_.{holder.name}") or Entry()
    if called_by.calls or _is_converted(run, name, head):  # A callback is run again with the values that it gets.
        return UNKNOWN
    declared = flow.terms[head]
    number = next(number for number, item in enumerate(declared) if item is term)
    is_handler = (
        called_by.handles and len(declared) in (2, 3) and holder.route[:1] in (called_by.only_with or ("", "/"))
    )
    label = called_by.handles[number] if is_handler and number < len(called_by.handles) else ""
    traits = _input_traits(run, term, head)
    source = "parameter" if traits is None else "input"
    own = set(_exposure(run, term, head) if traits is None else traits)
    if (type_ := _bare(term.type)) and type_[0].isupper() and not _HOLDS_TEXT.search(type_):
        own.add("typed")  # It may be an enumeration, or print as anything.
    step = run.step(term.parts[0], f"`{name}` is {'a parameter' if traits is None else 'input'}.")
    return Value(taints=(Taint(run.fresh(term), source, name, (step,), traits=frozenset(own)),), label=label)


def _exposure(run: "Run", term: Term, head: int) -> list[str]:
    """Says who may give a parameter its value: the address of a view that takes a request, or any other class."""
    flow = run.frame.flow
    if head or flow.name.rpartition(".")[2].startswith("_"):
        return []
    names = [item.parts[0].text for item in flow.terms[0] if item.parts and item.parts[0].text not in RECEIVERS]
    if names[:1] == ["request"] and term.parts[0].text != "request":
        return ["of a view"]
    return ["public"] if _bare(term.type) == "String" and "public" in callbacks.head_of(flow, 0).split() else []


def _input_traits(run: "Run", term: Term, head: int) -> tuple[str, ...] | None:
    """Returns None for a parameter that is not input."""
    flow, name = run.frame.flow, term.parts[0].text
    if not head and flow.name.rpartition(".")[2] == "main" and _bare(term.type).startswith("String"):
        return ("local",)
    words = {*flow.outline.tokens[term.start : term.end], *term.type.split()}
    for entry in (*_annotations(run, term.type), *decorators(run, head)):
        if not entry.input or not words.isdisjoint(entry.unless) or not words.issuperset(entry.only_if):
            continue
        if "named" not in entry.input or name in _NAMED.findall(callbacks.head_of(flow, head)):
            return entry.marks
    return None


def _is_converted(run: "Run", name: str, head: int) -> bool:
    """Says whether a route such as `/items/<int:id>` lets only harmless values into a parameter."""
    return name in _CONVERTED.findall(callbacks.head_of(run.frame.flow, head))
