"""A call of a method or a function does to texts and objects what the library says, or is followed."""

from typing import TYPE_CHECKING

from fedvul.analysis.facts import following, injection, places
from fedvul.analysis.facts.arguments import Argument, Arguments
from fedvul.analysis.facts.flaws import direct
from fedvul.analysis.facts.library import Entry
from fedvul.analysis.facts.objects import callbacks, guards, parsers, parts, sql, texts
from fedvul.analysis.facts.objects.texts import SAFE
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import EVERY_CHECK, UNKNOWN, Taint, Value, marked, united
from fedvul.analysis.flow import Flow
from fedvul.analysis.form import Term
from fedvul.analysis.names import RECEIVERS

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

_NUMBER_TYPES = ("int", "float", "Integer", "Number")


def call(run: "Run", state: State, term: Term) -> Value:
    callee, tokens = term.parts[0], run.frame.flow.outline.tokens
    owner = callee.parts[0] if callee.kind == "member" else callee
    value = run.evaluate(state, owner)
    receiver = Argument(owner, value) if callee.kind == "member" else None
    label = places.member_label(value, callee.text) if receiver else value.label or callee.text
    label = callee.text if term.text == "new" and run.file.language.family == "java" else label
    function = _function(run, term, receiver, label)
    entry = run.library.exact.get(label) or run.library.named_like(callee.text) if function else run.library.find(label)
    if entry and entry.asserts and len(term.parts) > 1:
        state.become(run.branch(state, term.parts[1])[0])
        return UNKNOWN
    values = [Argument(part, run.evaluate(state, part)) for part in term.parts[1:]]
    if len(values) == 1 and tokens[term.end - 1] != ")":  # A tag decides what becomes of its template's values.
        return UNKNOWN
    name = callee.text if receiver and not places.place_of(run, state, callee) else run.quote(callee)
    arguments = Arguments(term, name, receiver, values)
    if function or not entry or not (entry.passes or entry.injections):
        parsers.hand_over(state, arguments)
    if head := 0 if receiver else callbacks.head_for(run, callee, value):
        return callbacks.apply(run, state, head, [item.value for item in values])
    if function and not (entry and entry.injections and label in run.library.exact):
        return _own(run, state, function, entry, arguments)
    if not entry or entry.part or callee.text == "add":
        injection.check_statement(run, state, arguments)
    if not entry or "command" not in entry.injections:
        injection.check_command_line(run, state, arguments)
    result = _known(run, state, entry, arguments) if entry else _unknown(arguments)
    if not entry or entry.part or (entry.injections and not entry.appends):
        result = _fetched(run, arguments, result, is_getter=bool(entry))
    return result if result.label else result._replace(label=label)


def _function(run: "Run", term: Term, receiver: Argument | None, label: str) -> Flow | None:
    """Returns the function of this file that is called. A method must be called on its own class or object."""
    function = run.file.function(term.parts[0].text if receiver else label) if term.text != "new" else None
    if not function or (receiver and receiver.term.text in RECEIVERS):
        return function
    if receiver:
        return function if f".{function.name}".endswith(f".{'.'.join(label.split('.')[-2:])}") else None
    return function if "." not in function.name or run.file.language.family == "java" else None


def _own(run: "Run", state: State, function: Flow, entry: Entry | None, call: Arguments) -> Value:
    """Where its body does not show how a function tests or cleans its arguments, its name may."""
    result = following.follow(run, state, function, call)
    if any(taint.source == parts.VERDICT for taint in result.taints):
        return result
    if result.taints:
        return result.marked(_kinds(entry.sanitises)) if entry else result
    if entry and entry.tests:
        return _verdict(entry, call)
    return result if result.text is not None else result._replace(taints=_unknown(call).taints)


def _unknown(call: Arguments) -> Value:
    """Its result depends on what it is given, and may well be safe."""
    given = parts.flattened(taint for item in call.select(["self", "0..", "*"]) for taint in item.value.taints)
    taints = (
        taint._replace(id=taint.id.partition(guards.RESULT)[0] + guards.RESULT, traits=taint.traits - {"parsed"})
        for taint in given
        if taint.source not in (parts.VERDICT, parsers.DEFAULT, "attribute")
    )
    return Value(taints=marked(united(taints), traits=["through a call"]))


def _fetched(run: "Run", call: Arguments, result: Value, is_getter: bool) -> Value:
    """In a function that writes SQL, a result may hold any text, unless the call may have cleaned what it was given."""
    may_clean = not is_getter and any(item.value.taints for item in call.all)
    is_of_class = call.receiver and run.frame.flow.outline.tokens[call.receiver.term.end - 1] == "class"
    if may_clean or is_of_class or direct(result.taints) or not sql.is_written_by(run.frame.flow):
        return result
    step = run.step(call.term, f"`{call.name}` returns it.")
    own = Taint(run.fresh(call.term), "result", run.quote(call.term), (step,))
    return result._replace(taints=united(result.taints, [own]))


def _known(run: "Run", state: State, entry: Entry, call: Arguments) -> Value:
    injection.check_call(run, state, entry, call)
    is_statement = run.frame.flow.outline.tokens[call.term.start - 1] in (";", "{", "}", "await")
    if entry.checks and (is_statement or not entry.tests):
        state.check(parts.flattened(_taints(call, entry.checks)), SAFE if entry.number else SAFE | EVERY_CHECK)
    if entry.parses:
        parsers.check_parse(run, state, call)
    if entry.exits:
        state.ended = run.may_stop = True
    if call.receiver and (entry.stores or entry.appends):
        return _add(run, state, entry, call, call.receiver)
    value = _result(run, state, entry, call)
    if entry.calls:
        value = _call_back(run, state, entry, call) or value
    kinds = _kinds(entry.sanitises).union(*(texts.guarded_by(item.term.text) for item in call.select(entry.removes)))
    return value.marked(kinds, entry.marks)._replace(label="".join(entry.gives) or value.label)


def _kinds(words: tuple[str, ...]) -> frozenset[str]:
    return SAFE if "all" in words else frozenset(words)


def _taints(call: Arguments, words: tuple[str, ...]) -> tuple[Taint, ...]:
    return united(*(item.value.taints for item in call.select(words)))


def _result(run: "Run", state: State, entry: Entry, call: Arguments) -> Value:
    if (module := call.first(entry.imports)) and module.value.text:
        return Value(label=module.value.text.removeprefix("node:").replace("/", "."))
    if wrapped := call.first(entry.wraps):
        return Value(label=wrapped.value.label)
    if entry.opens:
        return parsers.made(run, call)
    if entry.tests:
        return _verdict(entry, call)
    if call.receiver and (item := call.first(entry.searches)):
        return guards.search(call.term, call.receiver, item, "true" in entry.safe_if)
    if "result" in entry.input:
        is_keyed = any(item.value.text for item in call.all[:1]) and "local" not in entry.marks
        value = parts.received(run, state, call.term, run.quote(call.term) if is_keyed else run.fresh(call.term), ())
    elif entry.part and call.receiver:
        value = _part(run, state, entry, call, call.receiver)
    elif entry.fills:
        value = _filled(entry, call)
    elif entry.lists:
        value = _listed(entry, call)
    elif entry.joins:
        value = _joined(entry, call)
    elif entry.passes and entry.only_with and not any(item.term.text in entry.only_with for item in call.all[:1]):
        value = _unknown(call)
    else:
        passed = call.select(entry.passes or entry.number)
        text = passed[0].value.text if len(passed) == 1 and not entry.number else None
        value = Value(taints=united(*(item.value.taints for item in passed)), text=text)
    if entry.number or any(item.term.parts[0].text in _NUMBER_TYPES for item in call.select(["type"])):
        numbers = (taint._replace(id=f"{taint.id}.number", checks=SAFE) for taint in parts.flattened(value.taints))
        return Value(taints=state.recalled(numbers)).marked(traits=["number"])
    return value


def _verdict(entry: Entry, call: Arguments) -> Value:
    taints, kinds = _taints(call, entry.tests), _kinds(entry.against or ("all",))
    words = {part.text for item in call.all[1:] for part in item.term.walk() if part.kind == "name"}
    if entry.only_with and not (words and words <= set(entry.only_with)):
        return UNKNOWN
    if "prefix" in entry.marks and not any({"resolved", "through a call"} & taint.traits for taint in taints):
        kinds -= {"path"}  # Its start says nothing while it may still hold `..`.
    taints = (
        tuple(taint._replace(id=taint.id.partition(guards.RESULT)[0]) for taint in taints if entry.against) or taints
    )
    return guards.verdict(call.term, taints, kinds, "true" in entry.safe_if)


def _part(run: "Run", state: State, entry: Entry, call: Arguments, receiver: Argument) -> Value:
    """A part is given by an argument, or by the name of a getter."""
    key = call.first(entry.part)
    name = parts.key_in(*key) if key else call.term.parts[0].text if "name" in entry.part else parts.ANY
    if "none" in entry.part:
        return _unknown(call)
    return Value(taints=parts.part(run, state, call.term, receiver.value, name).taints)


def _listed(entry: Entry, call: Arguments) -> Value:
    given = call.select(entry.lists)
    if "numbered" in entry.lists:
        pairs = parts.contained(parts.elements(Value(taints=_taints(call, entry.lists))).taints, "1")
        return Value(taints=parts.contained(pairs, parts.ANY))
    if "*" in entry.lists:  # A mapping is copied, and keywords are added to it.
        named = (
            parts.contained(value.taints, term.text) if term.kind == "keyword" else value.taints
            for term, value in given
        )
        return Value(taints=united(*named))
    words = injection.in_command_line([item.value for item in given])
    return Value(taints=united(*(parts.contained(word.taints, str(at)) for at, word in enumerate(words))))


def _filled(entry: Entry, call: Arguments) -> Value:
    candidates = call.select(entry.fills)
    if not (template := next((item for item in candidates if item.value.text), next(iter(candidates), None))):
        return UNKNOWN
    values = [item for item in call.all if item.term.start > template.term.start]
    named = {item.term.text if item.term.kind == "keyword" else str(at): item.value for at, item in enumerate(values)}
    is_braced = "{" in (template.value.text or "") and (
        "%" not in entry.fills or "%s" not in (template.value.text or "")
    )
    rest = Value(taints=united(*(item.value.taints for item in values[-1:] if item.term.kind != "keyword")))
    return texts.filled(template.value, "{" if is_braced else "%", named, rest)


def _joined(entry: Entry, call: Arguments) -> Value:
    pieces = [item.value for item in call.select(entry.joins)]
    if "path" in entry.joins:
        return texts.path(pieces)
    if "list" not in entry.joins:
        return texts.built(pieces)
    separator = next((piece for piece in pieces if piece.text is not None), Value(text=","))
    taints = united(*(piece.taints for piece in pieces if piece is not separator))
    first = parts.flattened(taint for taint in taints if parts.key_of(taint) in ("0", None))
    rest = parts.flattened(taint for taint in taints if parts.key_of(taint) not in ("0", None))
    return texts.built([Value(taints=first), separator, Value(taints=rest)])


def _add(run: "Run", state: State, entry: Entry, call: Arguments, receiver: Argument) -> Value:
    """A builder's text grows, and a collection holds more. A chain of calls changes the object that it starts on."""
    holder = receiver.term
    while holder.kind == "call" and holder.parts[0].kind == "member":
        holder = holder.parts[0].parts[0]
    if entry.appends:
        result = texts.built([receiver.value, *(item.value for item in call.select(entry.appends))])
        if place := places.place_of(run, state, holder):
            state.values[place] = result._replace(label=state.values.get(place, UNKNOWN).label)
        return result._replace(label=receiver.value.label)
    key = parts.key_in(*item) if (item := call.first(entry.part)) else parts.ANY
    # The last words of a list show whether the next is a command for a shell.
    last = [f"{back} back:{places.place_of(run, state, holder)}" for back in (2, 1)]
    words = [*(state.values.get(place, UNKNOWN) for place in last), *(item.value for item in call.select(entry.stores))]
    state.values |= {place: Value(text=word.text) for place, word in zip(last, words[-2:], strict=True)}
    taints = united(*(word.taints for word in injection.in_command_line(words)))
    parts.put(run, state, holder, parts.contained(parts.flattened(taints) if key == parts.ANY else taints, key), key)
    return UNKNOWN


def _listens(run: "Run", entry: Entry, call: Arguments) -> bool:
    """A listener gets input only from some events, and only if it is written in place and never asks who sent them."""
    if not entry.only_with:
        return True
    words = run.frame.flow.outline.tokens[call.term.start : call.term.end]
    is_inline = [item.term.kind for item in call.all[1:2]] == ["closure"]
    return is_inline and call.all[0].value.text in entry.only_with and set(entry.unless).isdisjoint(words)


def _call_back(run: "Run", state: State, entry: Entry, call: Arguments) -> Value | None:
    """Gives the object's elements to a function. Returns its results, unless the entry says what the call gives."""
    callback = call.first(entry.calls)
    if "callback" in entry.input:
        if not _listens(run, entry, call):
            return None
        given = parts.received(run, state, call.term.parts[0].parts[0], run.fresh(call.term), entry.marks)
        given = Value(taints=tuple(taint._replace(variable=call.name) for taint in given.taints))
    else:
        given = call.receiver.value if call.receiver else UNKNOWN
        given = given if "whole" in entry.calls else parts.elements(given)
    if not callback or not given.taints:
        return None
    if head := callbacks.head_for(run, *callback):
        result = callbacks.apply(run, state, head, [given])
    elif callback.term.kind == "name" and (function := run.file.function(callback.term.text)):
        result = following.follow(
            run, state, function, Arguments(call.term, call.name, None, [Argument(callback.term, given)])
        )
    else:
        return None
    if entry.passes:
        return None
    return Value(taints=result.taints if "whole" in entry.calls else parts.contained(result.taints, parts.ANY))
