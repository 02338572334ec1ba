"""A detector is an exported model of source code, as `fedvul.load` returns it."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from fedvul.analysis.code import Code
from fedvul.analysis.language import language_named
from fedvul.analysis.sources import well_formed
from fedvul.core.errors import InputError
from fedvul.core.plugins import import_plugins
from fedvul.core.progress import log
from fedvul.core.storage import user_path
from fedvul.data.features import Features, featurize
from fedvul.data.lines import Listing
from fedvul.data.row_languages import read_as
from fedvul.data.samples import Samples
from fedvul.data.tables.cells import parse_language
from fedvul.models.batch import Examples
from fedvul.models.config import OTHER_RELEASE, ModelConfig, whole_config
from fedvul.models.devices import choose_device
from fedvul.models.host import snapshot
from fedvul.models.learner import Learner
from fedvul.models.lines.locator import Locator
from fedvul.models.tasks.detection import Detection, vulnerability_scores
from fedvul.results.metrics.calibration import Calibration
from fedvul.results.model_folder import ModelFacts, ModelFolder
from fedvul.scan import scanner
from fedvul.scan.model import GivenModel, weighing_flows
from fedvul.scan.options import ScanOptions
from fedvul.scan.report import Report
from fedvul.scan.scoring import Scorer

#: These limits bound the cost of training, and `in_windows` raises them by this factor.
_LIMITS, _LIMIT_FACTOR = (".max_windows", ".max_slices", ".max_nodes"), 8


class Detector(Learner):
    """A detector scores functions, given as source text.

    A `Code` knows its language. Other text is in the `language` that a method is given, which need not be one of the
    model's `languages`. Without either, it is C, or the only language that the model has.
    """

    problem: Detection

    def __init__(self, config: ModelConfig, classes: Sequence[str], device: torch.device) -> None:
        super().__init__(config, classes, device)
        #: This is the content of model.json: what the model was trained on, and what it scored.
        self.card: dict[str, Any] = {}
        #: The model was trained on these languages. `c` includes C++, and `javascript` includes TypeScript.
        self.languages: tuple[str, ...] = ("c",)
        #: This is true of a model that was exported before models had languages, and knows only the tokens of C.
        self.reads_all_as_c = False
        self._folder: ModelFolder | None = None

    @property
    def config(self) -> Any:
        """Returns the model's keys, with every other key at its default."""
        return whole_config(self.model_config.values) if type(self.model_config) is ModelConfig else self.model_config

    def features(self, samples: Samples) -> Features:
        """Returns each row as the network reads it. The features are cached."""
        return super().features(samples.in_language("") if self.reads_all_as_c else samples)

    def logits(self, functions: str | Iterable[str], *, language: str = "") -> np.ndarray:
        """Returns a row for each function, with a column for each of `classes`."""
        return self.logits_and_cut(functions, language=language)[0]

    def logits_and_cut(self, functions: str | Iterable[str], *, language: str = "") -> tuple[np.ndarray, np.ndarray]:
        """Returns the `logits`, and for each function whether part of it went unseen."""
        features = featurize(self._codes(functions, language), self.representation, self.encoder)
        examples = Examples(features, np.zeros(len(features), np.int64), np.arange(len(features)))
        return self.infer(examples).logits.numpy(), features.cut

    def score(self, functions: str | Iterable[str], *, language: str = "") -> np.ndarray:
        """Returns how vulnerable the model finds each function, from 0 to 1. `probability` says what a score means."""
        return vulnerability_scores(torch.from_numpy(self.logits(functions, language=language)))

    def predict(self, functions: str | Iterable[str], *, language: str = "") -> list[str]:
        """Returns one of `classes` for each function."""
        chosen = self.problem.predictions(torch.from_numpy(self.logits(functions, language=language)), self.threshold)
        return [self.classes[index] for index in chosen]

    def probability(self, scores: np.ndarray) -> np.ndarray:
        """Returns the chance that a function of each score is vulnerable, in code like the validation data."""
        return self._calibrated().probability(scores)

    def threshold_for(self, max_fpr: float) -> float:
        """Returns the score from which at most this share of the safe validation functions was flagged."""
        calibration = self._calibrated()
        point = calibration.within(max_fpr)
        if max_fpr * calibration.safe < 1:
            log.warning(
                "The model was validated on %s safe functions, too few to vouch for a false-positive rate of %g.",
                f"{calibration.safe:,}",
                max_fpr,
            )
        return point.threshold

    @property
    def locator(self) -> Locator:
        return Locator(self.host, self.representation, self.encoder)

    @property
    def line_method(self) -> str:
        """`line_scores` uses this method unless told otherwise: `head` or `attribution`."""
        return self.locator.choose("auto")

    def line_scores(
        self, functions: str | Iterable[str], method: str = "auto", *, language: str = ""
    ) -> list[np.ndarray]:
        """Scores each line of each function against its other lines. A line with no code gets -inf."""
        locator = self.locator
        method, listings = locator.choose(method), map(Listing.of, self._codes(functions, language))
        return [listing.per_text_line(locator.scores(listing, method)) for listing in listings]

    def in_windows(self) -> "Detector":
        """Returns a detector with the same network that reads all of a long function and scores its worst window."""
        limits = {
            key: value * _LIMIT_FACTOR for key, value in self.model_config.values.items() if key.endswith(_LIMITS)
        }
        twin = copy(self)
        twin.model_config = config = self.model_config.with_values(limits | {"model.long_functions": "windows"})
        twin.representation = config.make_representation()
        twin.encoder = config.make_model().encoder(config.make_scheme())
        return twin

    def scan(self, *paths: scanner.Paths, **options: Any) -> Report:
        """Scans files and folders. The keywords are the options of `fedvul scan`, such as `max_fpr`."""
        chosen = ScanOptions(**options)
        given = GivenModel(lambda: Scorer(self).model(chosen), self._signature_file)
        given = weighing_flows(given, self.card, lambda: safetensors.torch.save(snapshot(self.host.own)), chosen)
        return scanner.scan(paths, chosen, given)

    def _codes(self, functions: object, language: str) -> Iterator[str]:
        readers: dict[str, str] = {}
        for text in _source_texts(functions):
            stated = (isinstance(text, Code) and text.language) or language
            if stated not in readers:
                readers[stated] = self._reader_for(parse_language(stated))
            yield Code(well_formed(text), readers[stated])

    def _reader_for(self, language: str) -> str:
        if self.reads_all_as_c:
            return ""
        if not language and "c" not in self.languages:
            if len(self.languages) > 1:
                raise InputError(f"This model reads {', '.join(self.languages)}. Say which, with language=.")
            language = self.languages[0]
        if not read_as(language) and language not in self.languages:
            language_named(language)  # It refuses a name that it does not know.
        return read_as(language)

    def _signature_file(self) -> Path | None:
        return self._folder.signature_file(ModelFacts.model_validate(self.card)) if self._folder else None

    def _calibrated(self) -> Calibration:
        if self.calibration is None:
            raise InputError(
                "This model is not calibrated: an earlier fedvul exported it, or its validation data lacked a class. "
                "Train it again for probabilities and false-positive budgets."
            )
        return self.calibration


def _source_texts(functions: object) -> Iterator[str]:
    for text in (
        functions if isinstance(functions, Iterable) and not isinstance(functions, str | bytes) else [functions]
    ):
        if not isinstance(text, str):
            raise InputError(f"A detector takes each function as source text, not {type(text).__name__}. Pass a str.")
        yield text


def load(model_dir: str | PathLike[str], *, pretrained: str | None = None, device: str = "auto") -> Detector:
    """Opens an exported model. `pretrained` says where its public backbone is, if that has moved."""
    folder = ModelFolder.find(user_path(model_dir))
    about, path = folder.description(), folder.path
    weights = safetensors.torch.load(folder.weights(about.weights_sha256))
    if not about.detects:
        raise InputError(f"{path} holds a {about.config.get('data.task')} model, not a vulnerability detector.")
    import_plugins()  # These are the installed ones. A folder never names code to run.
    saved = {key: value for key, value in about.config.items() if key != "plugins"}
    if pretrained:
        saved["model.pretrained"] = str(moved.resolve()) if (moved := user_path(pretrained)).is_dir() else pretrained
        if pretrained != about.config.get("model.pretrained"):  # Another model has other commits.
            saved.pop("model.revision", None)
    detector = Detector(ModelConfig.restore(saved), about.classes, choose_device(None, device))
    model, host = detector.model_config.model, detector.host
    for part, fingerprint in detector.fingerprints().items():
        if about.fingerprints.get(part) != fingerprint:
            remedy = "Point to the original with --pretrained." if model.pretrained else OTHER_RELEASE
            raise InputError(
                f"The {part} of {model.pretrained or model.type} is not the one that {path} was trained with, so its "
                f"scores would be wrong. {remedy}"
            )
    if {name: tensor.shape for name, tensor in weights.items()} != {name: t.shape for name, t in host.own.items()}:
        raise InputError(f"The weights in {path} do not fit the model that its model.json describes. Restore both.")
    host.enter_stage(about.stage)
    host.load(weights)
    detector.threshold, detector.card = about.threshold, about.as_json()
    detector.languages, detector.reads_all_as_c = about.languages, about.reads_all_as_c
    detector.calibration = Calibration.of_card(detector.card, path)
    detector._folder = ModelFolder(path.absolute())
    return detector
