"""A preview shows a source file as a model would see it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from fedvul.analysis.code import Code
from fedvul.analysis.flow import file_flows
from fedvul.analysis.graph import EDGE_TYPES, GRAPH_VERSION, to_dot
from fedvul.analysis.language import LANGUAGES, language_named, language_of
from fedvul.analysis.names import unqualified
from fedvul.analysis.sources import source_text
from fedvul.analysis.unsupported import unsupported_ending
from fedvul.core.errors import InputError, suggest
from fedvul.core.progress import log, printable
from fedvul.data.representations import Gadget, GraphRepresentation, Neutral

Viewable = Gadget | GraphRepresentation | Neutral


def preview(file: Path, representation: Viewable, function: str) -> tuple[dict[str, Any], str]:
    """Returns the slices, graphs or neutral form of one function, or of all, both for JSON and as text."""
    source = _source(file)
    flows = file_flows(source, source.language)
    if not flows[0].name:
        log.warning("%s defines no function, so all of it is read as one.", file)
    shown = [flow for flow in flows if not function or function in (flow.name, unqualified(flow.name))]
    if not shown:
        names = {flow.name for flow in flows}
        advice = suggest(function, names) if len(names) <= 30 and "" not in names else "Leave out --function."
        raise InputError(f"{file} defines no function {function!r}. {advice}")

    report: dict[str, Any] = {"file": str(file), "language": source.language, "representation": representation.name}
    entries: list[dict[str, Any]] = [{"name": flow.name, "parse": flow.parse} for flow in shown]
    if isinstance(representation, Neutral):
        for entry, flow in zip(entries, shown, strict=True):
            entry |= {"cut": flow.outline.cut, "text": representation.text(flow)}
        blocks = (f"{entry['name']}: {entry['text']}".removeprefix(": ") for entry in entries)
        return report | {"functions": entries}, printable("\n\n".join(blocks))
    if isinstance(representation, Gadget):
        found = dict(zip(flows, representation.slices(flows), strict=True))
        for entry, flow in zip(entries, shown, strict=True):
            entry |= {"cut": found[flow].cut, "slices": [asdict(item) for item in found[flow].slices]}
        return report | {"functions": entries}, printable(_listing(entries, source.expandtabs().split("\n")))
    graphs = [(flow.name, representation.graph(flow)) for flow in shown]
    for entry, (_, graph) in zip(entries, graphs, strict=True):
        nodes = zip(graph.kinds, graph.tokens, graph.lines, strict=True)
        entry |= {
            "cut": graph.cut,
            "edge_counts": graph.edge_counts(),
            "nodes": [{"kind": kind, "tokens": tokens, "lines": lines} for kind, tokens, lines in nodes],
            "edges": [{"source": start, "target": end, "type": EDGE_TYPES[at]} for start, end, at in graph.edges],
        }
    return report | {"graph_version": GRAPH_VERSION, "functions": entries}, to_dot(graphs)


def _source(file: Path) -> Code:
    """A file is in the language of its ending or its `#!` line. Any other, such as a `.txt`, is read as C."""
    try:
        if file.stat().st_size > 10e6:
            raise InputError(f"{file} has over 10 MB, the most that is shown. Give one source file.")
        text = source_text(file.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Give one source file.") from error
    if ending := unsupported_ending(file, text):
        titles = ", ".join(sorted(language.title for language in LANGUAGES.entries().values()))
        raise InputError(f"Cannot show {file}: fedvul reads no {ending} files. It reads {titles}.")
    language = language_named(language_of(file, text))
    if reason := language.reason_to_skip(file.as_posix(), text):
        raise InputError(f"fedvul skips {file} ({reason}), so no model would see it.")
    return Code(text, language.name)


def _listing(functions: list[dict[str, Any]], source: list[str]) -> str:
    blocks = []
    for function in functions:
        for item in function["slices"]:
            seed = f"{item['kind']} {item['seed']}".strip() + f" on line {item['line']}"
            title = f"{function['name']}: {'no seed, so all of it' if item['kind'] == 'function' else seed}"
            quoted = (f"{line:6}  {source[line - 1]}" for line in item["lines"])
            blocks.append("\n".join([title.removeprefix(": "), *quoted, f"{'sees':>6}  {item['text']}"]))
        if function["cut"]:
            blocks.append(f"{function['name']}: a limit left out part of this function.")
    return "\n\n".join(blocks)
