"""Assessments become a summary's test figures, overall and for each client, with the predictions behind them."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from fedvul.core.progress import log
from fedvul.models.tasks.assessment import Assessment
from fedvul.results.metrics.breakdowns import UNKNOWN_CWE, first_cwe
from fedvul.results.metrics.fairness import aligned, fairness, gap, mean_figures
from fedvul.results.metrics.figures import Figures
from fedvul.results.metrics.verdicts import mean_verdict
from fedvul.results.summary import ChosenRound, ClientResults, TestResults
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.machine import torch_settings

#: Outputs beyond this many are a vocabulary, and not classes worth listing for every client.
_MOST_CLASSES = 200


def pooled(
    experiment: Experiment, assessment: Assessment, choices: Mapping[int, ChosenRound]
) -> tuple[TestResults, pa.Table]:
    """Takes one assessment of the whole test split. Clients that have models of their own are in `choices`."""
    if warning := assessment.collapse():
        log.warning("%s", warning)
    test_rows = experiment.samples.rows_of("test")
    positions = {client: np.searchsorted(test_rows, share.test) for client, share in experiment.shares.items()}
    owners, figures = np.zeros(len(test_rows), np.int64), {}
    results = TestResults.of(assessment.overall(), TestResults(unseen=None))
    with torch_settings(threads=1):  # For a client's few rows, more would only wait for each other.
        for client, rows in positions.items():
            owners[rows] = client
            figures[client] = assessment.for_problem(experiment.federation.problem_for(client)).figures(rows)
    results.clients = _client_results(experiment, figures, choices)
    for entry in results.clients:
        if length := assessment.length_figures(positions[entry.client]):
            entry.length = length
    seen = [entry for entry in results.clients if not entry.unseen]
    results.fairness = fairness([entry.test for entry in seen], [entry.test_samples for entry in seen])
    if experiment.unseen:
        groups = ([entry.client for entry in seen], sorted(experiment.unseen))
        results.unseen = _compared(
            *(assessment.figures(np.concatenate([positions[at] for at in own])) for own in groups)
        )
    return results, assessment.table().append_column("client", pa.array(owners))


def averaged(
    experiment: Experiment, assessments: Mapping[int, Assessment], choices: Mapping[int, ChosenRound]
) -> tuple[TestResults, pa.Table]:
    """Takes an assessment for each client. Detectors of one task must have been scored on the same rows."""
    if collapsed := [client for client, own in assessments.items() if own.collapse()]:
        log.warning("The models of these clients predict one class for every function: %s.", str(collapsed)[1:-1])
    clients = _client_results(experiment, {client: own.figures() for client, own in assessments.items()}, choices)
    seen, held_out = ([entry.test for entry in clients if entry.unseen == wanted] for wanted in (False, True))
    results = TestResults(test=mean_figures(seen), baselines={}, per_cwe={}, pairs=None, clients=clients)
    results.fairness = fairness(seen, [1] * len(seen))
    results.unseen = _compared(results.test, mean_figures(held_out)) if held_out else None
    if any(map(experiment.federation.has_own_task, assessments)):
        results.own_models = "mean"
    if not any(map(experiment.federation.has_own_task, experiment.shares)):
        first, *_ = each = [own.overall() for own in assessments.values()]
        results.baselines = first.baselines
        if verdict := mean_verdict([own.against_length for own in each]):
            results.against_length = verdict
        results.per_cwe = {cwe: mean_figures([own.per_cwe[cwe] for own in each]) for cwe in first.per_cwe}
        results.pairs = first.pairs and mean_figures([own.pairs or {} for own in each])
    tables = (
        own.table().append_column("client", pa.array(np.full(len(own.labels), client)))
        for client, own in assessments.items()
    )
    return results, pa.concat_tables(tables, promote_options="permissive")


def _compared(seen: Figures, unseen: Figures) -> dict[str, Figures]:
    return {"seen": seen, "unseen": unseen, "gap": gap(seen, unseen)}


def _client_results(
    experiment: Experiment, figures: dict[int, Figures], choices: Mapping[int, ChosenRound]
) -> list[ClientResults]:
    entries = []
    for client, test in zip(figures, aligned(list(figures.values())), strict=True):
        share = experiment.shares[client]
        entry = ClientResults(
            client=client, name=share.name, unseen=client in experiment.unseen, test=test,
            train_samples=len(share.train), val_samples=len(share.val), test_samples=len(share.test),
        )  # fmt: skip
        _count_classes(experiment, entry)
        entries.append(ClientResults.of(entry, choices[client]) if client in choices else entry)
    return entries


def _count_classes(experiment: Experiment, entry: ClientResults) -> None:
    """Counts a client's training rows by class, and by first CWE where the classes do not already say that."""
    rows, classes = experiment.shares[entry.client].train, experiment.federation.learner_of(entry.client).classes
    labels = experiment.labels[rows]
    if labels.ndim > 1 or labels.dtype.kind not in "iu" or not 1 < len(classes) <= _MOST_CLASSES:
        return
    entry.train_classes = {name: int(np.count_nonzero(labels == label)) for label, name in enumerate(classes)}
    if experiment.config.data.task == "binary":
        cwes = Counter(map(first_cwe, experiment.samples.table["cwes"].take(rows[labels > 0]).to_pylist()))
        if cwes.keys() - {UNKNOWN_CWE}:
            entry.train_cwes = dict(cwes.most_common())
