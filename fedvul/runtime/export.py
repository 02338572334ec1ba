"""What every party writes at the end, with or without data: the model and the summary."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import fedvul
from fedvul.core.storage import write_json
from fedvul.handlers.privacy.ledger import read_ledgers
from fedvul.handlers.protocol.selection import BestRound
from fedvul.models.host import snapshot
from fedvul.results import model_folder, run_folder
from fedvul.results.metrics.federatedscope import result_groups
from fedvul.results.metrics.figures import Figures
from fedvul.results.run_folder import RunFolder
from fedvul.runtime.federation import Federation
from fedvul.scan.detector import Detector
from fedvul.workers.worker import Worker


class Export:
    """Writes the weights and loads them back, so that what the detector then scores describes that file."""

    def __init__(self, federation: Federation, owner: Worker, best: BestRound, folder: Path) -> None:
        self._federation, self._stage, self._best, self._folder = federation, owner.stage, best, folder
        self._learner = federation.learner_of(owner.address)
        host = self._learner.host
        folder.mkdir(parents=True)
        self._sha256 = model_folder.write_weights(folder, snapshot(host.own) | owner.frozen | best.model)
        host.enter_stage(owner.stage)
        host.load(model_folder.read_weights(folder, self._sha256))
        host.network.export_extras(folder)
        self._learner.threshold = best.threshold

    def describe(self, trained_on: dict[str, Any], test: Figures, baselines: dict[str, Figures]) -> None:
        learner, best = self._learner, self._best
        description = {
            "detects": isinstance(learner, Detector),
            "config": learner.defining_config(),
            "classes": learner.classes,
            "threshold": best.threshold,
            "fingerprints": learner.fingerprints(),
            "weights_sha256": self._sha256,
            "method": self._federation.settings.method,
            "round": best.round,
            "stage": self._stage,
            "trained_on": trained_on,
            "val": best.figures,
            "test": test,
            "baselines": baselines,
            "versions": _versions(),
            "calibration": best.calibration,
        }
        model_folder.write_description(self._folder, description)


def chosen_round(best: BestRound, model_sha256: str) -> dict[str, Any]:
    return {"model_sha256": model_sha256, "best_round": best.round, "threshold": best.threshold, "val": best.figures}


def costs(history: list[dict[str, Any]]) -> dict[str, Any]:
    totals = {
        key: sum(line[key] for line in history) for key in ("train_samples", "train_steps", "bytes_up", "bytes_down")
    }
    warm = history[1:] or history  # the first round pays for start-up
    rate = sum(line["train_samples"] for line in warm) / sum(line["train_seconds"] for line in warm)
    totals |= {key: history[-1][key] for key in ("simulated_seconds",) if key in history[-1]}
    return {"rounds": len(history), "train_samples_per_s": rate, **totals}


def write_summary(federation: Federation, results: dict[str, Any], folder: RunFolder) -> dict[str, Any]:
    host = federation.host
    summary = {
        "format_version": run_folder.FORMAT_VERSION,
        **results,
        "method": list(federation.settings.method),
        "classes": list(federation.learner.classes),
        "trainable_parameters": host.trainable_count,
        "total_parameters": host.parameter_count,
        "forward_path": host.network.forward_path or None,
        "device": str(host.device),
        "precision": host.precision,
        "versions": _versions(),
    }
    if ledgers := read_ledgers(folder.path):
        summary["privacy"] = ledgers
    if not isinstance(federation.learner, Detector):  # a detector's `f1` is not what FederatedScope means by it
        summary |= result_groups(summary["test"], summary["clients"])
    write_json(folder.summary, summary)
    return summary


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "transformers", "peft", "numpy")}
    return {"fedvul": fedvul.__version__, "python": platform.python_version(), **libraries}
