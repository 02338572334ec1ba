"""Text from outside must not become a format, a command, a query, a path, a page or an object unchecked."""

from typing import TYPE_CHECKING

from fedvul.analysis.facts.arguments import Argument, Arguments
from fedvul.analysis.facts.library import INJECTIONS, Entry
from fedvul.analysis.facts.memory import is_checked
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import CONTENT, Value
from fedvul.analysis.form import Term

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

_ORIGINS = {"input": "comes from input and", "parameter": "is a parameter and", "field": "comes from a parameter and"}


def check_call(run: "Run", state: State, entry: Entry, call: Arguments) -> None:
    if template := call.first(entry.format):
        has_values = template is not call.all[-1]
        _check(run, state, "format", template, call.name, call.term, ["with values"] if has_values else [])
    if not entry.injections:
        return
    inner = [part for argument in call.all for part in argument.term.walk()]
    switched_on = any(
        part.kind == "keyword" and part.text in entry.only_with and part.parts[0].text == "true" for part in inner
    )
    if (entry.only_with and not switched_on) or any(part.text in entry.unless for part in inner):
        return
    for kind, words in entry.injections.items():
        for argument in call.select(words):
            _check(run, state, kind, argument, call.name, call.term, [])


def check_assignment(run: "Run", state: State, target: Term, label: str, value: Value) -> None:
    entry = run.library.find(label)
    for kind, words in entry.injections.items() if entry else ():
        if "assigned" in words:
            _check(run, state, kind, Argument(target, value), target.text, target, [])


def _check(
    run: "Run", state: State, kind: str, argument: Argument, operation: str, at: Term, traits: list[str]
) -> None:
    cwe, what = INJECTIONS.get(kind, (134, "the format"))
    for taint in state.taints(argument.value):
        if "length" in taint.traits:
            continue
        name = taint.variable or taint.steps[0].note.split("`")[1]
        run.report(
            *(kind, cwe, at, name),
            f"`{name}` {_ORIGINS.get(taint.source, 'comes from outside and')} reaches {what} of `{operation}` unchecked.",
            operation=operation,
            source=taint.source,
            steps=taint.steps,
            traits=[*traits, *taint.traits],
            checked=is_checked(taint, CONTENT) or kind in taint.checks,
        )
