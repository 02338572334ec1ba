"""A CGI program gets its request from the environment, and what it prints is the page."""

import re
from dataclasses import replace

from fedvul.analysis.facts import strings
from fedvul.analysis.facts.arguments import Argument, Arguments
from fedvul.analysis.facts.state import State
from fedvul.analysis.facts.values import HANDED, Value, unmarked

_REQUEST = re.compile(r'getenv\("(QUERY_STRING|PATH_INFO|REQUEST_URI|HTTP_(COOKIE|REFERER|USER_AGENT|HOST))"\)')
_TAG = re.compile(r"</\w+>|<(a|br|div|h\d|img|input|li|p|td)[ />]", re.IGNORECASE)


def printed_request(state: State, call: Arguments, template: Argument) -> Arguments | None:
    """Returns a call whose only argument is the part of the request that is printed among markup."""
    name = call.term.parts[0].text
    is_output = name == "printf" or (name == "fprintf" and call.all[0].term.text == "stdout")
    if not is_output or not _TAG.search(template.value.text or ""):
        return None
    held = (taint for piece in strings.formatted(state, call, template).pieces for taint in state.taints(piece.value))
    taints = [taint for taint in held if _REQUEST.fullmatch(taint.id) and HANDED not in taint.checks]
    return replace(call, all=[Argument(template.term, Value(taints=unmarked(taints, "local")))])
