"""One run of a grid: checking its keys, naming it by what decides its result, and carrying it out."""

import hashlib
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, TextIO

from fedvul.config.checks import check
from fedvul.config.loading import load_config
from fedvul.config.resolved import Config
from fedvul.core.errors import InputError
from fedvul.core.progress import console, quiet
from fedvul.core.settings import Key
from fedvul.core.storage import remove, writing
from fedvul.data.files import disk_files
from fedvul.results.run_folder import RunFolder
from fedvul.runtime.lifecycle import Result, resume, run

Keep = Literal["all", "model", "results"]

#: Where and how a run is carried out, which does not make it another run.
_CIRCUMSTANCES = (
    *("outdir", "expname", "verbose", "use_gpu", "device", "ray.", "report."),
    *("federate.process_num", "federate.threads_per_client"),
)


class Job(NamedTuple):
    values: dict[str, Any]
    folder: Path
    log: Path
    keep: Keep

    def open_log(self) -> TextIO:
        with writing(self.log):
            self.log.parent.mkdir(exist_ok=True)
            return self.log.open("a", encoding="utf-8", errors="backslashreplace")


def checked(*layers: Mapping[str, Any]) -> Config:
    """Refuses wrong keys, values and combinations, and reads no data. Later layers win."""
    with quiet():  # in a grid, a method's options are expected to have no effect on the other methods
        config = load_config(None, [part for layer in layers for pair in layer.items() for part in pair])
    check(config)
    if config.distribute.role:
        raise InputError("distribute.role is for one party of a deployment, and not for a grid of runs. Drop it.")
    return config


def distinctive(config: Config, keys: Mapping[str, Key], varied: Collection[str]) -> dict[str, Any]:
    """Values at their defaults are left out, so that a release with more keys still knows a finished run.

    So are circumstances, unless they are `varied`: a grid over them is there to compare them.
    """

    def counts(name: str, value: Any) -> bool:
        if name.startswith(_CIRCUMSTANCES) or (name, value) == ("federate.mode", "ray"):
            return name in varied
        return value != keys[name].default

    own = {f"client_{client}": values for client, values in config.clients.items()}
    return {name: value for name, value in config.values.items() if counts(name, value)} | own


def digest(values: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def content_digest(root: Path) -> str:
    """So that moving a file repeats no run, and editing it serves no stale one."""
    contents = {}
    for path in disk_files(root):
        try:
            with path.open("rb") as file:
                contents[path.relative_to(root).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    return digest(contents)


def carry_out(values: Mapping[str, Any], folder: Path) -> Result:
    """Starts the run, or goes on from its last checkpoint."""
    return resume(folder, values) if RunFolder(folder).config.exists() else run(values, {"outdir": folder})


def do_job(job: Job) -> None:
    with job.open_log() as file:
        console.file = file  # this is a worker's console, and the study's own stays on the terminal
        try:
            carry_out(job.values, job.folder)
        finally:
            console.file = None  # type: ignore[assignment]
    folder = RunFolder(job.folder)
    for path in {"all": (), "model": (folder.checkpoint,), "results": (folder.checkpoint, folder.model)}[job.keep]:
        remove(path)
