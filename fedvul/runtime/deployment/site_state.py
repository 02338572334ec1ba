"""A site is its kit and its state. The state is the journal in its folder, which belongs to one set of data."""

from itertools import count
from secrets import token_hex
from typing import Any

from pydantic import Field

import fedvul
from fedvul.config.keys import catalogue
from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.core.storage import writing
from fedvul.core.validation import Stored
from fedvul.handlers.privacy.accounted import AccountedBySite
from fedvul.handlers.privacy.ledger import read_ledgers
from fedvul.results.run_folder import RunFolder
from fedvul.runtime.deployment.facts import WHAT_REJOINING_LOSES, SiteFacts
from fedvul.runtime.deployment.grpc.journal import Journal, StateLost
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.identity import identity_of, refuse_changes
from fedvul.runtime.offers import FINGERPRINT

_OF_THE_DATA = ("the data", "the partition")


class _SiteFile(Stored):
    """`site.json` has the random mark by which the server knows this state again."""

    state: str = Field(pattern="^[0-9a-f]{16}$")


def has_other_data(experiment: Experiment, folder: RunFolder) -> bool:
    """Compares the site with what its journal began on. Raises if that is so without `distribute.rejoin`."""
    now, journal = _fixed_identity(experiment), Journal(folder.checkpoint)
    changed = any(journal.identity.get(name, now[name]) != now[name] for name in _OF_THE_DATA)
    if changed:  # Another seed divides the same rows differently, and no rejoin can mend that.
        refuse_changes(journal.identity, journal.identity | {"seed": now["seed"]})
    if changed and folder.summary.exists():  # Its model is never overwritten.
        raise InputError("Cannot resume: the data has changed since this run ended. Restore it, or give a new outdir.")
    if changed and not experiment.config.distribute.rejoin:
        raise InputError(
            "Cannot resume: the data has changed since the run began. Restore it, or add --rejoin to go on with the "
            f"new data. {WHAT_REJOINING_LOSES}."
        )
    if not changed:
        unshared = {f"the {FINGERPRINT}": ""}  # Beginning or ceasing to share is a change too.
        refuse_changes(journal.identity and unshared | journal.identity, unshared | now)
    return changed


def open_journal(experiment: Experiment, folder: RunFolder) -> Journal:
    if has_other_data(experiment, folder):
        _set_state_aside(folder, "The data has changed")
    journal = Journal(folder.checkpoint)
    if experiment.config.distribute.rejoin and _lacks_ledger(experiment, folder):
        log.warning("This folder has no privacy ledger, so what the site has spent before is not counted.")
    journal.identity = identity_of(experiment.federation, experiment.data_fingerprints())
    if not (journal.run and folder.site.exists()):
        _SiteFile(state=token_hex(8)).write(folder.site)
    return journal


def give_up_state(folder: RunFolder, loss: StateLost) -> None:
    """The privacy ledger lies outside the journal, and so stays in force."""
    if folder.summary.exists():  # Its model is never overwritten.
        raise InputError(f"{loss.cause}. The run in this folder has ended, so give --rejoin a new outdir.") from loss
    _set_state_aside(folder, loss.cause)


def _set_state_aside(folder: RunFolder, cause: str) -> None:
    aside = next(path for n in count(1) if not (path := folder.path / f"earlier_state_{n}").exists())
    with writing(aside):
        folder.checkpoint.rename(aside)
    log.warning("%s, so this site joins anew. Its earlier state is now in %s.", cause, aside)


def site_facts(folder: RunFolder, rejoins: bool) -> SiteFacts:
    state = _SiteFile.read(folder.site).state if folder.site.exists() else ""
    return SiteFacts(
        release=fedvul.__version__, process=token_hex(8), state=state, rejoins=rejoins, finished=folder.summary.exists()
    )


def _lacks_ledger(experiment: Experiment, folder: RunFolder) -> bool:
    accounted = any(isinstance(method, AccountedBySite) for method in experiment.federation.methods)
    return accounted and not read_ledgers(folder.path)


def _fixed_identity(experiment: Experiment) -> dict[str, Any]:
    own_choices = {name for name, key in catalogue().items() if key.per_client and not key.chosen_by}
    identity = identity_of(experiment.federation, experiment.data_fingerprints())
    return {name: value for name, value in identity.items() if name not in own_choices}
