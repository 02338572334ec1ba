"""A run says what its round, threshold and calibration were chosen without."""

from fedvul.core.progress import log
from fedvul.handlers.protocol.messages import WITHHOLDS_COUNTS
from fedvul.handlers.protocol.selection import BestRound
from fedvul.results.summary import Summary
from fedvul.runtime.federation import Federation
from fedvul.workers.server import Server

_REMEDY = "See distribute.val_counts and distribute.min_group at the sites."


def validation_warnings(federation: Federation, best: BestRound, server: Server | None = None) -> list[str]:
    """Only the `server` knows which sites kept their counts. Under a personal method no site needs another's."""
    if federation.personal:
        return []
    detects = federation.learner.detects
    if best.merit is None:
        lacks = ", with no calibration" + (" and a threshold of 0.5" if best.threshold else "") if detects else ""
        return [f"The server got no validation counts, so the model is the last round's{lacks}. {_REMEDY}"]
    warnings = []
    if detects and not best.calibration:
        warnings.append(
            "The validation counts lack either safe or vulnerable functions, so no threshold was tuned and the model "
            f"has no calibration. {_REMEDY}"
        )
    if server and (silent := [site for site, own in sorted(server.members.items()) if own.facts.get(WITHHOLDS_COUNTS)]):
        warnings.append(
            f"The model was chosen without the validation counts of {', '.join(map(server.name_of, silent))}."
        )
    return warnings


def warn_in(summary: Summary, warnings: list[str]) -> None:
    for warning in warnings:
        log.warning("%s", warning)
        summary.warnings = [*(summary.warnings or ()), warning]
