"""Under `federate.restore_from`, the starting model supplies the model keys that the user has left unset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedvul.core.errors import InputError
from fedvul.core.settings import Key
from fedvul.core.storage import user_path
from fedvul.results.model_folder import ModelFolder
from fedvul.results.run_folder import RunFolder

KEY = "federate.restore_from"
COPIES = "model.model_num_per_trainer"
#: These depend on the machine, the data or the learning rate of the run.
_NOT_TAKEN = ("train.precision", "model.fast_path", "model.input_shape", "model.out_channels", "lines.gain")


def source_of(restore_from: str, outdir: str) -> Path:
    """Returns the run's own copy of the starting model once there is one, since the original may move or change."""
    run = RunFolder(user_path(outdir))
    kept = (path for path in (run.previous_model, run.starting_model) if outdir and path.is_dir())
    return next(kept, user_path(restore_from))


def models_in(path: Path) -> tuple[ModelFolder | None, dict[int, ModelFolder]]:
    """Returns the one model of a model folder or a run folder, and any models that it has for single clients."""
    run = RunFolder(path)
    for folder in (path, run.model, run.shared_model):
        numbers = {file.parent: file.parent.name.removeprefix("client_") for file in folder.glob("client_*/model.json")}
        own = {int(number): ModelFolder(model) for model, number in numbers.items() if number.isdecimal()}
        if (shared := ModelFolder(folder) if (folder / "model.json").is_file() else None) or own:
            return shared, dict(sorted(own.items()))
    cause = "holds no exported model" if path.exists() else "does not exist"
    raise InputError(f"{KEY}: {path} {cause}. Give a model folder, or the folder of a finished run.")


def restored_values(given: Mapping[str, Any], keys: Mapping[str, Key]) -> dict[str, Any]:
    """Returns nothing if the model is missing or of another type. The run refuses it then, and says why."""
    if not given.get(KEY):
        return {}
    try:
        shared, own = models_in(source_of(given[KEY], given.get("outdir", "")))
        saved = (shared or own[min(own)]).description().config
    except InputError:
        return {}
    if given.get("model.type") not in (None, saved.get("model.type")):
        return {}
    skipped = {*_NOT_TAKEN, "plugins"}
    if saved.get(COPIES) == 1:  # A method may still ask for a mixture.
        skipped.add(COPIES)
    if given.get("model.pretrained") not in (None, saved.get("model.pretrained")):  # Another model has other commits.
        skipped.add("model.revision")
    if "cwe.min_count" in given:
        skipped.add("cwe.names")
    return {name: keys[name].coerce(value) for name, value in saved.items() if name in keys and name not in skipped}
