"""A run says what its round, threshold and calibration were chosen without."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fedvul.core.progress import log
from fedvul.handlers.protocol.messages import WITHHOLDS_COUNTS
from fedvul.handlers.protocol.selection import BestRound
from fedvul.handlers.secure.base import SecureAggregation
from fedvul.results.run_folder import RunFolder
from fedvul.results.status.sent import sent_messages
from fedvul.results.summary import Summary
from fedvul.results.wording import counted, listed
from fedvul.runtime.federation import Federation
from fedvul.workers.server import Server

_REMEDY = "See distribute.val_counts and distribute.min_group at the sites."
_TOO_FEW = (
    "A hidden sum needs secure.min_clients sites that can hide their counts, which those of release 0.1.0 cannot."
)
#: A round's record lists here the sites whose hidden validation counts could not be summed.
UNSUMMED = "unsummed_clients"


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


def hidden_counts_warnings(history: Sequence[Mapping[str, Any]], name_of: Callable[[int], str]) -> list[str]:
    if not (rounds := [record for record in history if record.get(UNSUMMED)]):
        return []
    names = listed([name_of(site) for site in sorted({site for record in rounds for site in record[UNSUMMED]})])
    return [
        f"The hidden validation counts of {names} were left out of {counted(len(rounds), 'round')}, the last being "
        f"round {rounds[-1]['round']}. The server's log has each cause. {_TOO_FEW}"
    ]


def own_counts_warnings(federation: Federation, best: BestRound, folder: RunFolder) -> list[str]:
    """A site that offers to hide its counts is not asked for them if there are too few others to hide among."""
    hides = any(isinstance(method, SecureAggregation) for method in federation.methods)
    if federation.personal or not hides or federation.config.distribute.val_counts == "withhold":
        return []
    payloads = (message["payload"] for message in sent_messages(folder.sent) if message["round"] == best.round)
    if any("secure_metrics" in payload or payload.get("metrics", {}).get("counts") for payload in payloads):
        return []
    return [f"Round {best.round} was chosen without this site's validation counts. {_TOO_FEW}"]


def warn_in(summary: Summary, warnings: list[str]) -> None:
    for warning in warnings:
        log.warning("%s", warning)
        summary.warnings = [*(summary.warnings or ()), warning]
