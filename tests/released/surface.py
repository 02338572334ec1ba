"""Describes the public surface as a table of names and facts, and says what one table has lost of another.

It uses public paths alone, so it works wherever the code behind them lives. At a release,
`python -m tests.released.surface FILE` stores that release's table.
"""

import ast
import dataclasses
import inspect
import json
import re
import shutil
import sys
import tempfile
import textwrap
from contextlib import suppress
from enum import Enum
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import get_type_hints
from unittest.mock import patch

import typer

import fedvul
from tests.released.command import output

#: The paths that the manual and the examples import from, beside `fedvul` itself.
PATHS = {
    "fedvul.cli": ("main",),
    "fedvul.tuning": ("tune", "Tuned", "compare"),
    "fedvul.data.partitions": ("Splitter", "register_splitter"),
    "fedvul.data.readers": ("Reader", "register_reader"),
    "fedvul.data.samples": ("Sample",),
    "fedvul.analysis.flow": ("file_flows",),
    "fedvul.analysis.graphs": ("statement_graph",),
    "fedvul.analysis.slices": ("Slicer",),
    "fedvul.analysis.functions": ("extract_functions",),
    "fedvul.models.graph.dgl_model": ("DglModel",),
    "fedvul.handlers.robust.faulty": ("planted",),
}
PLUGIN_BASES = ("Method", "Model", "Scheme", "Reader", "Problem", "Representation", "Splitter", "Metric")
PROTOCOLS = ("__len__", "__iter__", "__getitem__", "__contains__", "__call__")
SOURCE = "int greet(char *name) {\n    char line[8];\n    strcpy(line, name);\n    return 0;\n}\n"
SMALL = {"federate.client_num": 1, "federate.total_round_num": 1, "federate.process_num": 1}
SMALL |= {"federate.threads_per_client": 1, "use_gpu": False, "verbose": False, "report.html": False}


def surface(folder):
    """Today's table. `folder` takes the files of a few tiny runs."""
    output("list")  # loads every built-in plug-in
    return python_names() | given_objects(folder) | commands() | keys() | plugins() | wire_names(folder)


def losses(released, today):
    """Lists what code that was written for the `released` table would miss in `today`'s."""
    found = [f"{name} is gone" for name in released if name not in today]
    for name in (name for name in released if name in today):
        for fact, old in released[name].items():
            if fact not in today[name] or not _still_holds(fact, old, today[name][fact]):
                found.append(f"{name}: {fact} was {old}, and is {today[name].get(fact, 'gone')}")
    return found


def _still_holds(fact, old, new):
    if fact == "parameters":
        return _takes_the_same_calls(old, new)
    if fact in ("bases", "choices", "fields", "sets"):
        return set(old) <= set(new)
    if fact == "required":
        return set(new) <= set(old)
    if fact == "positions":
        return new[: len(old)] == old
    return new == old


def _takes_the_same_calls(old, new):
    """A parameter is its kind, its name and its default, which is None if it has none."""
    old_order, new_order = ([name for kind, name, _ in side if kind == "positional"] for side in (old, new))
    before, now = ({name: default for _, name, default in side} for side in (old, new))
    is_kept = all(name in now and default in (None, now[name]) for name, default in before.items())
    is_optional = all(default is not None for name, default in now.items() if name not in before)
    has_moved = "*" in before and new_order != old_order  # a new one would take the first of *args
    return new_order[: len(old_order)] == old_order and is_kept and is_optional and not has_moved


def python_names():
    found = {f"fedvul.{name}": getattr(fedvul, name) for name in fedvul.__all__}
    found |= {f"fedvul.events.{name}": value for name, value in _event_classes().items()}
    for path, names in PATHS.items():
        module = import_module(path)
        found |= {f"{path}.{name}": getattr(module, name) for name in names if hasattr(module, name)}
    table = {}
    for name, value in found.items():
        table[name] = _facts(value)
        if inspect.isclass(value) and _is_ours(value):
            table[name] |= {"bases": _public_bases(value)}
            table |= {f"{name}.{member}": facts for member, facts in _members(value).items()}
    return table


def _event_classes():
    public = (name for name in dir(fedvul.events) if not name.startswith("_"))
    return {name: value for name in public if inspect.isclass(value := getattr(fedvul.events, name))}


def _is_ours(kind):
    return kind.__module__.partition(".")[0] == "fedvul"


def _public_bases(kind):
    public = {name: getattr(fedvul, name) for name in fedvul.__all__} | _event_classes()
    ours = [name for name, base in public.items() if base in kind.__mro__[1:] and _is_ours(base)]
    others = [base.__name__ for base in kind.__mro__ if not _is_ours(base)]
    return sorted({*ours, *others} & {*fedvul.__all__, "ServerEvent", "ClientEvent", "Exception", "Module", "tuple"})


def _facts(value):
    is_function = inspect.isroutine(value) and callable(value)  # `isroutine` alone admits a cached property
    if is_function or (inspect.isclass(value) and not issubclass(value, Enum | Exception)):
        return {"parameters": parameters(value)}
    return {} if (written := _written(value)) == "..." else {"value": written}


def parameters(function):
    found = []
    for one in inspect.signature(function).parameters.values():
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            found.append(["rest", "*" if one.kind is one.VAR_POSITIONAL else "**", "()"])
        elif one.name != "self":
            default = None if one.default is one.empty else _written(one.default)
            found.append(["keyword" if one.kind is one.KEYWORD_ONLY else "positional", one.name, default])
    return found


def _written(value):
    """Plain values as JSON. Other objects are `...`, since their text would name an internal class or an address."""

    def plain(part):
        if isinstance(part, set | frozenset):
            return sorted(part, key=str)
        return part.name if isinstance(part, Enum) else "..."

    return json.dumps(value, default=plain, sort_keys=True).replace('"..."', "...")


def _members(kind):
    """What the class and its instances have from fedvul's own classes."""
    fields = {one.name for one in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    names = set(getattr(kind, "__members__", ()))
    for base in filter(_is_ours, kind.__mro__):
        names |= {*vars(base), *inspect.get_annotations(base), *_set_in_init(base)}
    public = sorted(name for name in names if name in PROTOCOLS or not name.startswith("_"))
    # A field's default is among the constructor's parameters.
    return {name: {} if name in fields else _facts(getattr(kind, name, ...)) for name in public}


@cache
def _set_in_init(kind):
    with suppress(KeyError, OSError, TypeError):  # it has none, or a generated one
        nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(vars(kind)["__init__"]))))
        stores = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
        return {node.attr for node in stores if ast.unparse(node.value) == "self"}
    return set()


def given_objects(folder):
    """The members of what plug-ins are handed and public functions return. Nobody else constructs these."""
    given = _given_to_plugins(folder) | _returned(folder)
    table = {}
    for name, value in given.items():
        kind = value if inspect.isclass(value) else type(value)
        own = () if value is kind else (member for member in getattr(value, "__dict__", ()) if member[0] != "_")
        table |= {f"{name}: {member}": {} for member in own}
        table |= {f"{name}: {member}": {} if "value" in facts else facts for member, facts in _members(kind).items()}
        if issubclass(kind, tuple):
            table[name] = {"positions": list(kind._fields)}
    return table


def _given_to_plugins(folder):
    from tests.released.probes import GIVEN

    (folder / "greet.c").write_text(SOURCE)
    code = {"data.root": folder / "greet.c", "data.splits": (0.4, 0.4, 0.2), "ngram.bits": 4}
    code |= dict.fromkeys(("data.type", "data.splitter", "eval.metrics"), "released_probe")
    for name, own in {"toy": {"data.type": "toy", "toy.rows": 10}, "code": code}.items():
        fedvul.run(SMALL | own | {"federate.method": "released_probe", "outdir": folder / name})
    return dict(sorted(GIVEN.items()))


def _returned(folder):
    from fedvul.analysis.flow import file_flows
    from fedvul.analysis.functions import extract_functions
    from fedvul.analysis.graphs import statement_graph
    from fedvul.analysis.slices import Slicer
    from fedvul.study.tuning import compare

    detector = fedvul.load(folder / "code" / "model" / "client_1", device="cpu")
    report = detector.scan(folder / "greet.c", threshold=0, cache=False)
    (folder / "table.csv").write_text("text,label\nsome words,1\n")
    flows = file_flows(SOURCE)
    slices = Slicer().slice(flows)[0]
    return {
        "detector.calibration": detector.calibration,
        "detector.calibration.within()": detector.calibration.within(0.5),
        "detector.model.settings": detector.model.settings,
        "report": report,
        "report.summary": report.summary,
        "report.model": report.model,
        "finding": report.findings[0],
        "finding.lines[]": report.findings[0].lines[0],
        "read_table()[]": next(iter(fedvul.read_table(folder / "table.csv", ["text"]))),
        "extract_functions()[]": extract_functions(SOURCE)[0],
        "file_flows()[]": flows[0],
        "statement_graph()": statement_graph(flows[0]),
        "Slicer.slice()[]": slices,
        "Slicer.slice()[].slices[]": slices.slices[0],
        "compare()": get_type_hints(compare)["return"],
    }


def commands():
    with patch.object(typer.Typer, "__call__", autospec=True) as call:  # catches the application that `main` starts
        output()
    return dict(_commands("$ fedvul", typer.main.get_command(call.call_args.args[0])))


def _commands(name, command):
    required, position = [], 0
    for one in command.params:
        if one.param_type_name == "argument":
            spellings = [f"argument {(position := position + 1)}"]
        else:
            spellings = [*one.opts, *one.secondary_opts]
        facts = {"takes": "nothing" if getattr(one, "is_flag", False) else "a value"}
        facts |= {"repeats": True} if one.multiple or one.nargs < 0 else {}
        facts |= {} if one.required else {"default": json.dumps(one.default, default=str)}
        required += spellings[:1] if one.required else []
        yield from ((f"{name} {spelling}", facts) for spelling in spellings)
    yield name, {"required": required}
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", inner)


def keys():
    """Reads the table that `fedvul config` prints. A row's notes run on over the lines below it."""
    lines = output("config").splitlines()
    heading = next(number for number, line in enumerate(lines) if line.split() == ["key", "default"])
    start, rows = lines[heading].index("default"), []
    for line in lines[heading + 2 :]:
        if line[:start].strip():
            rows.append([line[:start].strip(), line[start:]])
        else:
            rows[-1][1] += line[start:]
    width = min(len(line) - len(line.lstrip()) for line in lines[heading + 2 :] if line[:start].isspace()) - start
    return {f"key {name}": _key_facts(rest[:width].strip(), " ".join(rest[width:].split())) for name, rest in rows}


def _key_facts(default, notes):
    facts = {"default": default}
    if choices := re.search(r"One of: (.*?)\.( |$)", notes):
        facts["choices"] = [choice.strip() for choice in choices[1].split(",")]
    return facts | ({"per_client": True} if "A client can have its own" in notes else {})


def plugins():
    """Every built-in plug-in, with the keys that it sets. A splitter's options are not among the config's keys."""
    table = {}
    for kind in PLUGIN_BASES:
        for name, plugin in sorted(built_in(getattr(fedvul, kind)).items()):
            table[f"{kind} {name}"] = {"sets": [f"{key} {_written(value)}" for key, value in plugin.defaults.items()]}
            if kind == "Splitter":
                table[f"{kind} {name}"]["parameters"] = [["keyword", *rest] for _, *rest in parameters(plugin)]
    return table


def built_in(base):
    """The classes that fedvul has registered under this base class, by name."""
    found = {base.name: base} if _is_ours(base) and isinstance(vars(base).get("name"), str) else {}
    for subclass in base.__subclasses__():
        found |= built_in(subclass)
    return found


def wire_names(folder):
    """Resumes a run whose state holds a record of every wire name, and reads how the next checkpoint writes them."""
    import_module("tests.released.probes")
    run = shutil.copytree(Path(__file__).with_name("messages"), folder / "messages")
    fedvul.resume(run, {"federate.total_round_num": 2})
    manifest = json.loads((run / "checkpoint" / "manifest.json").read_text())
    found = records((run / "checkpoint" / manifest["server"]["file"]).read_bytes())
    return {f"wire {name}": {"fields": list(fields)} for name, fields in sorted(found.items())}


def records(blob):
    """The fields of each record in a message or a checkpoint, by its wire name."""
    found = {}

    def note(entry):
        found.update([entry["record"]] if entry.keys() == {"record"} else [])
        return entry

    json.loads(tree(blob), object_hook=note)
    return found


def tree(blob):
    """The JSON text that gives the structure of a message or a checkpoint."""
    return json.loads(blob[8 : 8 + int.from_bytes(blob[:8], "little")])["__metadata__"]["tree"]


def _store(path):
    with tempfile.TemporaryDirectory() as folder:
        table = surface(Path(folder))
    imported = [name for name, kind in _event_classes().items() if kind.__module__ != fedvul.events.__name__]
    incidental = re.compile(rf"fedvul\.events\.({'|'.join(imported)})\b")
    lines = (f"{json.dumps(name)}: {json.dumps(facts)}" for name, facts in table.items() if not incidental.match(name))
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    _store(Path(sys.argv[1]))
