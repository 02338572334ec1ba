"""A suspect is a function with evidence against it, before it is ranked and described as a finding."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from fedvul.scan.definitions import Located
from fedvul.scan.findings import Evidence, Mark, Priority, Problem, evidence_id
from fedvul.scan.formats.sentences import spelt
from fedvul.scan.model import Assessment
from fedvul.scan.options import MODEL


@dataclass
class Suspect:
    place: Located
    assessment: Assessment | None = None
    flaws: list[Evidence] = field(default_factory=list)  # known fixes, and then flows
    is_flagged: bool = False  # by the model, and not held back
    is_under_threshold: bool = False  # and so a finding only if it fits a budget
    priority: Priority | None = None

    @property
    def lines(self) -> int:
        return line_count(self.place)

    @property
    def model_ids(self) -> list[str]:
        """Gives the id of the model's evidence, and then any other by which a baseline holds it back."""
        if self.is_under_threshold:  # It has an id of its own, so a baseline cannot hide its rise over the threshold.
            return [evidence_id(self.place.id, "under-threshold"), self.place.id]
        return [self.place.id] if self.is_flagged else []

    @property
    def ids(self) -> list[str]:
        return [evidence.id for evidence in self.flaws] + self.model_ids

    @property
    def marks(self) -> list[Mark]:
        place = (self.place.id, spelt(self.place.file), self.place.definition.name)
        flaws = [Mark(one.id, one.kind, *place, one.trace) for one in self.flaws]
        return flaws + [Mark(name, MODEL, *place, None) for name in self.model_ids]

    def without(self, ids: set[str]) -> "Suspect":
        rest = replace(self, flaws=[evidence for evidence in self.flaws if evidence.id not in ids])
        return rest if ids.isdisjoint(self.model_ids) else replace(rest, is_flagged=False, is_under_threshold=False)


def line_count(place: Located) -> int:
    return place.definition.last_line - place.definition.first_line + 1


def by_rank(suspects: list[Suspect]) -> list[Suspect]:
    """Known fixes come first, with the functions of one problem together. Flows follow, and then the model's."""
    order = {problem: at for at, problem in enumerate(_closest_first(suspects))}

    def rank(suspect: Suspect) -> tuple[float, float]:
        places = [order[evidence.fix.problem] for evidence in suspect.flaws if evidence.fix]
        if places:
            return min(places), 0
        if suspect.flaws or not suspect.assessment:
            return len(order), -max(evidence.flow.probability for evidence in suspect.flaws if evidence.flow)
        return len(order) + 1, -suspect.assessment.deciding.score

    return sorted(suspects, key=rank)


def strongest(ranked: list[Suspect], count: int) -> list[Suspect]:
    """Keeps `count` of them, or all for 0. Each problem gets a place before any gets a second."""
    taken: Counter[str] = Counter()
    turns = []
    for suspect in ranked:
        problems = [evidence.fix.problem for evidence in suspect.flaws if evidence.fix]
        turns.append(min((taken[problem] for problem in problems), default=len(ranked)))
        taken.update(problems)
    return [ranked[at] for at in sorted(sorted(range(len(ranked)), key=turns.__getitem__)[: count or None])]


def _closest_first(suspects: list[Suspect]) -> list[str]:
    """Orders the problems by whether an advisory names them, and then by their closest match."""
    found = [(not one.cves, -one.fix.closeness, one.fix.problem) for own in suspects for one in own.flaws if one.fix]
    return list(dict.fromkeys(problem for _, _, problem in sorted(found)))


def problems_of(suspects: list[Suspect]) -> list[Problem]:
    cves: dict[str, dict[str, None]] = defaultdict(dict)
    findings = defaultdict(list)
    for suspect in suspects:
        for evidence in suspect.flaws:
            if evidence.fix:
                cves[evidence.fix.problem].update(dict.fromkeys(evidence.cves))
                findings[evidence.fix.problem].append(suspect.place.id)
    return [Problem(name, list(cves[name]), findings[name]) for name in _closest_first(suspects)]
