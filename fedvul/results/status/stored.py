"""A server or a site rewrites its `status.json` every few seconds. Its times are in seconds since 1970."""

from typing import Annotated, Any, Literal

from pydantic import Field

from fedvul.core.validation import Record, Stored

#: The bound is the year 9999, beyond which no date can be written.
Moment = Annotated[float, Field(ge=0, le=253_402_000_000)]
#: Only a reader finds that a party is `unresponsive`, or that it was `stopped` by a kill.
PartyState = Literal["starting", "waiting", "running", "finished", "failed", "stopped", "unresponsive"]
#: A site is `absent` until it connects. It is `unknown` in a folder that has no status file.
SiteState = Literal["absent", "idle", "working", "stalled", "away", "dropped", "revoked", "done", "unknown"]


class Work(Record):
    """Work is what a site is doing with one message from the server."""

    task: str
    since: Moment
    percent: int | None = None
    #: The last sign of progress came at this time. It is None if the site reports none.
    moved: Moment | None = None


class SiteStatus(Record):
    name: str
    state: SiteState = "unknown"
    last_contact: Moment | None = None
    work: Work | None = None
    rounds_trained: int = 0
    certificate_ends: Moment | None = None
    release: str = ""


class Status(Stored):
    role: Literal["server", "site", "run"]
    name: str = ""
    release: str = ""
    state: PartyState = "starting"
    #: A party that has failed or stopped gives the cause here.
    cause: str = ""
    updated: Moment | None = None
    #: This round is under way, or was the last.
    round: int = 0
    total_rounds: int | None = None
    seconds_left: float | None = None
    waiting_for: str = ""
    certificate_ends: Moment | None = None
    #: These are the latest figures of training and validation: all the sites' at a server, and its own at a site.
    quality: dict[str, float] = {}
    best_round: int | None = None
    #: A site lists only itself.
    sites: list[SiteStatus] = []
    #: A warning needs an operator, and a note does not.
    warnings: list[str] = []
    notes: list[str] = []

    def as_json(self) -> dict[str, Any]:
        """Every field is always there, for the programs that monitor a party."""
        return self.model_dump()

    @property
    def is_live(self) -> bool:
        return self.state in ("starting", "waiting", "running")

    @property
    def exit_status(self) -> int:
        """Returns 0 if all is well, 1 for a warning, and 3 if the party is down. Status 2 is for bad input."""
        if self.is_live:
            return int(bool(self.warnings))
        return 0 if self.state == "finished" else 3
