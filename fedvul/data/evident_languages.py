"""A row that names no language is read as C, unless its text is plainly in another."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from fedvul.analysis.flow import Flow
from fedvul.analysis.language import LANGUAGES, language_named, language_of
from fedvul.core.errors import InputError
from fedvul.data.samples import Samples

_SAMPLE = 24


def evident_language(codes: Sequence[str]) -> str:
    """Returns the language in which most of the texts parse that do not parse as C, if those are most of all."""
    others = [code for code in codes if not _is_c(Flow(code, language="c"))]
    if 2 * len(others) <= len(codes):
        return ""
    names = [name for name in LANGUAGES.entries() if language_named(name).family != "c"]
    votes = Counter(name for name in names for code in others if _is_function(Flow(code, language=name)))
    return next((name for name, count in votes.most_common(1) if 2 * count > len(codes)), "")


def refuse_unnamed_language(samples: Samples, representation: str) -> None:
    """Looks at an even sample of the rows whose language neither a column nor a path gives."""
    (names, by_name), (paths, by_path) = samples.categories("language"), samples.categories("path")
    is_known = np.array(list(map(bool, names)), bool)[by_name]
    rows = np.flatnonzero(~(is_known | np.array([bool(language_of(path)) for path in paths], bool)[by_path]))
    chosen = rows[np.linspace(0, len(rows) - 1, min(len(rows), _SAMPLE), dtype=int)]
    if name := evident_language([samples.code_at(int(row)) for row in chosen]):
        key = "" if len(rows) < len(samples) else f", or set data.languages to [{name}]"
        raise InputError(
            f"The rows that name no language would be read as C, but they look like {language_named(name).title}, and "
            f"data.representation {representation} needs their statements. Give them a `language` column{key}."
        )


def _is_c(flow: Flow) -> bool:
    """Loose statements and broken functions count too, if they have semicolons and mostly parse."""
    return flow.parse == "clean" or (flow.parse == "repaired" and ";" in flow.outline.tokens)


def _is_function(flow: Flow) -> bool:
    """A loose statement, such as a call, would parse in any language."""
    return flow.parse == "clean" and bool(flow.statements[0].span)
