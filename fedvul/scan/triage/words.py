"""Reviewers have many words for three verdicts."""

import re
from typing import Any

from fedvul.analysis.names import words
from fedvul.data.tables.cells import parse_text
from fedvul.data.tables.columns import column_key

#: A tolerated finding may well be a flaw. It is dismissed like a false one, but it has no label.
REAL, FALSE, TOLERATED, UNDECIDED = "true positive", "false positive", "tolerated", "undecided"
LABELS = {REAL: 1, FALSE: 0, TOLERATED: None}
ADVICE = 'Write "true positive", "false positive" or "won\'t fix", or leave it empty.'

#: These mean something only as a whole cell.
_WORDS = {
    REAL: "1 y yes true real valid bug vuln vulnerable exploitable fix fixed tofix willfix mustfix agree",
    FALSE: "0 n no false safe benign invalid noise dismiss dismissed reject rejected suppress suppressed disagree",
    TOLERATED: "ignore ignored test tests mitigated duplicate deferred intended intentional",
    UNDECIDED: "open new todo tbd pending unknown unsure maybe unreviewed untriaged reopened undecided",
}
#: These may begin a longer remark.
_PHRASES = {
    REAL: "tp truepositive confirmed realbug realissue realflaw",
    FALSE: "fp falsepositive falsealarm notabug notanissue notaproblem notaflaw notvulnerable notavulnerability "
    "notexploitable notaffected notreal",
    TOLERATED: "wontfix willnotfix acceptedrisk acceptablerisk riskaccepted acceptrisk usedintests usedintest testcode "
    "testonly bydesign tolerated",
    UNDECIDED: "needsreview inreview underreview toreview notreviewed notsure inprogress",
}
_MEANINGS = {word: verdict for table in (_WORDS, _PHRASES) for verdict, text in table.items() for word in words(text)}
_REMARK = re.compile(r"[:;,(.]|\s[-\u2013\u2014]\s")
_TOLERATES = re.compile(r"\b(won.?t.?fix|will not fix|risk|tests?|testing|by design|mitigated)\b", re.IGNORECASE)


def verdict_in(cell: Any) -> str | None:
    """Returns None if the words are unclear."""
    text = parse_text(cell)
    if text in ("", "?"):
        return UNDECIDED
    if "?" in text:
        return None
    start = column_key(_REMARK.split(text)[0])
    return _MEANINGS.get(column_key(text)) or next((one for one, own in _PHRASES.items() if start in own.split()), None)


def verdict_of_suppression(justification: str) -> str:
    """A suppression says that a finding is false, unless it speaks of a risk, of tests or of not fixing."""
    stated = verdict_in(justification)
    is_tolerated = stated in (REAL, TOLERATED) or (stated != FALSE and _TOLERATES.search(justification))
    return TOLERATED if is_tolerated else FALSE
