"""The provenance sections say what a run's folder holds, what could mislead in its data, and how it was made."""

import shlex
from pathlib import Path

from fedvul.results.report.blocks import Block, Code, Notes, PageSection, PageTable
from fedvul.results.report.runs import Run, Runs
from fedvul.results.wording import count, counted

_FINGERPRINTS = (
    *("weights_sha256", "model_sha256", "data_sha256"),
    *("trainable_parameters", "total_parameters", "device", "precision"),
)


def contents(runs: Runs) -> PageSection | None:
    blocks: list[Block] = []
    for name, run in runs.items():
        if not run.is_finished:
            folder, title = run.folder, f"The {name} run" if len(runs) > 1 else "Files"
            files = (folder.config, folder.metrics, folder.checkpoint, folder.model, folder.predictions, folder.summary)
            rows = [(path.name, _state(run, path)) for path in files]
            blocks.append(PageTable(title, ("File", "State"), rows, text_columns=2))
            if folder.config.is_file():
                blocks.append(Code("To go on", shlex.join(["fedvul", "resume", str(folder.path.resolve())])))
    lead = "A run that has not finished was stopped, or is still going."
    return PageSection("What is there", blocks, lead) if blocks else None


def rounds_done(run: Run) -> str:
    total = run.setting("federate.total_round_num")
    return f"{len(run.history) or 'none'} of {total or 'its'} rounds {'is' if len(run.history) == 1 else 'are'} done"


def _state(run: Run, path: Path) -> str:
    if path in run.damage:
        return "damaged"
    if not path.exists():
        return "not written"
    return counted(len(run.history), "round") if path == run.folder.metrics else "there"


def audit(runs: Runs) -> PageSection | None:
    warnings = runs.main.summary.warnings
    return None if warnings is None else audit_section(warnings, " `fedvul data audit` checks more, and every row.")


def audit_section(warnings: list[str], advice: str = "") -> PageSection:
    lead = "These could make a score mislead." if warnings else "The quick checks before training gave no warning."
    return PageSection("Audit", [Notes(warnings, warning=True)] if warnings else [], lead + advice)


def settings(runs: Runs) -> PageSection | None:
    blocks: list[Block] = []
    facts = {key: getattr(runs.main.summary, key) for key in _FINGERPRINTS} | runs.main.summary.versions
    if rows := [(key, count(fact) if isinstance(fact, int) else str(fact)) for key, fact in facts.items() if fact]:
        blocks.append(PageTable("Versions and fingerprints", ("Of", "Value"), rows, folded=True, text_columns=2))
    for name, run in runs.items():
        blocks += resolved_config(run, f"Resolved config: {name}" if len(runs) > 1 else "Resolved config")
    lead = "Every key in use. `fedvul run --cfg config.yaml` repeats a run."
    return PageSection("Config", blocks, lead) if blocks else None


def resolved_config(run: Run, title: str) -> list[Code]:
    text = run.read(run.folder.config, lambda path: path.read_text("utf-8-sig", "replace"))
    return [Code(title, text, folded=True)] if text else []
