"""The sections of a page, in order. A section is a function that gives None when its data is not there."""

from functools import partial

from fedvul.results.report.blocks import Section
from fedvul.results.report.folders import Runs
from fedvul.results.report.sections import study
from fedvul.results.report.sections.clients import clients
from fedvul.results.report.sections.contents import contents, sent, settings
from fedvul.results.report.sections.costs import costs
from fedvul.results.report.sections.data import audit, holdings
from fedvul.results.report.sections.learning import learning
from fedvul.results.report.sections.part import part, part_up_close
from fedvul.results.report.sections.privacy import leakage, privacy_budget
from fedvul.results.report.sections.scores import mistakes, scores, weaknesses
from fedvul.results.report.sections.verdict import verdict
from fedvul.results.report.study_folder import Study

OF_RUNS = (
    verdict,
    contents,
    learning,
    clients,
    scores,
    weaknesses,
    mistakes,
    holdings,
    audit,
    privacy_budget,
    leakage,
    costs,
    sent,
    settings,
)


def of_runs(runs: Runs) -> list[partial[Section | None]]:
    return [partial(section, runs) for section in OF_RUNS]


def of_study(subject: Study) -> list[partial[Section | None]]:
    return [
        *(partial(section, subject) for section in (study.verdict, study.unfinished_runs)),
        *(partial(section, each) for each in subject.parts for section in (part, part_up_close)),
        *(partial(section, subject) for section in (study.audit, study.settings)),
    ]
