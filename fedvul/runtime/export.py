"""Every party writes the model and the summary at the end, whether or not it has data."""

import platform
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch

import fedvul
from fedvul.core.paging import release_pages
from fedvul.core.progress import log
from fedvul.data.fixes.signature import Signature
from fedvul.data.fixes.signature_set import as_set
from fedvul.data.selection import families_named
from fedvul.handlers.method import methods_in
from fedvul.handlers.privacy.ledger import read_ledgers
from fedvul.handlers.protocol.messages import Outcome
from fedvul.handlers.protocol.selection import BestRound
from fedvul.models.host import snapshot
from fedvul.results.against_length import AgainstLength
from fedvul.results.guarantee import Guarantee, guarantee_of
from fedvul.results.lineage import SPLIT_KEYS, TESTED, overlap_warning, warnings_of
from fedvul.results.metrics.calibration import Calibration
from fedvul.results.metrics.federatedscope import result_groups
from fedvul.results.model_folder import ModelDescription, ModelFolder
from fedvul.results.run_folder import RunFolder
from fedvul.results.summary import ChosenRound, Costs, DataFacts, Scores, Summary
from fedvul.runtime.federation import Federation
from fedvul.workers.worker import Worker


class Export:
    """An export writes the weights and loads them back, so that what the model then scores describes that file."""

    def __init__(self, federation: Federation, owner: Worker, best: BestRound, path: Path) -> None:
        self._federation, self._stage, self._best, self._folder = federation, owner.stage, best, ModelFolder(path)
        self._learner = federation.learner_of(owner.address)
        host = self._learner.host
        path.mkdir(parents=True)
        chosen = owner.frozen | best.model
        weights = snapshot({name: own for name, own in host.own.items() if name not in chosen}) | chosen
        file, self._sha256 = self._folder.write_tensors({name: own.contiguous() for name, own in weights.items()})
        release_pages()
        host.enter_stage(owner.stage)
        host.load(safetensors.torch.load_file(file))
        host.network.export_extras(path)
        self._learner.threshold = best.threshold
        if self._learner.detects:
            self._learner.calibration = Calibration.of_card({"calibration": best.calibration}, path)

    def describe(self, trained_on: DataFacts, scores: Scores) -> None:
        learner, best = self._learner, self._best
        if learner.detects and self._federation.config.distribute.role:
            trained_on = DataFacts.of(trained_on, DataFacts(languages=_agreed_languages(self._federation, trained_on)))
        description = ModelDescription(
            detects=learner.detects,
            config=learner.defining_config(),
            classes=list(learner.classes),
            threshold=best.threshold,
            fingerprints=learner.fingerprints(),
            weights_sha256=self._sha256,
            method=list(self._federation.config.federate.method),
            round=best.round,
            stage=self._stage,
            trained_on=trained_on,
            val=best.figures,
            test=scores.test,
            baselines=scores.baselines,
            versions=versions(),
            calibration=best.calibration,
            split=split_of(self._federation),
        )
        if companions := methods_in(self._federation.config.values)[len(description.method) :]:
            description.companions = list(companions)
        if lineage := self._federation.lineage:
            description.lineage = lineage
        if guarantee := _guarantee(self._federation):
            description.privacy = guarantee
        if scores.against_length:
            description.against_length = _qualified(scores.against_length, self._federation)
        self._folder.write_description(description)


def _agreed_languages(federation: Federation, own: DataFacts) -> list[str]:
    """No site sends its languages, so a party knows only its own and those that the config lists for all of them."""
    return sorted(families_named(federation.config.data.languages).union(own.languages or ())) or ["c"]


def split_of(federation: Federation) -> dict[str, Any]:
    values = {key: federation.config[key] for key in SPLIT_KEYS}
    values |= {TESTED: federation.tested_projects} if federation.tested_projects else {}
    return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items()}


def _guarantee(federation: Federation) -> Guarantee | None:
    """A personal model has none, since it is trained without noise."""
    ledgers = [] if federation.personal else read_ledgers(Path(federation.config.run.outdir))
    return guarantee_of(ledgers, (ancestor.privacy for ancestor in federation.lineage), federation.holders)


def _qualified(verdict: AgainstLength, federation: Federation) -> AgainstLength:
    """A verdict is quoted without the warnings, so it must itself say that its rows may have been trained on."""
    overlaps = overlap_warning(federation.lineage, split_of(federation))
    return verdict.model_copy(update={"may_overlap": True}) if overlaps else verdict


def add_signatures(folder: Path, signatures: Sequence[Signature] | None) -> Summary:
    """Gives the signatures to each model in the folder, and returns what the summary says of them.

    The models have been tested by now, so no score can depend on a signature.
    """
    if signatures is None:
        return Summary()
    content = as_set(signatures).as_bytes
    for description in folder.rglob("model.json"):
        ModelFolder(description.parent).add_signatures(content, len(signatures))
    return Summary(signatures=len(signatures))


def chosen_round(best: BestRound, model_sha256: str) -> ChosenRound:
    return ChosenRound(model_sha256=model_sha256, best_round=best.round, threshold=best.threshold, val=best.figures)


def outcome_facts(outcome: Outcome) -> DataFacts:
    """Returns all that the parties of a deployment know of each other's data."""
    return DataFacts(format="", synthetic=outcome.synthetic, train=outcome.train_samples)


def costs_of(history: list[dict[str, Any]]) -> Costs:
    summed = ("train_samples", "train_steps", "bytes_up", "bytes_down")
    totals = {key: sum(line[key] for line in history) for key in summed}
    totals |= {key: history[-1][key] for key in ("simulated_seconds",) if key in history[-1]}
    warm = history[1:] or history  # The first round pays for start-up.
    rate = sum(line["train_samples"] for line in warm) / sum(line["train_seconds"] for line in warm)
    return Costs(rounds=len(history), train_samples_per_s=rate, **totals)


def write_summary(federation: Federation, folder: RunFolder, summary: Summary) -> None:
    """Adds what every party knows of the run, and writes `summary.json`."""
    host = federation.host
    summary.method, summary.classes = list(federation.config.federate.method), list(federation.learner.classes)
    summary.trainable_parameters, summary.total_parameters = host.trainable_count, host.parameter_count
    summary.forward_path, summary.versions = host.network.forward_path or None, versions()
    summary.device, summary.precision = str(host.device), host.precision
    for path in (folder.model, folder.shared_model):
        if (path / "model.json").is_file():
            summary.weights_sha256 = ModelFolder(path).description().weights_sha256
    if ledgers := read_ledgers(folder.path):
        summary.privacy = ledgers
    if (guarantee := _guarantee(federation)) and all(guarantee.epsilon > one["epsilon_spent"] for one in ledgers):
        summary.lineage_privacy = guarantee
    if summary.against_length:
        summary.against_length = _qualified(summary.against_length, federation)
    for warning in warnings_of(federation.lineage, split_of(federation), guarantee):
        log.warning("%s", warning)
        summary.warnings = [*(summary.warnings or ()), warning]
    if not federation.learner.detects:  # A detector's `f1` is not what FederatedScope means by it.
        summary = summary.model_copy(update=result_groups(summary.test, summary.clients))
    summary.write(folder.summary)


@cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "transformers", "peft", "numpy")}
    return {"fedvul": fedvul.__version__, "python": platform.python_version(), **libraries}
