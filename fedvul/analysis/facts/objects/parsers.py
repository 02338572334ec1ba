"""A parser of XML that loads external entities by default must be configured before it reads a document."""

from typing import TYPE_CHECKING

from fedvul.analysis.facts.arguments import Arguments
from fedvul.analysis.facts.flaws import Cause, Flaw, Operation, is_checked
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import CONTENT, UNKNOWN, Taint, Value

if TYPE_CHECKING:
    from fedvul.analysis.facts.run import Run

#: A parser has a taint with this source, and configuring it is the check.
DEFAULT = "default"
_OWN_DOCUMENT = "<resource>"


def made(run: "Run", call: Arguments) -> Value:
    """Any method may configure a parser that a field's declaration makes, so nothing is known of it."""
    if not run.frame.prefix:
        return UNKNOWN
    step = run.step(call.term, f"`{call.name}` allows external entities by default.")
    return Value(taints=(Taint(run.fresh(call.term), DEFAULT, run.quote(call.term), (step,)),))


def hand_over(state: State, call: Arguments) -> None:
    """A function that is given a parser may configure it."""
    state.check([taint for _, value in call.all for taint in value.taints if taint.source == DEFAULT], [CONTENT])


def check_parse(run: "Run", state: State, call: Arguments) -> None:
    """A document whose text or name is a constant, or that ships with the program, is its own."""
    if not call.receiver or not call.all:
        return
    document = call.all[0].value
    is_own = document.label == _OWN_DOCUMENT or (document.text is not None and not document.taints)
    for taint in call.receiver.value.taints:
        if taint.source == DEFAULT:
            reason = f"`{taint.variable}` still allows external entities when `{call.name}` reads a document."
            cause = Cause.of(taint, is_own or is_checked(taint, CONTENT))
            Operation(run, state, call.term, call.name).report(Flaw("entities", 611, taint.variable, reason), cause)
