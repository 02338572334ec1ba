"""`--fail-on` decides which findings fail a build. Those that `--top` omits count too."""

from contextlib import suppress

from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.scan.findings import Results
from fedvul.scan.options import KNOWN_FIX, MODEL


class Gate:
    def __init__(self, word: str) -> None:
        self._word, self._probability = word.lower(), float("nan")
        with suppress(ValueError):
            self._probability = float(word)
        if self._word not in ("any", "flaw", "never") and not 0 <= self._probability <= 1:
            raise InputError(f"--fail-on takes any, flaw, never or a probability from 0 to 1, not {word!r}.")

    def fails(self, results: Results) -> bool:
        if self._word in ("any", "never"):
            return self._word == "any" and results.summary.findings > 0
        if (kind := KNOWN_FIX if self._word == "flaw" else MODEL) not in results.summary.evidence:
            log.warning("--fail-on %s cannot fail, since this scan did not look for %s evidence.", self._word, kind)
        if self._word == "flaw":
            return bool(results.problems)
        return results.highest_strength is not None and results.highest_strength >= self._probability
