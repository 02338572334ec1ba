"""A server's `attendance.json` records who took part in a deployment, across its restarts."""

from typing import Literal

from fedvul.core.validation import Record, Stored

Change = Literal["joined", "rejoined", "left", "returned", "dropped", "revoked", "restored"]
#: Only so many of a site's changes are kept, so that a run of months does not grow the file.
_MOST_CHANGES = 50
_WORDS = {
    "rejoined": "joined anew",
    "dropped": "was dropped",
    "revoked": "was revoked",
    "restored": "came back with an older state",
}


class AttendanceChange(Record):
    time: str
    round: int
    change: Change
    cause: str = ""

    def in_words(self, name: str) -> str:
        when = f"in round {self.round}" if self.round else "before the first round"
        return f"{name} {_WORDS.get(self.change, self.change)} {when}{f': {self.cause}' if self.cause else ''}."


class SiteAttendance(Record):
    name: str
    number: int
    #: It is empty for a site that does not state one.
    release: str = ""
    train_samples: int | None = None
    rounds_trained: int | None = None
    remarks: list[str] = []
    changes: list[AttendanceChange] = []
    #: These counts include the changes that are no longer listed.
    times: dict[Change, int] = {}

    def add(self, change: AttendanceChange) -> None:
        changes = [*self.changes, change]
        if len(changes) > _MOST_CHANGES:  # A link that keeps dropping must not crowd out the rarer changes.
            kinds = [one.change for one in changes]
            del changes[kinds.index(max(kinds, key=kinds.count))]
        self.changes = changes
        self.times = self.times | {change.change: self.times.get(change.change, 0) + 1}

    def setbacks(self) -> list[str]:
        """Returns a sentence on the latest change of each kind that has altered what the model learned from."""
        latest = {one.change: one for one in self.changes if one.change in _WORDS}
        again = {kind: f" That happened {times} times." for kind, times in self.times.items() if times > 1}
        return [one.in_words(self.name) + again.get(kind, "") for kind, one in latest.items()]


class Attendance(Stored):
    sites: dict[str, SiteAttendance] = {}
    #: For each site that has joined, this is the random mark of its state, or is empty if the site gave none.
    states: dict[str, str] = {}
    #: For each site, the server had saved this round when it sent the last message that the site has answered.
    saved_rounds: dict[str, int] = {}
