"""A light detector scores with an exported light model in NumPy, so a scan with one needs no torch."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import fields
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from fedvul.core.errors import InputError
from fedvul.core.pool import parallel_map
from fedvul.core.settings import keys_of
from fedvul.data.encoding import Row, map_rows, survive_a_fork
from fedvul.data.representations import REPRESENTATIONS
from fedvul.models.light.portable.network import PORTABLE, PortableNetwork, portable_class
from fedvul.models.lines.locator import Locator, PortableHead
from fedvul.models.lines.settings import HEAD_TENSOR, LineSettings
from fedvul.models.settings import OTHER_RELEASE, ModelSettings
from fedvul.results.model_folder import ModelDescription
from fedvul.scan.detector_base import BaseDetector, keys_in_windows

#: With steps of these sizes, one file's functions are done before a pool would have started.
_FUNCTIONS_A_STEP, _RANKED_A_STEP = 256, 16
#: The keys of these sections decide only how a light model is trained.
_OF_TRAINING = ("data.", "peft.", "train.", "cwe.", "plugins")


def is_light(about: ModelDescription) -> bool:
    """Says whether a light detector can open this export. A plug-in's model or task needs torch.

    So does a representation that asks for a section, which only a whole config can give.
    """
    model, task, form = (
        str(about.config.get(key)).lower() for key in ("model.type", "data.task", "data.representation")
    )
    if not (about.detects and model in PORTABLE and task in ("binary", "cwe")):
        return False
    return not any("section" in item.metadata for item in fields(REPRESENTATIONS.get(form, "data.representation")))


class LightDetector(BaseDetector):
    def __init__(self, path: Path, about: ModelDescription, weights: bytes) -> None:
        self._type = about.config["model.type"].lower()
        form = REPRESENTATIONS.get(str(about.config.get("data.representation")), "data.representation")
        self._form, self._tensors = form, safetensors.numpy.load(weights)
        own = {self._type: portable_class(self._type), form.name: form}
        self._configure(_checked(about.config, {"model": ModelSettings, "lines": LineSettings} | own))
        self.classes = tuple(about.classes)
        if about.fingerprints.get("tokenizer") != self.encoder.fingerprint():
            raise InputError(
                f"The tokenizer of {self._type} is not the one that {path} was trained with, so its scores would be "
                f"wrong. {OTHER_RELEASE}"
            )
        head = {HEAD_TENSOR: (1 << self._lines.bits,)} if self._lines.head else {}
        if {name: one.shape for name, one in self._tensors.items()} != self._network.shapes(len(self.classes)) | head:
            raise InputError(f"The weights in {path} do not fit the model that its model.json describes. Restore both.")
        self._take_facts(about, path)

    def logits_and_cut(self, functions: str | Iterable[str], *, language: str = "") -> tuple[np.ndarray, np.ndarray]:
        return self._logits_and_cut(self._codes(functions, language))

    def line_scores(
        self, functions: str | Iterable[str], method: str = "auto", *, language: str = ""
    ) -> list[np.ndarray]:
        of_some, mapped = super().line_scores, parallel_map if survive_a_fork(self.representation) else map
        codes = list(self._codes(functions, language))
        steps = [codes[start : start + _RANKED_A_STEP] for start in range(0, len(codes), _RANKED_A_STEP)]
        return list(chain.from_iterable(mapped(lambda some: of_some(some, method, language=language), steps)))

    def in_windows(self) -> Self:
        twin = copy(self)
        twin._configure(self._values | keys_in_windows(self._values))
        return twin

    @property
    def locator(self) -> Locator:
        tensors = self._tensors
        head = PortableHead(tensors[HEAD_TENSOR], self._lines.gain) if self._lines.head else None
        linear = (tensors["weight"], tensors["bias"]) if self._type == "ngram" and "weight" in tensors else None
        logits, of_rows = lambda codes: self._logits_and_cut(codes)[0], self._network.logits
        return Locator(self.representation, self.encoder, logits, head, linear, of_rows)

    def _configure(self, values: dict[str, Any]) -> None:
        def section(name: str) -> dict[str, Any]:
            return {key.removeprefix(f"{name}."): one for key, one in values.items() if key.startswith(f"{name}.")}

        model = portable_class(self._type)(ModelSettings(**section("model")), **section(self._type))
        self._values, self._lines = values, LineSettings(**section("lines"))
        self._network = PortableNetwork(model, self._tensors)
        self.representation, self.encoder = self._form(**section(self._form.name)), model.encoder()

    def _logits_and_cut(self, codes: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        def score(rows: list[Row]) -> tuple[np.ndarray, np.ndarray]:
            return self._network.logits(rows), np.array([row.cut for row in rows], bool)

        parts = map_rows(score, codes, self.representation, self.encoder, _FUNCTIONS_A_STEP)
        logits, cut = zip((np.empty((0, len(self.classes)), np.float32), np.empty(0, bool)), *parts, strict=True)
        return np.concatenate(logits), np.concatenate(cut)


def _checked(saved: Mapping[str, Any], sections: Mapping[str, type]) -> dict[str, Any]:
    """Returns the value of each key of these sections."""
    keys = {key.name: key for prefix, kind in sections.items() for key in keys_of(kind, prefix)}
    if unknown := [name for name in saved if name not in keys and not name.startswith(_OF_TRAINING)]:
        raise InputError(f"The model has the key {min(unknown)!r}, which is unknown here. {OTHER_RELEASE}")
    given = {name: key.coerce(saved[name]) for name, key in keys.items() if saved.get(name, key.default) != key.default}
    return {name: key.default for name, key in keys.items()} | given
