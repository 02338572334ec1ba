"""`fedvul show`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from fedvul.core.errors import InputError, suggest


def show(
    file: Annotated[Path, typer.Argument(help="A C or C++ file.")],
    view: Annotated[str, typer.Option("--as", help="gadget, sevc, ast, cfg or cpg.")],
    overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY VALUE]...", help="Its options, such as cpg.level syntax.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    function: Annotated[str, typer.Option(help="Show only the functions of this name.")] = "",
) -> None:
    """Show what a model would see: slices with their lines, or graphs for Graphviz."""
    from fedvul.analysis.flow import file_flows
    from fedvul.analysis.graph import EDGE_TYPES, GRAPH_VERSION, to_dot
    from fedvul.analysis.sources import source_text
    from fedvul.core.progress import log, printable
    from fedvul.data.representations import Gadget

    representation = _representation(view.lower(), overrides)
    try:
        source = source_text(file.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Give one C or C++ file.") from error
    flows = file_flows(source)
    if not flows[0].name:
        log.warning("%s defines no function, so all of it is read as one.", file)
    shown = [flow for flow in flows if not function or function in (flow.name, flow.name.rpartition("::")[2])]
    if not shown:
        names = {flow.name for flow in flows}
        advice = suggest(function, names) if len(names) <= 30 and "" not in names else "Leave out --function."
        raise InputError(f"{file} defines no function {function!r}. {advice}")

    report: dict[str, Any] = {"file": str(file), "representation": representation.name}
    entries: list[dict[str, Any]] = [{"name": flow.name, "parse": flow.parse} for flow in shown]
    if isinstance(representation, Gadget):
        found = dict(zip(flows, representation.slices(flows), strict=True))
        for entry, flow in zip(entries, shown, strict=True):
            entry |= {"cut": found[flow].cut, "slices": [asdict(item) for item in found[flow].slices]}
        text = printable(_listing(entries, source.expandtabs().split("\n")))
    else:
        report["graph_version"] = GRAPH_VERSION
        graphs = [(flow.name, representation.graph(flow)) for flow in shown]
        for entry, (_, graph) in zip(entries, graphs, strict=True):
            nodes = zip(graph.kinds, graph.tokens, graph.lines, strict=True)
            entry |= {
                "cut": graph.cut,
                "edge_counts": graph.edge_counts(),
                "nodes": [{"kind": kind, "tokens": tokens, "lines": lines} for kind, tokens, lines in nodes],
                "edges": [{"source": start, "target": end, "type": EDGE_TYPES[at]} for start, end, at in graph.edges],
            }
        text = to_dot(graphs)
    print(json.dumps(report | {"functions": entries}, indent=2) if as_json else text)


def _representation(view: str, overrides: list[str] | None) -> Any:
    from fedvul.data.representations import REPRESENTATIONS, Gadget, GraphRepresentation

    kinds = {
        name: kind
        for name, kind in REPRESENTATIONS.entries().items()
        if issubclass(kind, (Gadget, GraphRepresentation))
    }
    if view not in kinds:
        raise InputError(f"--as cannot be {view!r}. {suggest(view, kinds)}")
    if not overrides:  # the config's catalogue takes seconds to import
        return kinds[view]()
    from fedvul.config.loading import load_config, override_pairs

    for key, _ in override_pairs(overrides):
        if not key.startswith(f"{view}."):
            raise InputError(f"{key} has no effect here. `fedvul config {view}` lists the keys that do.")
    return load_config({"data.representation": view}, overrides).section(view)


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
