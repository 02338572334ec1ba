"""An object has parts: fields and elements. Input that was put into one is found again only under the same key."""

import re
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from fedvul.analysis.facts import places
from fedvul.analysis.facts.flaws import direct
from fedvul.analysis.facts.objects import sql
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import UNKNOWN, Taint, Value, united
from fedvul.analysis.form import Term
from fedvul.analysis.names import RECEIVERS

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

#: This key is one that is not known, and so fits every other.
ANY = "*"
#: The outcome of a test is a taint with this source.
VERDICT = "verdict"

_WITHIN = ".@"  # A taint's id ends with this and a key, for each object that it was put into.
_MAX_ID = 200
_DECIDING = re.compile(r"(get)?(host|hostname|netloc|origin|authority|name|filename|parents?|parentfile)", re.I)


def contained(taints: Iterable[Taint], key: str) -> tuple[Taint, ...]:
    suffix = f"{_WITHIN}{key.replace(_WITHIN, '')[:40]}"
    return tuple([taint._replace(id=taint.id + suffix) for taint in taints if len(taint.id) < _MAX_ID])


def flattened(taints: Iterable[Taint]) -> tuple[Taint, ...]:
    return tuple([taint._replace(id=taint.id.partition(_WITHIN)[0]) for taint in taints])


def key_of(taint: Taint) -> str | None:
    """Returns the key under which an object holds a taint, or None if the value itself is tainted."""
    _, is_within, key = taint.id.rpartition(_WITHIN)
    return key if is_within else None


def key_in(term: Term, value: Value) -> str:
    return term.text if term.kind == "number" else value.text if value.text and "\0" not in value.text else ANY


def written_key(term: Term) -> str:
    """Returns `b` for `a.b` and for `a["b"]`."""
    if term.kind == "member":
        return term.text
    return term.parts[1].text.strip("\"'") if term.parts[1].kind == "string" else ANY


def elements(whole: Value) -> Value:
    """Returns each element in turn. A check of every element is a check of the whole."""
    inner = (taint._replace(id=taint.id.rpartition(_WITHIN)[0] or taint.id) for taint in whole.taints)
    return Value(taints=united(taint._replace(traits=taint.traits - {"object"}) for taint in inner))


def part(run: "Run", state: State, term: Term, whole: Value, key: str) -> Value:
    """A part of input is input. A part of a parameter is weaker than the parameter, as it may be the program's own."""
    label = places.member_label(whole, key)
    entry = run.library.find(label)
    if entry and entry.length and term.kind != "call":
        return UNKNOWN
    own = []
    for taint in whole.taints:
        if (held := key_of(taint)) is not None:
            own += [taint._replace(id=taint.id.rpartition(_WITHIN)[0])] if ANY in (held, key) or held == key else []
        elif taint.source == VERDICT:
            own.append(taint)
        else:
            own.append(_part_of(taint, key, run.quote(term)))
    value = Value(taints=state.recalled(united(own)), label=label)
    if entry and "value" in entry.input:
        value = received(run, state, term, label, entry.marks)._replace(label=label)
    return value.marked(entry.sanitises) if entry and not entry.passes else value


def _part_of(taint: Taint, key: str, code: str) -> Taint:
    """A piece of a text goes by the text's name. A check of an address's host is a check of the address."""
    is_text = not taint.traits.isdisjoint(("built", "split"))
    is_field = taint.source == "parameter" and not is_text
    decides = not taint.traits.isdisjoint(("parsed", "resolved")) and bool(_DECIDING.fullmatch(key))
    lost = {"object", "typed", *([] if decides else ["parsed"]), *([] if is_text else ["own-address"])}
    return taint._replace(
        id=taint.id if decides else f"{taint.id}.{key}"[:_MAX_ID],
        source="field" if is_field else taint.source,
        variable=taint.variable if is_text or (not is_field and key == ANY) else code,
        traits=taint.traits - lost,
    )


def received(run: "Run", state: State, term: Term, id_: str, traits: Collection[str]) -> Value:
    """Returns input. What was checked is still checked when it is read again."""
    taint = places.input_taint(run, term, id_, run.quote(term))._replace(variable=run.quote(term))
    return Value(taints=state.recalled([taint])).marked(traits=traits)


def load(run: "Run", state: State, term: Term) -> Value:
    """Evaluates `a.b` or `a[i]`."""
    owner = term.parts[0]
    if _is_own_field(run, term):
        return run.evaluate(state, term._replace(kind="name", parts=()))
    whole = run.evaluate(state, owner)
    key = term.text if term.kind == "member" else key_in(term.parts[1], run.evaluate(state, term.parts[1]))
    place = places.place_of(run, state, term)
    if (value := state.values.get(place) or run.file.globals.values.get(place)) is None:
        is_slice = term.kind == "index" and term.parts[1].kind == "other"
        value = part(run, state, term, whole.marked(traits=["split"]) if is_slice else whole, key)
        if (owner.text in RECEIVERS and not value.taints) or _may_reach_sql(run, term, value):
            value = _attribute(run, term, place or run.fresh(term), value)
    value = places.identified(run, term, value)
    if place:
        state.values[place] = value
    return value


def _is_own_field(run: "Run", term: Term) -> bool:
    """In Java `this.name` and `name` are one variable, unless a local one hides it."""
    is_own = term.kind == "member" and term.parts[0].text == "this"
    return is_own and run.file.language.family == "java" and term.text not in run.frame.types


def _may_reach_sql(run: "Run", term: Term, value: Value) -> bool:
    """In a function that writes SQL, the attributes of every object count, though not those of a class."""
    if term.kind != "member" or direct(value.taints) or not sql.is_written_by(run.frame.flow):
        return False
    names = run.frame.flow.outline.tokens[term.start : term.end]
    return not any(name[0].isupper() for name in names) and not run.library.find(value.label)


def _attribute(run: "Run", term: Term, id_: str, value: Value) -> Value:
    """Other methods may have put anything into an object's attribute, unless it is a constant of its class."""
    if run.file.is_constant(term.text):
        return value._replace(text=run.file.globals.values.get(term.text, UNKNOWN).text)
    step = run.step(term, f"`{run.quote(term)}` is an attribute.")
    return value._replace(taints=(Taint(id_, "attribute", run.quote(term), (step,)),))


def bind(run: "Run", state: State, target: Term, value: Value) -> None:
    """Stores a value in a variable, in a part of an object, or in each name of a pattern."""
    if target.kind in ("list", "other"):
        is_object = run.frame.flow.outline.tokens[target.start : target.start + 1] == ["{"]
        for number, inner in enumerate(target.parts):
            inner = inner.parts[0] if inner.kind == "assign" else inner
            key = inner.text if is_object else str(number)
            inner = inner.parts[0] if inner.kind == "keyword" else inner
            inner = inner.parts[0] if inner.kind == "assign" else inner
            bind(run, state, inner, part(run, state, inner, value, key))
        return
    if _is_own_field(run, target):
        target = target._replace(kind="name", parts=())
    if value.taints:
        value = value._replace(taints=tuple([_named(run, target, taint) for taint in value.taints]))
    if target.kind in ("member", "index") and target.parts[0].text not in RECEIVERS:
        key = written_key(target)
        put(run, state, target.parts[0], contained(value.taints, key), key)
    if place := places.place_of(run, state, target):
        is_constant = value.origin == "constant"
        step = run.step(target, f"`{run.quote(target)}` takes its value here.") if is_constant else None
        state.store(place, value._replace(label=value.label or target.text, step=step))


def _named(run: "Run", target: Term, taint: Taint) -> Taint:
    """Input is named after the first variable that holds it alone."""
    name = run.quote(target)
    is_alone = "built" not in taint.traits and key_of(taint) is None and target.kind == "name"
    is_first = is_alone and taint.source != "parameter" and not taint.variable.isidentifier()
    taint = taint._replace(variable=name) if is_first else taint
    return taint.with_step(run.step(target, f"`{name}` takes it."))


def put(run: "Run", state: State, holder: Term, taints: tuple[Taint, ...], key: str = ANY) -> None:
    """Adds to what an object holds, in place of what it had under that key."""
    if (whole := state.values.get(place := places.place_of(run, state, holder))) is None:
        return
    kept = [taint for taint in whole.taints if key == ANY or key_of(taint) != key]
    if key == ANY:
        state.forget_parts(place)
    state.values[place] = whole._replace(taints=united(taints, kept))
