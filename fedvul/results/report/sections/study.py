"""A study as a whole."""

from collections import Counter
from typing import Any

from fedvul.results.metrics.intervals import Interval
from fedvul.results.report.blocks import Block, Finding, Notes, Section, Table, Tile
from fedvul.results.report.sections.contents import resolved_config, rounds_done
from fedvul.results.report.sections.verdict import SYNTHETIC
from fedvul.results.report.study_folder import Part, Study
from fedvul.results.report.wording import count, counted, direction, figure, label_title, listed

_MOST_WARNINGS, _MOST_ROWS, _SPELT_OUT = 12, 200, 3


def verdict(study: Study) -> Section:
    done, parts = study.finished, [part for part in study.parts if part.ranking]
    failed = {cell["folder"] for cell in study.cells if cell["status"] == "failed"}
    left = len(study.runs) - len(done) - len(failed)
    state = ", ".join([f"{len(failed):,} failed"] * bool(failed) + [f"{left:,} to do"] * (left > 0))
    blocks: list[Block] = [Finding(part.title, finding(part)) for part in parts]
    blocks += [
        Tile("Runs finished", f"{len(done):,} of {len(study.runs):,}", state or "none failed"),
        Tile("Settings", count(len(study.runs) / max(1, len(study.seeds))), f"in {counted(len(study.parts), 'grid')}"),
        Tile("Seeds", count(len(study.seeds)), "intervals are 95%" if len(study.seeds) > 1 else "so no intervals"),
    ]
    notes = {
        "Intervals show only what varies with the seed. The best of many settings is partly lucky.": bool(parts),
        "A personalised model is tested on its own client's data only, which can favour it over the others.": any(
            run.is_personal and run.arm != "alone" for run in done
        ),
        "The audit has warnings, below.": any(run.summary.get("warnings") for run in done),
        SYNTHETIC: any(run.data.get("synthetic") for run in done),
    }
    blocks += [Notes([note for note, applies in notes.items() if applies])] * any(notes.values())
    missing = "Some runs have no result, so these findings are provisional." * (len(done) < len(study.runs))
    return Section(study.title, blocks, missing if done else "No run has finished, so there is no result yet.")


def finding(part: Part) -> str:
    best, *others = part.contenders
    metric, sentences = part.metrics[0], []
    name, top, sign = best.first.title(metric), best.test(metric), direction(metric)
    gains = {setting: gain for setting in part.settings if (gain := part.gain(setting)).mean is not None}
    if 0 < len(gains) <= _SPELT_OUT:
        each = [f"{own.name} is {_outcome(gain, sign)}: {_with_interval(gain, '+')}" for own, gain in gains.items()]
        sentences.append(f"Compared with {part.baseline_name} in {name}, {'; '.join(each)}.")
    elif gains:
        outcomes = Counter(_outcome(gain, sign) for gain in gains.values()).most_common()
        each = [f"{number} {'is' if number == 1 else 'are'} {outcome}" for outcome, number in outcomes]
        sentences.append(f"Of {len(gains)} settings compared with {part.baseline_name}, {listed(each)}.")
    if not others:
        return " ".join([*sentences, f"For {best.name}, {name} is {_with_interval(top)}."])
    which = "federated " * (len(part.contenders) < len(part.ranking)) + "setting"
    if len(leaders := part.leaders) > 1:
        each = [f"{own.name}, with {name} {_with_interval(own.test(metric))}" for own in leaders[:_SPELT_OUT]]
        each += [f"and {len(leaders) - _SPELT_OUT} more, below"] * (len(leaders) > _SPELT_OUT)
        sentences.append(f"There are {len(leaders)} test sets here, whose figures do not compare.")
        return " ".join([*sentences, f"The best {which} on each: {'; '.join(each)}."])
    sentences.append(f"The best {which} is {best.name}, with {name} {_with_interval(top)}.")
    if top.low is not None:
        close = sum(_overlap(top, other.test(metric)) for other in others)
        sentences.append(f"Its interval overlaps those of {close or 'none'} of the other {len(others)}.")
    return " ".join(sentences)


def _with_interval(value: Interval, sign: str = "") -> str:
    span = "one seed" if value.low is None else f"{figure(value.low, sign)} to {figure(value.high, sign)}"
    return f"{figure(value.mean, sign)} ({span})"


def _overlap(one: Interval, other: Interval) -> bool:
    if one.low is None or one.high is None or other.low is None or other.high is None:
        return True
    return one.low <= other.high and other.low <= one.high


def _outcome(gain: Interval, sign: int) -> str:
    ahead = sign * (gain.mean or 0) > 0
    if gain.low is None or gain.high is None:
        return "ahead" if ahead else "not ahead"
    return "not clearly different" if gain.low <= 0 <= gain.high else "clearly better" if ahead else "clearly worse"


def unfinished_runs(study: Study) -> Section | None:
    cells = {cell["folder"]: cell for cell in study.cells if not study.runs[cell["folder"]].test}
    failed = [cell for cell in cells.values() if cell["status"] == "failed"]
    waiting = [cell for cell in cells.values() if cell["status"] != "failed"]

    def place(cell: dict[str, Any]) -> str:
        words = [cell["part"]] * (len(study.parts) > 1) + [label_title(*pair) for pair in cell["labels"].items()]
        return ", ".join([*words, f"seed {cell['seed']}"])

    def progress(cell: dict[str, Any]) -> str:
        run = study.runs[cell["folder"]]
        return rounds_done(run) if run.path.exists() else "not started"

    blocks = []
    for title, own, say in (("Failed", failed, lambda cell: str(cell["error"])), ("Not finished", waiting, progress)):
        if rows := [(place(cell), say(cell)) for cell in own[:_MOST_ROWS]]:
            caption = f"The first {len(rows)}; study.json has them all." * (len(rows) < len(own))
            blocks.append(Table(f"{title}: {len(own):,}", ("Run", "State"), rows, caption, len(rows) > 12, 2))
    lead = "These are missing from every figure. The same `fedvul study` command goes on with them."
    return Section("Runs without a result", blocks, lead) if blocks else None


def audit(study: Study) -> Section | None:
    audited = [run.summary["warnings"] for run in study.finished if "warnings" in run.summary]
    if not audited:
        return None
    found = Counter(warning for warnings in audited for warning in warnings).most_common()
    items = [f"{warning} ({runs:,} of {len(audited):,} runs)" for warning, runs in found[:_MOST_WARNINGS]]
    items += [f"And {len(found) - len(items):,} more, in the runs' summary.json."] * (len(items) < len(found))
    lead = "These could make a score mislead." if items else "The quick checks before training gave no warning."
    return Section("Audit", [Notes(items, warning=True)] if items else [], lead)


def settings(study: Study) -> Section:
    rows = [(part.title, axis, ", ".join(labels)) for part in study.parts for axis, labels in part.axes.items()]
    rows.append(("All", "seed", ", ".join(map(str, study.seeds))))
    blocks: list[Block] = [Table("What varies", ("Grid", "Axis", "Values"), rows, text_columns=3)]
    for part in study.parts:
        for best in part.contenders[:1]:
            blocks += resolved_config(best.first, f"Resolved config: {part.title}; {best.name}")
    return Section("Config", blocks, "Each run has its own config.yaml, in its folder under cells.")
