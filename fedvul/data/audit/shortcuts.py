"""A shortcut guesses the label without reading the code, from its layout, length, braces or names."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedvul.analysis.language import language_named
from fedvul.core.streams import stream
from fedvul.data.row_languages import read_as

#: A mark is a shortcut when, beyond sampling noise, it multiplies or divides the odds of the label by this much.
MIN_ODDS_RATIO = 5.0
#: Length is a shortcut when, beyond sampling noise, its ROC-AUC is this far from one half.
MIN_AUC_MARGIN = 0.1

_LAYOUT = {
    "a line break": r"\n",
    "a doubled newline": r"\n\n",
    "a line that is one space": r"(?m)^ $",
    "white space after a line's code": r"(?m)\S[ \t]+$",
    "white space at the start": r"\A\s",
    "a newline at the end": r"\n\z",
    "a line indented with a tab": r"\n\t",
    "a line indented with a space": r"\n +\S",
    "a carriage return": r"\r",
}
_COMMENTS = {"/*": r"/\*", "//": r"(?m:(^|[^:])//)", "#": r"(?m:(^|\s)#)"}
_LABEL_WORDS = ("bad", "good", "vuln", "patched", "flaw", "fix", "fixed", "safe", "unsafe", "vulnerable", "buggy")


def find_shortcuts(
    codes: pa.ChunkedArray, labels: np.ndarray, groups: np.ndarray, languages: np.ndarray | None = None
) -> dict[str, dict[str, Any]]:
    """Gives each kind's ROC-AUC, whether it is a shortcut, and the marks that make it one. Rows default to C."""
    layout = {name: _matches(codes, pattern) for name, pattern in _LAYOUT.items()}
    commented = _has_comment(codes, np.full(len(labels), "c") if languages is None else languages)
    opened, closed = (pc.count_substring(codes, brace).to_numpy() for brace in "{}")
    kinds = {
        "layout": layout | {"a comment": commented},
        "braces": {"unbalanced braces": opened != closed},
        "names": {f"the word {word!r}": _matches(codes, _as_part_of_a_name(word)) for word in _LABEL_WORDS},
    }
    found = {}
    for kind, marks in kinds.items():
        strong = [figures for name, has in marks.items() if (figures := _shortcut(name, has, labels))]
        roc_auc = _roc_auc(_held_out_rates(list(marks.values()), labels, groups), labels)
        found[kind] = {"roc_auc": roc_auc, "shortcut": bool(strong), "marks": strong}
    roc_auc = _roc_auc(pc.utf8_length(codes).to_numpy(), labels)
    noise = 1 / math.sqrt(max(1, np.bincount(labels, minlength=2).min()))  # two standard errors at the very most
    is_shortcut = roc_auc is not None and abs(roc_auc - 0.5) - noise >= MIN_AUC_MARGIN
    return found | {"length": {"roc_auc": roc_auc, "shortcut": is_shortcut, "marks": []}}


def _matches(codes: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(codes, pattern).to_numpy()


def _has_comment(codes: pa.ChunkedArray, languages: np.ndarray) -> np.ndarray:
    """A language's comments begin with whatever leaves it no token. In Python, `//` divides."""
    found = np.zeros(len(languages), bool)
    for name in set(languages):
        language = language_named(read_as(name))
        if patterns := [pattern for opener, pattern in _COMMENTS.items() if not language.tokens(f"{opener} a */")]:
            found |= (languages == name) & _matches(codes, "|".join(patterns))
    return found


def _as_part_of_a_name(word: str) -> str:
    """Matches `bad`, `x_bad`, `badSink`, `dataBadBuffer` and `X_BAD`, but not `badge`."""
    return rf"((^|[^A-Za-z]){word}|{word.title()})([^a-z]|$)|(^|[^A-Z]){word.upper()}([^A-Za-z]|$)"


def _shortcut(name: str, has: np.ndarray, labels: np.ndarray) -> dict[str, Any] | None:
    if has.mean() > 0.5 and name.startswith("a "):  # the rare side is the one worth naming
        name, has = f"no {name[2:]}", ~has
    counts = np.bincount(2 * has + labels, minlength=4)
    cells = counts + 0.5
    log_odds_ratio = math.log(cells[0] * cells[3] / (cells[1] * cells[2]))
    if has.all() or not has.any() or abs(log_odds_ratio) - 2 * math.sqrt((1 / cells).sum()) < math.log(MIN_ODDS_RATIO):
        return None
    return {
        "mark": name,
        "rows": int(counts[2:].sum()),
        "vulnerable": int(counts[3]),
        "share_of_vulnerable": float(counts[3] / max(1, counts[1] + counts[3])),
        "share_of_safe": float(counts[2] / max(1, counts[0] + counts[2])),
    }


def _held_out_rates(marks: list[np.ndarray], labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Scores each row by how much more often the other half's rows with the same marks are vulnerable."""
    patterns = np.stack(marks, axis=1) @ (1 << np.arange(len(marks)))
    # Groups stay whole, or a function would be scored by its own fix, and do worse than chance.
    halves = stream(0, "audit").random(len(labels))[groups] < 0.5
    scores = np.zeros(len(labels))
    for half in (halves, ~halves):
        if half.any():
            excess = np.bincount(patterns[half], labels[half] - labels[half].mean(), 1 << len(marks))
            rates = excess / (np.bincount(patterns[half], minlength=len(excess)) + 1)
            scores[~half] = rates[patterns[~half]].round(9)
    return scores


def _roc_auc(scores: np.ndarray, labels: np.ndarray) -> float | None:
    levels = np.unique(scores, return_inverse=True)[1]
    safe, vulnerable = (np.bincount(levels, labels == label) for label in (0, 1))
    pairs = safe.sum() * vulnerable.sum()
    return float(vulnerable @ (np.cumsum(safe) - safe / 2) / pairs) if pairs else None
