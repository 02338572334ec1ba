"""Once its link is closed, a site sets the federated model beside the others that it could use. Nothing is sent."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from fedvul.core.errors import FedvulError
from fedvul.core.progress import log, quiet
from fedvul.core.storage import remove
from fedvul.core.validation import Stored
from fedvul.data.fixes import SIGNATURE_FILE, in_either_format
from fedvul.data.fixes.signature import Signature
from fedvul.data.fixes.signature_set import SignatureSet
from fedvul.data.samples import Samples
from fedvul.results.joining import ALONE, FEDERATED, PREVIOUS, JoiningResults
from fedvul.results.lineage import overlap_warning
from fedvul.results.metrics.length import Rows
from fedvul.results.metrics.rankings import compare_rankings
from fedvul.results.model_folder import ModelFolder
from fedvul.results.run_folder import RunFolder
from fedvul.runtime.deployment.alone import train_alone
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.export import split_of
from fedvul.runtime.starting_model import StartingModel
from fedvul.scan.detector import load


class PendingComparison(Stored):
    """This file exists from when a site has the final model until it has compared it."""

    client: int  #: the number that the server gave the site


def compare_models(experiment: Experiment, folder: RunFolder) -> None:
    """Adds the answer to the site's summary. A model that fails is left out, since the federated one is safe by now."""
    address, summary = PendingComparison.read(folder.pending_comparison).client, folder.read_summary()
    problem, samples = experiment.federation.problem_for(address), experiment.samples
    test = samples.where((samples.column("split") == "test") & problem.knows(problem.labels_of(samples)))
    models, notes = {FEDERATED: (folder.model, _test_scores(folder))}, []
    lineage = experiment.federation.lineage
    try:
        starts = (StartingModel.read(path) for path in (folder.alone_start, folder.starting_model) if path.exists())
        own = train_alone(experiment, address, summary.rounds, alone := RunFolder(folder.trained_alone), starts)
        models[ALONE], lineage = (alone.model, _test_scores(alone)), [*lineage, *own]
        if lineage:
            start = f"model {own[-1].name}" if own else "scratch"
            notes.append(f"Training alone started from {start}, and has nothing that a deployment learned.")
    except FedvulError as error:
        notes.append(f"Training alone failed: {error}")
    if previous := next((path for path in (folder.previous_model, folder.starting_model) if path.exists()), None):
        try:
            models[PREVIOUS] = previous, _scores_of(previous, experiment, test)
        except FedvulError as error:
            notes.append(f"The previous model is left out: {error}")
        lineage = [*lineage, *StartingModel.read(previous).lineage]
    if ALONE in models and summary.privacy:
        notes.append("Training alone used no noise and spent no budget, so keep that model at this site.")
    found = compare_rankings(Rows.of(test), {name: scores for name, (_, scores) in models.items()})
    for name, (path, _) in models.items():
        found.rankings[name].folder = path.relative_to(folder.path).as_posix()
    found.notes, found.may_overlap = notes, bool(overlap_warning(lineage, split_of(experiment.federation)))
    if summary.signatures is not None:
        _count_fixes(found, experiment, folder)
    summary.joining = found
    summary.write(folder.summary)
    remove(folder.pending_comparison)


def _test_scores(run: RunFolder) -> np.ndarray:
    return pq.ParquetFile(run.predictions).read(["score"], use_threads=False)["score"].to_numpy()


def _scores_of(model: Path, experiment: Experiment, test: Samples) -> np.ndarray:
    config, saved = experiment.config, ModelFolder(model).description().config
    alike = saved.get("model.type") == config.model.type  # Its backbone may have moved since.
    pretrained, device = config.model.pretrained if alike else None, str(experiment.federation.host.device)
    log.info("Scoring the previous model.")
    return load(model, pretrained=pretrained, device=device).score(test.codes())


def _count_fixes(found: JoiningResults, experiment: Experiment, folder: RunFolder) -> None:
    with quiet():
        own = [signature for sent in experiment.fixes.values() for signature in sent.unpacked("this site")]
    known = set(map(_content, own))
    united = SignatureSet.read(in_either_format(folder.model / SIGNATURE_FILE))
    gained = [one for one in united if _content(one) not in known]
    found.signatures_gained = len(gained)
    found.problems_gained = len({one.problem for one in gained} - {one.problem for one in own})


def _content(signature: Signature) -> tuple[object, ...]:
    """Identifies a signature by fields that uniting leaves as they are."""
    return signature.name, tuple(signature.wordings), tuple(signature.ids)
