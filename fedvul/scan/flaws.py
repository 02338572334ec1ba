"""Known fixes and flows are the two kinds of evidence that name a flaw. They are gathered over a whole scan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from fedvul.scan.definitions import Located
from fedvul.scan.findings import Evidence
from fedvul.scan.parsing import Parsed
from fedvul.scan.traces import function_trace

if TYPE_CHECKING:  # A scan imports only the kinds that it uses.
    from fedvul.scan.flows import Flows, Found
    from fedvul.scan.known_fixes import KnownFixes
    from fedvul.scan.sightings import Sighting


@dataclass
class Flaws:
    fixes: "KnownFixes | None"
    flows: "Flows | None"
    partly_analysed: list[Located] = field(default_factory=list, init=False)
    _sightings: list["Sighting"] = field(default_factory=list, init=False)
    _found: list["Found"] = field(default_factory=list, init=False)

    @property
    def is_looking(self) -> bool:
        return bool(self.fixes or self.flows)

    def of_kinds_found(self) -> "Flaws":
        """Returns a new search that leaves out each kind of which this one has seen nothing."""
        return Flaws(self.fixes if self._sightings else None, self.flows if self._found else None)

    def add(self, files: Sequence[Parsed]) -> set[str]:
        """Examines more files, and returns the ids of their functions that may have a flaw."""
        sources, functions = [file.source for file in files], [file.functions for file in files]
        sightings = list(self.fixes.sightings(sources, functions)) if self.fixes and files else []
        found = list(self.flows.evidence(files, self.partly_analysed)) if self.flows and files else []
        self._sightings += sightings
        self._found += found
        return {one.place.id for one in sightings} | {place.id for place, _ in found}

    def evidence(self) -> Iterator[tuple[Located, Evidence]]:
        for place, evidence in self.fixes.evidence(self._sightings) if self.fixes else ():
            yield place, replace(evidence, trace=function_trace(place))
        if self.flows:
            yield from self.flows.with_ids(self._found)
