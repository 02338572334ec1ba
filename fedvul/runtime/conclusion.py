"""After the last round: export the chosen model, score the test split with it, and write the summary."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fedvul.core import tensors
from fedvul.core.codec import decode
from fedvul.core.messages import SERVER, Message
from fedvul.core.progress import track
from fedvul.core.storage import replacing
from fedvul.data.items import ItemTable
from fedvul.data.samples import SPLITS
from fedvul.handlers.personal.base import own_model, personal_methods
from fedvul.handlers.protocol.messages import NextStage
from fedvul.handlers.protocol.selection import BestRound
from fedvul.models.tasks.assessment import Assessment, CountedAssessment, joined
from fedvul.results.run_folder import RunFolder
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.export import Export, chosen_round, costs, write_summary
from fedvul.runtime.flops import flops_per_sample
from fedvul.runtime.jobs import Outbox
from fedvul.runtime.summary import Results, averaged, pooled
from fedvul.workers.client import Client
from fedvul.workers.server import Server
from fedvul.workers.worker import Worker


def conclude(
    experiment: Experiment, server: Server, best: BestRound, records: Mapping[int, bytes], folder: RunFolder
) -> dict[str, Any]:
    """`records` are the clients' states, which hold any models of their own."""
    with replacing(folder.model) as side:
        if experiment.isolated:
            results, predictions = _conclude_isolated(experiment, server, records, side)
        elif experiment.personal:
            results, predictions = _conclude_personal(experiment, server, best, records, side)
        else:
            results, predictions = _conclude_shared(experiment, server, best, side)
    results |= costs(folder.history()) | {"flops_per_sample": flops_per_sample(experiment)}
    return write_results(experiment, results, predictions, folder)


def write_results(
    experiment: Experiment, results: dict[str, Any], predictions: pa.Table, folder: RunFolder
) -> dict[str, Any]:
    with replacing(folder.predictions) as side:
        pq.write_table(predictions, side)
    data = {"data_sha256": experiment.data_sha256, "data": data_facts(experiment)}
    if experiment.audit_warnings is not None:
        results = results | {"warnings": experiment.audit_warnings}
    return write_summary(experiment, results | data, folder)


def _conclude_shared(experiment: Experiment, server: Server, best: BestRound, folder: Path) -> Results:
    results, predictions = pooled(experiment, export_and_test(experiment, server, best, folder), {})
    return chosen_round(best, server.model_sha256(server.model)) | results, predictions


def _conclude_personal(
    experiment: Experiment, server: Server, shared: BestRound, records: Mapping[int, bytes], folder: Path
) -> Results:
    """Each test row is scored by the model of the client that holds it."""
    alternatives = [model for method in personal_methods(server.methods) for model in method.alternatives()]
    assessments, choices = {}, {}
    for address, share in track(experiment.shares.items(), "Exporting", len(experiment.shares)):
        client = _restored(experiment, address, records)
        client.receive(Message(SERVER, address, server.round, server.time, NextStage(server.stage, server.frozen)))
        best = own_model(client, shared, alternatives)
        assessments[address] = export_and_test(experiment, client, best, folder / f"client_{address}", rows=share.test)
        choices[address] = chosen_round(best, client.model_sha256(best.model))
    if mixed := any(map(experiment.has_own_task, assessments)):
        results, predictions = averaged(experiment, assessments, choices)
    else:
        rows = [share.test for share in experiment.shares.values()]
        whole = joined(list(assessments.values()), rows, experiment.samples, experiment.problem)
        results, predictions = pooled(experiment, whole, choices)
    own = {"model_sha256": server.model_sha256(server.model), "own_models": "mean" if mixed else "pooled"}
    return own | _chosen_by_each(choices) | results, predictions


def _conclude_isolated(experiment: Experiment, server: Server, records: Mapping[int, bytes], folder: Path) -> Results:
    """Every client's own detector is scored on the common test split; any other model, on the client's own share."""
    assessments = {}
    choices: dict[int, dict[str, Any]] = {}
    for address in experiment.clients:
        client, own_rows = _restored(experiment, address, records), experiment.shares[address].test
        best = client.methods[0].best
        if not best.round:  # the run was ended before any validation
            best.consider(server.round, client.problem.judge({}), client.private, experiment.settings.early_stop)
        rows = own_rows if isinstance(experiment.samples, ItemTable) else None
        assessments[address] = export_and_test(experiment, client, best, folder / f"client_{address}", rows=rows)
        own_test = experiment.assess(own_rows, address).figures()
        choices[address] = chosen_round(best, client.model_sha256(client.private)) | {"own_test": own_test}
    results, predictions = averaged(experiment, assessments, choices)
    combined = tensors.combined_sha256(choice["model_sha256"] for choice in choices.values())
    results |= {"own_models": "mean"} if any(map(experiment.has_own_task, assessments)) else {}
    return {"model_sha256": combined} | _chosen_by_each(choices) | results, predictions


def _restored(experiment: Experiment, address: int, records: Mapping[int, bytes]) -> Client:
    client = experiment.make_client(address, Outbox())
    if record := records.get(address):
        client.restore(decode(record))
    return client


def _chosen_by_each(choices: dict[int, dict[str, Any]]) -> dict[str, Any]:
    return {"best_round": max(choice["best_round"] for choice in choices.values()), "threshold": None, "val": None}


def export_and_test(
    experiment: Experiment,
    owner: Worker,
    best: BestRound,
    folder: Path,
    trained_on: dict[str, Any] | None = None,
    rows: np.ndarray | None = None,
) -> Assessment | CountedAssessment:
    export = Export(experiment, owner, best, folder)
    assessment = experiment.assess(experiment.samples.rows_of("test") if rows is None else rows, owner.address)
    facts = data_facts(experiment) | {"test": len(assessment.labels)} | (trained_on or {})
    export.describe(facts, assessment.figures(), assessment.baselines())
    return assessment


def data_facts(experiment: Experiment) -> dict[str, Any]:
    samples = experiment.samples
    return {
        "format": samples.format,
        "synthetic": samples.synthetic,
        **{split: len(samples.rows_of(split)) for split in SPLITS},
        "rejected": sum(samples.rejected.values()),
        "cut_share": float(experiment.features.cut.mean()),
    }
