"""What the folder holds, what left it, and how it was made."""

import shlex
from collections import Counter

from fedvul.results.report.blocks import Block, Code, Section, Table
from fedvul.results.report.folders import Run, Runs
from fedvul.results.report.wording import count, counted, scaled

_FILES = ("config.yaml", "metrics.jsonl", "checkpoint", "model", "predictions.parquet", "summary.json")


def contents(runs: Runs) -> Section | None:
    blocks: list[Block] = []
    for arm, run in runs.items():
        if not run.is_finished:
            rows = [(name, _state(run, name)) for name in _FILES]
            blocks.append(
                Table(f"The {arm} run" if len(runs) > 1 else "Files", ("File", "State"), rows, text_columns=2)
            )
            if (run.path / "config.yaml").is_file():
                blocks.append(Code("To go on", shlex.join(["fedvul", "resume", str(run.path.resolve())])))
    lead = "A run that has not finished was stopped, or is still going."
    return Section("What is there", blocks, lead) if blocks else None


def rounds_done(run: Run) -> str:
    total = run.setting("federate.total_round_num")
    return f"{len(run.history) or 'none'} of {total or 'its'} rounds {'is' if len(run.history) == 1 else 'are'} done"


def _state(run: Run, name: str) -> str:
    if name in run.damage:
        return "damaged"
    if not (run.path / name).exists():
        return "not written"
    return counted(len(run.history), "round") if name == "metrics.jsonl" else "there"


def sent(runs: Runs) -> Section | None:
    if not (parcels := runs.main.lines("sent.jsonl")):
        return None
    numbers, sizes = Counter[str](), Counter[str]()
    for parcel in parcels:
        numbers[parcel["to"]] += 1
        sizes[parcel["to"]] += parcel.get("bytes", 0)
    rows = [(to, count(number), scaled(sizes[to], "B")) for to, number in numbers.items()]
    table = Table("Parcels", ("To", "Parcels", "Size"), rows)
    return Section("What left this site", [table], "sent.jsonl describes every parcel, and was written before it left.")


def settings(runs: Runs) -> Section | None:
    blocks: list[Block] = []
    if facts := _provenance(runs.main):
        blocks.append(Table("Versions and fingerprints", ("Of", "Value"), facts, folded=True, text_columns=2))
    for arm, run in runs.items():
        blocks += resolved_config(run, f"Resolved config: {arm}" if len(runs) > 1 else "Resolved config")
    lead = "Every key in use. `fedvul run --cfg config.yaml` repeats a run."
    return Section("Config", blocks, lead) if blocks else None


def resolved_config(run: Run, title: str) -> list[Code]:
    text = run.read("config.yaml", lambda path: path.read_text("utf-8-sig", "replace"))
    return [Code(title, text, folded=True)] if text else []


def _provenance(run: Run) -> list[tuple[str, str]]:
    keys = ("model_sha256", "data_sha256", "trainable_parameters", "total_parameters", "device", "precision")
    facts = {key: run.summary.get(key) for key in keys} | run.summary.get("versions", {})
    return [(key, count(value) if isinstance(value, int) else str(value)) for key, value in facts.items() if value]
