"""A frame holds the variables of one call that is being followed."""

from dataclasses import dataclass, field

from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import Value
from fedvul.analysis.flow import Flow
from fedvul.analysis.form import Term


@dataclass
class Frame:
    flow: Flow
    prefix: str  # of its variables' places
    call_line: int = 0  # in its caller
    is_partial: bool = False  # whether only some of its callers' paths lead to it
    open_tests: int = 0  # the tests around the current statement whose outcome is not known
    first_turns: list[int] = field(default_factory=list)  # that number, for each loop that is in its first turn
    types: dict[str, Term] = field(default_factory=dict)  # each local variable's declaration
    aliases: dict[str, str] = field(default_factory=dict)  # the places of references, and of names that hide others
    returned: list[tuple[State, Value]] = field(default_factory=list)
