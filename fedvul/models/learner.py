"""A learner is a network with its pre-processing and its task, for any kind of data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from fedvul.core import tensors
from fedvul.core.progress import log, quiet, track
from fedvul.core.streams import stream_seed
from fedvul.data.features import Features, cached_features, featurize
from fedvul.data.pairing import fixed_texts, holds_own_fix
from fedvul.data.samples import Samples
from fedvul.models.base import Output
from fedvul.models.batch import Examples
from fedvul.models.config import ModelConfig
from fedvul.models.devices import precision_on
from fedvul.models.host import ModelHost
from fedvul.models.lines.head import LineHead
from fedvul.models.mixture import build_network
from fedvul.models.tasks.assessment import Assessment, DetectorAssessment
from fedvul.models.tasks.detection import Detection, vulnerability_scores
from fedvul.models.tasks.problem import Problem
from fedvul.results.metrics.calibration import Calibration

_FUNCTIONS_A_STEP = 256


class Learner:
    def __init__(self, config: ModelConfig, classes: Sequence[str], device: torch.device) -> None:
        scheme = config.make_scheme()
        self.model = config.make_model()  #: the plug-in that `model.type` names
        self.model.check(scheme)
        if self.model.cpu_only_because and device.type != "cpu":
            log.warning("model.type %s runs on the CPU, since %s.", self.model.name, self.model.cpu_only_because)
            device = torch.device("cpu")
        self.model.expect_precision(precision := precision_on(device, config.train.precision))
        self.classes = tuple(classes)  #: the names of the network's outputs, in order
        #: Under a binary task, a function counts as vulnerable from this score.
        self.threshold: float | None = None
        #: This is None if the export is older than calibration, or its validation data lacked a class.
        self.calibration: Calibration | None = None
        self.problem: Problem = config.make_problem(classes)
        #: This is true of a model that finds vulnerabilities in source code.
        self.detects = isinstance(self.problem, Detection)
        self.representation = config.make_representation()  #: how source text is shown to the model
        self.encoder: Any = self.model.encoder(scheme) if self.model.reads in ("text", "graph") else None
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(stream_seed(config.seed, "initial model"))
            network = build_network(self.model, scheme, len(classes))
        if config.train.gradient_checkpointing:
            network.enable_checkpointing()
        if config.lines.head:
            network.line_head = LineHead(config.lines.bits, config.lines.gain)
        #: The host holds the network and its tensors.
        self.host = ModelHost(network, device, precision, len(self.model.stages))
        self.model_config = config.with_values(self.model.resolved())

    def features(self, samples: Samples) -> Features:
        """Returns each row as the network reads it. The features of source code are cached."""
        if samples.is_code:
            return cached_features(samples, self.representation, self.encoder)
        return self.item_features(list(samples.inputs()), np.arange(len(samples)))

    def item_features(self, inputs: Any, positions: np.ndarray) -> Features:
        """Returns the features of a data set's `inputs` at these positions."""
        chosen = [inputs[position] for position in positions]
        if self.encoder:
            return featurize(chosen, self.representation, self.encoder)
        return Features.of_inputs(self.model.prepare(chosen, self.host.network))

    def infer(self, data: Examples) -> Output:
        """Runs the network on any number of examples."""
        nothing = torch.empty(0, len(self.classes))
        if len(data) and not self.detects:
            return self.host.infer(data)
        # A corpus of code can be large, so it goes in steps that show progress and keep only the logits.
        starts = range(0, len(data), _FUNCTIONS_A_STEP)
        steps = (np.arange(at, min(at + _FUNCTIONS_A_STEP, len(data))) for at in track(starts, "Scoring", len(starts)))
        logits = torch.cat([nothing, *(self.host.infer(data.take(step)).logits for step in steps)])
        return Output(logits, logits)

    def assess(
        self, samples: Samples, features: Features, rows: np.ndarray, labels: np.ndarray | None = None
    ) -> Assessment:
        """Returns exact results on those of `rows` whose class this model knows. Every row's `labels` may be given."""
        labels = self.problem.labels_of(samples) if labels is None else labels
        keep, rows = np.zeros(len(samples), bool), np.asarray(rows, np.int64)
        keep[rows] = self.problem.knows(labels[rows])
        data = Examples(features, labels, np.flatnonzero(keep))
        assessment = self.problem.assessment_of(samples.where(keep), data, self.infer(data), self.threshold)
        if isinstance(assessment, DetectorAssessment):
            assessment = replace(assessment, fix_scores=self._fix_scores(assessment.samples))
        return assessment.calibrated(self.calibration) if self.calibration else assessment

    def _fix_scores(self, samples: Samples) -> np.ndarray:
        scores = np.full(len(samples), np.nan)
        if (holders := holds_own_fix(samples)).any():
            with quiet():  # A second report on parsing would be taken for the data's.
                features = self.features(fixed_texts(samples.where(holders)))
            fixes = Examples(features, np.zeros(len(features), np.int64), np.arange(len(features)))
            scores[holders] = vulnerability_scores(self.infer(fixes).logits)
        return scores

    def fingerprints(self) -> dict[str, str]:
        """Identifies the tokenizer and the backbone, which an export relies on and does not contain."""
        # A sample of each tensor, rounded as a GPU would hold it, is quick and the same on every device.
        # A quantised layer is known by its scales, since a library's upgrade could round a code the other way.
        flat = {name: one.detach().flatten() for name, one in self.host.backbone.items() if one.is_floating_point()}
        sample = {name: values[:: max(1, len(values) // 257)].bfloat16().contiguous() for name, values in flat.items()}
        return {"tokenizer": self.encoder.fingerprint() if self.encoder else "", "backbone": tensors.sha256([sample])}

    def defining_config(self) -> dict[str, Any]:
        """Returns the keys that rebuild this model, with their values."""
        return self.model_config.defining_values()
