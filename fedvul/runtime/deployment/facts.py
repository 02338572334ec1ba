"""A site and its server state these facts to each other, beside the messages of the run.

A party of an earlier release states none. Facts that are malformed are refused, and unknown ones are ignored.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

import fedvul
from fedvul.core.errors import Refused
from fedvul.results.status.stored import Moment

_Word = Annotated[str, Field(pattern=r"^[0-9A-Za-z.+!_-]{0,64}$")]
_Count = Annotated[int, Field(ge=0, lt=1 << 53)]

#: A site with this feature sends a `ProgressNote` during each long task.
PROGRESS = "progress"
#: A hello with this term and feature only asks whether the site would be let in. A server that does not know the term
#: refuses it as a difference, so no release mistakes a check for the site itself.
CHECK = "fedvul check"
WHAT_REJOINING_LOSES = (
    "The site then loses what its method has kept between rounds, such as personal layers, but no round of the run"
)


class _Facts(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def stated(cls, facts: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(facts)
        except ValidationError as error:
            raise Refused(f"it states a malformed {'.'.join(map(str, error.errors()[0]['loc']))}") from error

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


class SiteFacts(_Facts):
    release: _Word = ""
    #: These two marks are random. The first is new at each start, and the second lasts as long as the site's state.
    process: _Word = ""
    state: _Word = ""
    #: The operator has said that the site's data or state is not what it joined with.
    rejoins: bool = False
    #: The run in the site's folder has ended.
    finished: bool = False
    #: The last message that the site has answered came from this start of the server, which had saved this round.
    session: _Word = ""
    saved_round: _Count | None = None
    #: The site's method keeps something from one round to the next.
    has_private_state: bool = False
    #: The backbone comes from the hub, at this commit. It is no term, since a party that has a folder knows none.
    commit: _Word = ""


class ServerFacts(_Facts):
    release: _Word = ""
    rounds: _Count | None = None
    certificate_ends: Moment | None = None
    commit: _Word = ""


class ProgressNote(_Facts):
    """A site sends this while it works on a task. It gives no number of examples."""

    #: This goes up by one whenever the model has been given more examples since the last note.
    advances: _Count = 0
    #: The site has kept a processor busy since the last note.
    busy: bool = False
    percent: Annotated[int, Field(ge=0, le=100)] | None = None


def release_remark(name: str, release: str) -> str | None:
    """Returns a sentence if another party's release is not this one."""
    if not release:
        return f"{name} runs an earlier release of fedvul, or another program. Releases can be mixed in a run."
    if release != fedvul.__version__:
        return f"{name} runs release {release} of fedvul, and this is {fedvul.__version__}. They can be mixed."
    return None
