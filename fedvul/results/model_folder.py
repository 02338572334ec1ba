"""An exported model on disk: `model.json`, `weights.safetensors` and a card. Reading one executes nothing."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedvul.core.errors import InputError
from fedvul.core.storage import read_versioned_json, write_json

if TYPE_CHECKING:  # a scan that its cache answers checks the folder, and must not wait for torch
    from fedvul.core.tensors import Tensors
    from fedvul.results.metrics.figures import Figures

FORMAT_VERSION = 1
_DESCRIPTION, _WEIGHTS = "model.json", "weights.safetensors"
_REQUIRED: dict[str, Any] = {
    "config": dict,
    "classes": list,
    "fingerprints": dict,
    "weights_sha256": str,
    "stage": int,
    "threshold": float | None,
}


def write_weights(folder: Path, tensors: "Tensors") -> str:
    """Returns the file's hash."""
    import safetensors.torch

    blob = safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()})
    (folder / _WEIGHTS).write_bytes(blob)
    return hashlib.sha256(blob).hexdigest()


def read_weights(folder: Path, sha256: str) -> "Tensors":
    import safetensors.torch

    return safetensors.torch.load(checked_weights(folder, sha256))


def checked_weights(folder: Path, sha256: str) -> bytes:
    path = folder / _WEIGHTS
    if not path.is_file() or hashlib.sha256(blob := path.read_bytes()).hexdigest() != sha256:
        raise InputError(f"{path} is missing or damaged. Restore it from a copy.")
    return blob


def write_description(folder: Path, description: dict[str, Any]) -> None:
    write_json(folder / _DESCRIPTION, {"format_version": FORMAT_VERSION} | description)
    if description.get("detects", True):
        (folder / "README.md").write_text(_card(description), encoding="utf-8")


def find_model(path: Path) -> Path:
    """Takes a model folder, or the run folder that holds it."""
    for folder in (path, path / "model"):
        if (folder / _DESCRIPTION).is_file():
            return folder
        if own := sorted(folder.glob(f"client_*/{_DESCRIPTION}")):
            raise InputError(f"{folder} holds a model for each client. Choose one, such as {own[0].parent}.")
    raise InputError(f"{path} is not an exported model: it has no {_DESCRIPTION}. Give a finished run's model folder.")


def read_description(folder: Path) -> dict[str, Any]:
    description = read_versioned_json(folder / _DESCRIPTION, FORMAT_VERSION)
    for name, kind in _REQUIRED.items():
        value = description.get(name, ...)
        if not isinstance(value, kind) or (name == "classes" and not _can_tell_apart(description)):
            raise InputError(f"{folder / _DESCRIPTION} is damaged: it has no usable {name}. Restore it from a copy.")
    return description


def _can_tell_apart(description: dict[str, Any]) -> bool:
    classes = description["classes"]
    return not description.get("detects", True) or (len(classes) > 1 and all(isinstance(name, str) for name in classes))


def _card(about: dict[str, Any]) -> str:
    config, data = about["config"], about["trained_on"]
    backbone = (
        f" on `{config['model.pretrained']}`, PEFT `{config['peft.method']}`" if config["model.pretrained"] else ""
    )
    decision = "The likeliest class is the prediction."
    if about["threshold"] is not None:
        decision = f"A score of {about['threshold']:.4f} or more counts as vulnerable."
    extras = "- `probability` and `threshold_for` are calibrated on validation data.\n" * bool(about.get("calibration"))
    extras += "- A line head ranks the lines of a function.\n" * bool(config.get("lines.head"))
    caveat = "The data is **synthetic**: these figures say nothing about real code.\n" if data["synthetic"] else ""
    source = f" in the `{data['format']}` format" if data["format"] else ", at sites that kept them private"
    names = list(about["test"])
    rows = {"test": about["test"]} | {name.replace("_", " "): row for name, row in about["baselines"].items()}
    return f"""# A fedvul vulnerability detector

- Model: `{config["model.type"]}`{backbone}, reading the `{config["data.representation"]}` representation.
- Classes: {len(about["classes"])}, listed in `{_DESCRIPTION}`. {decision}
- Trained by `{" + ".join(about["method"])}` on {data["train"]:,} functions{source}.
- Round {about["round"]} was chosen on validation data. The test split has {data["test"]:,} functions.
{extras}
| | {" | ".join(names)} |
|---|{"---|" * len(names)}
{"".join(_row(title, row, names) for title, row in rows.items())}
{caveat}A finding is a hint for review, and its absence proves nothing. Expect lower figures on other projects.

```python
import fedvul

fedvul.load("path/to/this/folder").score(["int f(char *s) {{ char b[8]; strcpy(b, s); return 0; }}"])
```
"""


def _row(title: str, figures: "Figures", names: list[str]) -> str:
    cells = ("undefined" if figures[name] is None else f"{figures[name]:.3f}" for name in names)
    return f"| {title} | {' | '.join(cells)} |\n"
