"""The test figures of a summary, overall and for each client, and the predictions behind them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from fedvul.core.progress import log
from fedvul.data.items import ItemTable
from fedvul.data.samples import SPLITS
from fedvul.models.tasks.assessment import Assessment, CountedAssessment, fairness, unseen_gap
from fedvul.results.metrics.breakdowns import UNKNOWN_CWE, first_cwe
from fedvul.results.metrics.fairness import aligned, gap, mean_figures
from fedvul.results.metrics.figures import Figures
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.machine import torch_settings

Results = tuple[dict[str, Any], pa.Table]
#: What is to be said of each client's own model, if it has one.
Choices = Mapping[int, dict[str, Any]]


def pooled(experiment: Experiment, assessment: Assessment | CountedAssessment, choices: Choices) -> Results:
    """From one assessment of the whole test split."""
    if warning := assessment.collapse():
        log.warning("%s", warning)
    test_rows = experiment.samples.rows_of("test")
    positions = {client: np.searchsorted(test_rows, share.test) for client, share in experiment.shares.items()}
    owners, figures = np.zeros(len(test_rows), np.int64), {}
    with torch_settings(threads=1):  # for a client's few rows, more would only wait for each other
        for client, rows in positions.items():
            owners[rows] = client
            figures[client] = replace(assessment, problem=experiment.problem_for(client)).figures(rows)
    clients = _client_entries(experiment, figures, choices)
    seen = [entry for entry in clients if not entry["unseen"]]
    results = {
        "test": assessment.figures(),
        "baselines": assessment.baselines(),
        **assessment.breakdowns(),
        "fairness": fairness([entry["test"] for entry in seen], [entry["test_samples"] for entry in seen]),
        "unseen": unseen_gap(assessment, positions, experiment.unseen) if experiment.unseen else None,
        "clients": clients,
    }
    return results, assessment.table().append_column("client", pa.array(owners))


def averaged(
    experiment: Experiment, assessments: Mapping[int, Assessment | CountedAssessment], choices: Choices
) -> Results:
    """From an assessment for each client. Detectors of one task must have been scored on the same rows."""
    if collapsed := [client for client, own in assessments.items() if own.collapse()]:
        log.warning("The models of these clients predict one class for every function: %s.", str(collapsed)[1:-1])
    clients = _client_entries(experiment, {client: own.figures() for client, own in assessments.items()}, choices)
    seen, held_out = ([entry["test"] for entry in clients if entry["unseen"] == wanted] for wanted in (False, True))
    test = mean_figures(seen)
    results: dict[str, Any] = {"test": test, "baselines": {}, "per_cwe": {}, "pairs": None}
    results |= {"fairness": fairness(seen, [1] * len(seen)), "unseen": None, "clients": clients}
    if held_out:
        results["unseen"] = {"seen": test, "unseen": (unseen := mean_figures(held_out)), "gap": gap(test, unseen)}
    if not any(map(experiment.has_own_task, experiment.shares)):
        results |= _mean_breakdowns(list(assessments.values()))
    tables = (
        own.table().append_column("client", pa.array(np.full(len(own.labels), client)))
        for client, own in assessments.items()
    )
    return results, pa.concat_tables(tables, promote_options="permissive")


def _mean_breakdowns(assessments: list[Assessment | CountedAssessment]) -> dict[str, Any]:
    each = [own.breakdowns() for own in assessments]
    return {
        "baselines": assessments[0].baselines(),
        "per_cwe": {cwe: mean_figures([own["per_cwe"][cwe] for own in each]) for cwe in each[0]["per_cwe"]},
        "pairs": each[0]["pairs"] and mean_figures([own["pairs"] for own in each]),
    }


def _client_entries(experiment: Experiment, figures: dict[int, Figures], choices: Choices) -> list[dict[str, Any]]:
    tests = zip(figures, aligned(list(figures.values())), strict=True)
    return [_client_entry(experiment, client) | choices.get(client, {}) | {"test": test} for client, test in tests]


def _client_entry(experiment: Experiment, client: int) -> dict[str, Any]:
    share = experiment.shares[client]
    sizes = {f"{split}_samples": len(getattr(share, split)) for split in SPLITS}
    entry = {"client": client, "name": share.name, "unseen": client in experiment.unseen}
    return entry | sizes | holdings(experiment, client)


#: Outputs beyond this many are a vocabulary, and not classes worth listing for every client.
_MOST_CLASSES = 200


def holdings(experiment: Experiment, client: int) -> dict[str, dict[str, int]]:
    """Counts by class, and by first CWE where the classes do not already say that."""
    rows, classes = experiment.shares[client].train, experiment.learner_of(client).classes
    labels = experiment.labels[rows]
    if labels.ndim > 1 or labels.dtype.kind not in "iu" or not 1 < len(classes) <= _MOST_CLASSES:
        return {}
    found = {"train_classes": {name: int(np.count_nonzero(labels == label)) for label, name in enumerate(classes)}}
    if experiment.config["data.task"] == "binary" and not isinstance(experiment.samples, ItemTable):
        cwes = Counter(map(first_cwe, experiment.samples.table["cwes"].take(rows[labels > 0]).to_pylist()))
        if cwes.keys() - {UNKNOWN_CWE}:
            found["train_cwes"] = dict(cwes.most_common())
    return found
