"""An exported model is a folder with `model.json`, `weights.safetensors` and a card. Reading it executes nothing."""

import hashlib
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationInfo, field_validator

from fedvul.core.errors import InputError
from fedvul.core.validation import Stored
from fedvul.data.fixes import SIGNATURE_FILE, in_either_format
from fedvul.results.against_length import (
    AgainstLength,
    beside_length,
    constant_answers,
    standard_only,
    verdict_in_words,
)
from fedvul.results.guarantee import Guarantee
from fedvul.results.lineage import Ancestor, card_lines, model_name
from fedvul.results.summary import DataFacts, StoredFigures

_DESCRIPTION, _WEIGHTS = "model.json", "weights.safetensors"


class ModelFacts(Stored):
    """The facts in `model.json` say how far to trust a model, and are not needed for scoring."""

    config: dict[str, Any] = {}
    threshold: float | None = None
    weights_sha256: str | None = None
    method: list[str] = []
    #: Their own keys switched these methods on, as `pairs.weight` does.
    companions: list[str] = []
    round: int | None = None
    trained_on: DataFacts | None = None
    val: StoredFigures | None = None
    test: StoredFigures | None = None
    baselines: dict[str, StoredFigures] = {}
    against_length: AgainstLength | None = None
    versions: dict[str, str] = {}
    calibration: dict[str, Any] | None = None
    #: So many signatures of known fixes were exported beside the weights.
    signatures: int = 0
    #: These keys split the data, and `lineage` has the models that this one started from, oldest first.
    split: dict[str, Any] = {}
    lineage: list[Ancestor] = []
    privacy: Guarantee | None = None

    @property
    def languages(self) -> tuple[str, ...]:
        """Names the languages that it or an earlier model of its lineage was trained on. `c` includes C++."""
        data = (self.trained_on, *(ancestor.trained_on for ancestor in self.lineage))
        return tuple(sorted({name for facts in data for name in (facts and facts.languages) or ["c"]}))

    @property
    def reads_all_as_c(self) -> bool:
        """A model that records no language was trained on the tokens of C, whatever language its rows were in."""
        return not (self.trained_on and self.trained_on.languages)


class ModelDescription(ModelFacts):
    """The description is the whole of `model.json`: the facts, and what is needed to load the model."""

    detects: bool = True
    config: dict[str, Any]
    classes: list[str]
    threshold: float | None
    fingerprints: dict[str, str]
    weights_sha256: str
    stage: int

    @field_validator("classes")
    @classmethod
    def _can_be_told_apart(cls, classes: list[str], info: ValidationInfo) -> list[str]:
        if info.data.get("detects") and len(classes) < 2:
            raise ValueError
        return classes


class ModelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def find(cls, path: Path) -> Self:
        """Takes a model folder, or the run folder that holds it."""
        for folder in (path, path / "model"):
            if (folder / _DESCRIPTION).is_file():
                return cls(folder)
            if own := sorted(folder.glob(f"client_*/{_DESCRIPTION}")):
                raise InputError(f"{folder} holds a model for each client. Choose one, such as {own[0].parent}.")
        raise InputError(
            f"{path} is not an exported model: it has no {_DESCRIPTION}. Give a finished run's model folder."
        )

    @classmethod
    def holds_only_signatures(cls, path: Path) -> bool:
        """Recognises what a run exports if it shares fixes and trains nothing."""
        folders = (path, path / "model")
        described = any((folder / _DESCRIPTION).is_file() for folder in folders)
        return not described and any(in_either_format(folder / SIGNATURE_FILE).is_file() for folder in folders)

    def signature_file(self, about: ModelFacts) -> Path | None:
        """Returns the file of the model's known fixes, if it has any. A newer file may have replaced the first."""
        if (path := in_either_format(self.path / SIGNATURE_FILE)).is_file():
            return path
        if about.signatures:
            raise InputError(f"{path} is missing. Restore it from a copy, or scan with --evidence model.")
        return None

    @property
    def languages(self) -> tuple[str, ...]:
        """Names the languages that the model scores without being asked to."""
        return self.description().languages

    def description(self) -> ModelDescription:
        return ModelDescription.read(self.path / _DESCRIPTION)

    def write_description(self, description: ModelDescription) -> None:
        description.write(self.path / _DESCRIPTION)
        if description.detects:
            (self.path / "README.md").write_text(_card(description), encoding="utf-8")

    def add_signatures(self, content: bytes, count: int) -> None:
        (self.path / SIGNATURE_FILE).write_bytes(content)
        description = self.description()
        description.signatures = count
        self.write_description(description)

    def weights(self, sha256: str) -> bytes:
        path = self.path / _WEIGHTS
        if not path.is_file() or hashlib.sha256(blob := path.read_bytes()).hexdigest() != sha256:
            raise InputError(f"{path} is missing or damaged. Restore it from a copy.")
        return blob

    def write_weights(self, blob: bytes) -> str:
        """Returns the file's hash."""
        (self.path / _WEIGHTS).write_bytes(blob)
        return hashlib.sha256(blob).hexdigest()

    def write_tensors(self, tensors: dict[str, Any]) -> tuple[Path, str]:
        """Returns the file and its hash. The weights are never held in memory a second time."""
        import safetensors.torch

        (path := self.path / _WEIGHTS).touch()
        mode = path.stat().st_mode
        try:
            safetensors.torch.save_file(tensors, path)
        except safetensors.SafetensorError as error:  # It reports a full disk in this way.
            raise OSError(str(error)) from error
        path.chmod(mode)  # The library's own file is for its owner alone.
        with path.open("rb") as file:
            return path, hashlib.file_digest(file, "sha256").hexdigest()


def _card(about: ModelDescription) -> str:
    config, data, test = about.config, about.trained_on or DataFacts(), about.test or {}
    backbone = (
        f" on `{config['model.pretrained']}`, PEFT `{config['peft.method']}`" if config["model.pretrained"] else ""
    )
    decision = "The likeliest class is the prediction."
    if about.threshold is not None:
        decision = f"A score of {about.threshold:.4f} or more counts as vulnerable."
    extras = "- `probability` and `threshold_for` are calibrated on validation data.\n" if about.calibration else ""
    extras += "- A line head ranks the lines of a function.\n" if config.get("lines.head") else ""
    if about.signatures:
        extras += f"- `{SIGNATURE_FILE}` holds signatures of known fixes. A scan uses them; the figures below do not.\n"
    extras += card_lines(about.lineage, about.split, about.privacy)
    caveat = "The data is **synthetic**: these figures say nothing about real code.\n" if data.synthetic else ""
    source = f" in the `{data.format}` format" if data.format else ", at sites that kept them private"
    tables = _table(beside_length({"model": test}, about.baselines))
    tables += _table({"test": standard_only(test)} | constant_answers(about.baselines))
    return f"""# A fedvul vulnerability detector

- Name: `{model_name(about.weights_sha256)}`, which begins the hash of its weights.
- Model: `{config["model.type"]}`{backbone}, reading the `{config["data.representation"]}` representation.
- Languages: {", ".join(f"`{name}`" for name in about.languages)}. It scores no other unless it is asked to.
- Classes: {len(about.classes)}, listed in `{_DESCRIPTION}`. {decision}
- Trained by `{" + ".join(about.method + about.companions)}` on {data.train:,} functions{source}.
- Round {about.round} was chosen on validation data. The test split has {data.test:,} functions.
{extras}
{verdict_in_words(about.against_length)}

{tables}{caveat}A finding is a hint for review, and its absence proves nothing. Expect lower figures on other projects.

```python
import fedvul

fedvul.load("path/to/this/folder").score(["int f(char *s) {{ char b[8]; strcpy(b, s); return 0; }}"])
```
"""


def _table(rows: dict[str, StoredFigures]) -> str:
    names = list(next(iter(rows.values()), {}))
    head = f"| | {' | '.join(names)} |\n|---|{'---|' * len(names)}\n"
    return head + "".join(_row(title, row, names) for title, row in rows.items()) + "\n" if names else ""


def _row(title: str, figures: StoredFigures, names: list[str]) -> str:
    cells = ("undefined" if figures[name] is None else f"{figures[name]:.3f}" for name in names)
    return f"| {title} | {' | '.join(cells)} |\n"
