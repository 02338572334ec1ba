"""The demo trains alone, federated and pooled on the built-in synthetic corpus, and then scans some examples."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from fedvul.config.checks import check
from fedvul.config.loading import Overrides, load_config, override_pairs
from fedvul.config.trees import leaves, read_yaml
from fedvul.core.errors import InputError
from fedvul.core.progress import log, quiet, show_logs
from fedvul.core.storage import user_path, write_bytes
from fedvul.data.synthetic.vendored import FIX
from fedvul.results.model_folder import ModelFolder
from fedvul.results.report import write_report_or_warn
from fedvul.results.report.runs import Runs
from fedvul.results.report.sections.clients import gains_on_own_share
from fedvul.results.run_folder import RunFolder, fresh_path
from fedvul.runtime.lifecycle import Result, run
from fedvul.scan.detector import load
from fedvul.scan.report import Report

_NO_EXCHANGE = {"federate.mode": "standalone", "distribute.use": False, "asyn.use": False}
#: Few of a site's n-grams recur elsewhere, and averaging shrinks their steps tenfold. Server momentum makes up for it.
_SERVER = {"federate.method": "fedavgm", "fedavgm.beta": 0.8}
#: All three runs train with these, which suit a site alone best. The model's defaults stop short on this corpus.
_OPTIMIZER = {"train.optimizer.lr": 1.0, "train.optimizer.eps": 0.01, "train.optimizer.weight_decay": 0.0}


def run_demo(out: Path | None, overrides: Overrides, cfg: Path | None = None) -> dict[str, Result]:
    """Does the three runs. A `federate.method` in the file or the overrides applies to the federated one alone."""
    show_logs()
    given = dict(leaves(read_yaml(user_path(cfg)).items() if cfg else ())) | dict(override_pairs(overrides))
    if given.get("data.type", "demo") == "demo":
        given["data.type"] = "auto" if given.get("data.root") else "demo"
    given = _with_recipe(given)
    outdir = user_path(given.get("outdir") or fresh_path("demo"))
    out = out or (fresh_path("demo") if RunFolder(outdir).has_config(cfg) else outdir)
    with quiet():  # the run itself will warn
        methods = load_config(None, given)["federate.method"]
    # The federated method's own options mean nothing to the baselines.
    baseline = {key: value for key, value in given.items() if key.partition(".")[0] not in methods} | _NO_EXCHANGE
    variants = {
        "alone": baseline | {"federate.method": "local"},
        "federated": {"federate.method": "fedavg"} | given,
        "pooled": baseline | {"federate.method": "global"},
    }
    variants = {variant: values | {"outdir": out / variant} for variant, values in variants.items()}
    for variant, values in variants.items():  # All three are checked before any of them takes time.
        with quiet():
            check(load_config(None, values))
        RunFolder(out / variant).refuse_if_used()
    variants["federated"] = _with_shared_fix(variants["federated"], out / "synthetic-fix.jsonl")
    results = {}
    for number, (variant, values) in enumerate(variants.items(), start=1):
        log.info("\n%d of 3: %s", number, variant)
        results[variant] = run(None, values)
    return results


def _with_recipe(given: dict[str, Any]) -> dict[str, Any]:
    """Adds the demo's recipe, unless the user brings other data, or a model, a method or an optimiser of their own."""
    with quiet():  # Other keys can choose these too, as a model to start from does.
        config = load_config(None, given)
    is_usual = (config["data.type"], config["model.type"], config["federate.method"]) == ("demo", "ngram", ("fedavg",))
    if not is_usual or any(key.startswith(("federate.method", "train.optimizer.")) for key in given):
        return given
    return _SERVER | _OPTIMIZER | given


def _with_shared_fix(values: dict[str, Any], table: Path) -> dict[str, Any]:
    """Has the first organisation share its fix, unless the user's keys bring other data or rule sharing out."""
    if values["data.type"] != "demo" or any("fixes" in key.split(".") for key in values):
        return values
    sharing = values | {"fixes.share": "all", "client_1.fixes.root": table}
    try:
        with quiet():
            check(config := load_config(None, sharing))
    except InputError as refusal:
        log.info("The demo shares no fix: %s.", str(refusal).partition(". ")[0])
        return values
    if "fixes" not in config.method_names():  # A baseline exchanges nothing.
        return values
    write_bytes(table, f"{json.dumps(FIX)}\n".encode())
    return sharing


def gains_of_sites(results: dict[str, Result]) -> list[str]:
    """Says, in the report's words, how many organisations do better on their own code than they do alone."""
    return list(gains_on_own_share(Runs.found_in(results["federated"].outdir.parent)))


def report_on(results: dict[str, Result]) -> Path | None:
    """Writes the page that compares the three runs, unless reports are turned off."""
    federated = results["federated"]
    return write_report_or_warn(federated.outdir.parent) if federated.report else None


def scan_examples(result: Result) -> tuple[Path, Path, Report] | None:
    """Puts the example files beside the run. Returns their folder, the model and its findings, for a detector."""
    model = min(result.model_dir.rglob("model.json")).parent  # the first client's, where each has its own
    if not ModelFolder(model).description().detects:
        return None
    folder = result.outdir.parent / "examples"
    for example in files("fedvul.scan").joinpath("examples").iterdir():
        if not (folder / example.name).exists():
            write_bytes(folder / example.name, example.read_bytes())
    detector = load(model, device=result.summary["device"])
    return folder, model, detector.scan(folder, evidence="all", lines=1, cache=False)
