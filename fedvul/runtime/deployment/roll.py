"""The roll is the server's record of its sites' comings and goings."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedvul.results.attendance import Attendance, AttendanceChange, Change, SiteAttendance
from fedvul.results.status.reading import rounds_trained
from fedvul.results.status.wording import moment


class Roll:
    """Only the main thread changes it, while the threads of the streams and of the status read it."""

    def __init__(self, file: Path) -> None:
        saved = Attendance.read(file) if file.exists() else Attendance()
        self._file, self._sites, self._states = file, saved.sites, saved.states
        self._rounds, self._is_saved = saved.saved_rounds, True

    def state_of(self, name: str) -> str | None:
        """Returns the mark of the state with which a site has joined, or None if it has not."""
        return self._states.get(name)

    def keep_state(self, name: str, mark: str) -> None:
        self._is_saved &= self._states.get(name) == mark
        self._states[name] = mark

    def round_of(self, name: str) -> int:
        """Returns the round that had been saved at a site's last answer. A site that knows less has an older state."""
        return self._rounds.get(name, 0)

    def keep_round(self, name: str, round: int) -> None:
        self._is_saved &= self.round_of(name) == round
        self._rounds[name] = round

    def find(self, name: str) -> SiteAttendance | None:
        return self._sites.get(name)

    def site(self, name: str, number: int) -> SiteAttendance:
        """Returns a site's entry, to be changed."""
        self._is_saved = False
        return self._sites.setdefault(name, SiteAttendance(name=name, number=number))

    def note(self, name: str, number: int, round: int, change: Change, cause: str = "") -> AttendanceChange:
        self.site(name, number).add(entry := AttendanceChange(time=moment(time.time()), round=round, change=change))
        entry.cause = cause
        return entry

    def save(self) -> None:
        if not self._is_saved:
            Attendance(sites=self._sites, states=self._states, saved_rounds=self._rounds).write(self._file)
            self._is_saved = True

    def summary(self, roster: Mapping[int, str], history: Sequence[Mapping[str, Any]]) -> list[SiteAttendance]:
        trained = rounds_trained(history)
        never = {name: SiteAttendance(name=name, number=number) for number, name in roster.items()}
        sites = sorted((never | self._sites).values(), key=lambda site: site.number)
        return [site.model_copy(update={"rounds_trained": trained[site.number]}) for site in sites]
