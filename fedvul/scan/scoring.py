"""The scorer does the part of a scan that needs the network, and so torch."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch

from fedvul.analysis.language import LANGUAGES
from fedvul.core import tensors
from fedvul.core.cache import code_digest
from fedvul.data.readers import READERS
from fedvul.data.representations import Gadget
from fedvul.models.peft.adapters import merged_adapters
from fedvul.models.tasks.detection import vulnerability_scores
from fedvul.results.model_folder import ModelFacts
from fedvul.scan.model import Reading, ScanModel
from fedvul.scan.options import ScanOptions
from fedvul.scan.statement import Statement, cwe_names, describe

if TYPE_CHECKING:
    from fedvul.scan.detector import Detector


class Scorer:
    def __init__(self, detector: "Detector") -> None:
        self._detector = detector
        # Enough functions to keep every core busy with features, or few enough to save results often.
        self._step = 8192 if detector.host.network.is_light else 256

    def model(self, options: ScanOptions) -> ScanModel:
        detector, host = self._detector, self._detector.host
        parts = map(type, (detector.representation, detector.encoder, host.network))
        code = code_digest(*parts, *LANGUAGES.entries().values())
        # The card describes the folder, and a detector can have changed since it was loaded.
        state = (detector.defining_config(), tensors.sha256([host.own]), detector.threshold, detector.calibration)
        return ScanModel(detector.card, lambda: self, f"{host.device} {code} {state}", options)

    def statement(self, options: ScanOptions) -> Statement:
        detector = self._detector
        threshold, measured = detector.threshold, None
        if options.threshold is not None:
            threshold = options.threshold
        elif options.max_fpr is not None:
            threshold = detector.threshold_for(options.max_fpr)
            measured = detector.calibration.within(options.max_fpr) if detector.calibration else None
        statement = describe(ModelFacts.model_validate(detector.card), detector.calibration, threshold, measured)
        reader = READERS.find(statement.data_format) if statement.data_format else None
        statement.unsliced = bool(reader and reader.sliced and not isinstance(detector.representation, Gadget))
        statement.cwes = cwe_names(detector.classes)
        return statement

    def read(self, codes: list[str], in_windows: bool) -> Iterator[Reading]:
        detector = self._windowed if in_windows else self._detector
        with self._merged():
            for some in self._steps(codes, self._step):
                logits, cut = detector.logits_and_cut(some)
                scores = vulnerability_scores(torch.from_numpy(logits))
                chances = detector.probability(scores).tolist() if detector.calibration else [None] * len(some)
                safe = (logits.argmax(1) == 0).tolist()
                flaws = [detector.classes[1 + index] for index in logits[:, 1:].argmax(1)]
                yield from map(Reading, scores.tolist(), chances, safe, flaws, cut.tolist())

    def rank_lines(self, codes: list[str], in_windows: bool, count: int) -> Iterator[list[int]]:
        detector = self._windowed if in_windows else self._detector
        with self._merged():
            for some in self._steps(codes, self._step // 16):
                for scores in detector.line_scores(some):
                    # A line that does not raise the score is not suspicious, however it ranks.
                    yield [int(line) for line in np.argsort(-scores, kind="stable")[:count] if scores[line] > 0]

    @cached_property
    def _windowed(self) -> "Detector":
        return self._detector.in_windows()

    def _merged(self) -> AbstractContextManager[None]:
        host = self._detector.host
        # In bfloat16 a small update would be rounded out of the sum, and scores would differ from `evaluate`'s.
        return merged_adapters(host.network) if host.precision == "float32" else nullcontext()

    @staticmethod
    def _steps(codes: list[str], size: int) -> Iterator[list[str]]:
        return (codes[start : start + size] for start in range(0, len(codes), size))
