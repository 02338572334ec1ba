"""A run, the same run less its defences, and every attack on both."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from fedvul.config.checks import check
from fedvul.config.keys import catalogue
from fedvul.config.loading import Overrides, load_config, override_pairs, tree_of
from fedvul.config.resolved import Config
from fedvul.core.errors import InputError, Interrupted, suggest
from fedvul.core.progress import log, show_logs
from fedvul.core.storage import read_versioned_json, user_path, write_json
from fedvul.handlers.method import Needs
from fedvul.models.tasks.classification import Classification
from fedvul.results.report import write_report_or_warn
from fedvul.results.report.leakage_file import FILE, FORMAT_VERSION
from fedvul.results.run_folder import RunFolder, fresh_path
from fedvul.runtime import machine
from fedvul.runtime.checkpoint import Checkpoint
from fedvul.runtime.experiment import Experiment
from fedvul.runtime.lifecycle import Result, resume, run
from fedvul.study.leakage.findings import Finding, NotApplicable
from fedvul.study.leakage.gan import class_representatives
from fedvul.study.leakage.inversion import gradient_matching
from fedvul.study.leakage.membership import gradient_ascent, membership
from fedvul.study.leakage.properties import property_inference
from fedvul.study.leakage.recovery import labels, tokens
from fedvul.study.leakage.subject import Subject

ATTACKS: dict[str, Callable[[Subject], Iterator[Finding]]] = {
    "membership": membership,
    "ascent": gradient_ascent,
    "property": property_inference,
    "tokens": tokens,
    "labels": labels,
    "matching": gradient_matching,
    "gan": class_representatives,
}


@dataclass(frozen=True)
class Effort:
    samples: int = 1000  # training examples whose membership is asked
    trials: int = 40  # made-up sites, for the attacks that need many updates


def audit(
    cfg: Path | None, overrides: Overrides, client_cfg: Path | None, attacks: Sequence[str], effort: Effort
) -> tuple[Path, dict[str, Any]]:
    """The run folder, and the content of its leakage.json. What is there already is not done again."""
    for name in attacks:
        if name not in ATTACKS:
            raise InputError(f"--attack: there is no attack {name!r}. {suggest(name, ATTACKS)}")
    config = load_config(cfg, overrides, client_cfg)
    show_logs(config.run.verbose)
    _check(config)
    folder = _folder(config, cfg, overrides)
    before = read_versioned_json(folder / FILE, FORMAT_VERSION) if (folder / FILE).exists() else {}
    earlier = before.get("runs", {}) if before.get("effort") == asdict(effort) else {}
    content: dict[str, Any] = {"format_version": FORMAT_VERSION, "effort": asdict(effort), "runs": {}}
    try:
        written = [*tree_of(cfg).items(), *tree_of(client_cfg).items()]
        results = {"defended": _finished(folder, config, dict(written + override_pairs(overrides)))}
        config = load_config(RunFolder(folder).config)
        if _defences(config):
            log.info("The same run without %s:", ", ".join(_defences(config)))
            bare = _undefended(config)
            results["undefended"] = _finished(folder / "undefended", bare, bare.as_node())
        else:
            results["undefended"] = results.pop("defended")
        for arm, result in reversed(results.items()):
            same = earlier.get(arm, {}).get("model_sha256") == result.model_sha256
            content["runs"][arm] = _facts(result) | {"attacks": earlier[arm]["attacks"] if same else {}}
        for arm, entry in content["runs"].items():
            wanted = [name for name in ATTACKS if name in (attacks or ATTACKS) and name not in entry["attacks"]]
            for name, outcome in attacks_on(results[arm].outdir, wanted, effort):
                entry["attacks"][name] = outcome
                write_json(folder / FILE, content)
    except (KeyboardInterrupt, Interrupted):
        raise Interrupted(f"Interrupted. Continue with the same command and `outdir {folder}`.") from None
    write_json(folder / FILE, content)
    if config.report.html:
        write_report_or_warn(folder)
    return folder, content


def _folder(config: Config, cfg: Path | None, overrides: Overrides) -> Path:
    """A run's own config.yaml means the folder that it is in, though that may have been moved or copied since."""
    if cfg and "outdir" not in dict(override_pairs(overrides)):
        beside = RunFolder(user_path(cfg).parent)
        if beside.config == user_path(cfg) and beside.checkpoint.exists():
            return beside.path
    return user_path(config.run.outdir) if config.run.outdir else fresh_path(config.run.expname or "leakage")


def _check(config: Config) -> None:
    check(config)
    if config.federate.mode == "distributed":
        raise InputError("fedvul leakage attacks a simulation of your own. Use federate.mode standalone.")
    for method in config.make_methods():
        if method.is_baseline:
            raise InputError(
                f"{method.label} exchanges nothing, so there is nothing to measure. Choose another method."
            )
        if Needs.LOCAL_STEPS in method.denies:
            raise InputError(
                f"{method.label} sends statistics in place of an update, and no attack here reads those, so every "
                "result would look safe. Choose another method."
            )
    if not isinstance(config.make_problem(), Classification):
        raise InputError(f"fedvul leakage needs a task with classes, and data.task {config.data.task} has none.")
    for client, own in config.clients.items():
        for key in own:
            if key.startswith("model.") or (key in ("data.task", "lora.r") and own[key] != config[key]):
                raise InputError(f"fedvul leakage needs one architecture and task for all. Drop client_{client}.{key}.")
    try:
        check(_undefended(config))
    except InputError as error:
        raise InputError(f"fedvul leakage also runs this without {', '.join(_defences(config))}. {error}") from error


def _finished(folder: Path, config: Config, given: dict[str, Any]) -> Result:
    """A run that is there is resumed, which refuses any of the `given` keys that differs from its own."""
    if RunFolder(folder).config.exists():
        return resume(folder, given)
    return run(config.as_node(), {"outdir": str(folder)})


def _defences(config: Config) -> list[str]:
    return [method.name for method in config.make_methods() if method.is_defence]


def _undefended(config: Config) -> Config:
    keys, defences = catalogue(), [method for method in config.make_methods() if method.is_defence]
    chosen = {("federate.method", method.name) for method in defences}
    dropped = {name for name, key in keys.items() if key.chosen_by in chosen}
    dropped |= {key for method in defences for key in method.switches}
    values, *own = (
        {key: value for key, value in part.items() if key not in dropped}
        for part in (config.values, *config.clients.values())
    )
    kept = tuple(name for name in config.federate.method if ("federate.method", name) not in chosen)
    changes = {"federate.method": kept or ("fedavg",), "report.html": False}
    return Config(values | changes, dict(zip(config.clients, own, strict=True)))


def _facts(result: Result) -> dict[str, Any]:
    summary = result.summary
    return {
        "defences": _defences(load_config(RunFolder(result.outdir).config)),
        **{key: summary[key] for key in ("model_sha256", "rounds", "test", "bytes_up", "bytes_down")},
        "synthetic": summary["data"]["synthetic"],
        "train_seconds": sum(line["train_seconds"] for line in result.history),
    }


def attacks_on(path: Path, names: Sequence[str], effort: Effort) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each attack's findings on a finished simulation."""
    if not names:
        return
    folder = RunFolder(path)
    config = load_config(folder.config)
    experiment = Experiment(config)
    subject = Subject(experiment, Checkpoint(folder.checkpoint), effort.samples, effort.trials)
    with folder.locked(), machine.torch_settings(experiment.parallelism().threads), torch.random.fork_rng(devices=[]):
        for number, name in enumerate(names, start=1):
            log.info("Attack %d/%d on %s: %s", number, len(names), path, name)
            try:
                if not subject.first.model:
                    raise NotApplicable("every tensor is private")
                yield name, {"findings": [asdict(finding) for finding in ATTACKS[name](subject)]}
            except NotApplicable as reason:
                yield name, {"findings": [], "skipped": str(reason)}
