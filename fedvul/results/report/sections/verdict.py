"""The answer, in words. It claims no more than the test split can carry."""

import math
from collections.abc import Iterator
from typing import Any

from fedvul.results.metrics.fairness import spread
from fedvul.results.report.blocks import Block, Notes, Section, Tile
from fedvul.results.report.canvas import colours
from fedvul.results.report.estimates import margin_on_test, prevalence
from fedvul.results.report.folders import Run, Runs
from fedvul.results.report.sections.clients import at_home, on_own_share
from fedvul.results.report.sections.contents import rounds_done
from fedvul.results.report.wording import capital, count, counted, direction, figure, listed, percent

SYNTHETIC = "The data is synthetic: it shows how fedvul works, and not how well it does on real data."

_NO_INTERVAL = "There is no interval for this figure, so a small difference may be chance."
_MODELS = {"alone": "A client's own model", "federated": "The federated model", "pooled": "The pooled model"}
_MEANINGS = {"alone": "the clients' mean", "federated": "no data shared", "pooled": "all data shared"}
#: Below this ROC-AUC, the verdict calls a detector weak.
_WEAK = 0.7


def verdict(runs: Runs) -> Section:
    run, tested = runs.main, runs.tested
    notes = list(_caveats(runs))
    if not tested or run.test.get(run.metric) is None:
        return Section(_without_result(runs), [Notes(notes)] if notes else [], _so_far(run))
    found = _compared(runs)
    compares = found.get("alone") is not None and found.get("federated") is not None
    title, lead = _comparison(runs, found) if compares else _on_its_own(run)
    blocks: list[Block] = [*_tiles(found, run), Notes([*_in_practice(run), *at_home(runs), *notes])]
    return Section(title, blocks, lead)


def _compared(runs: Runs) -> dict[str, Any]:
    """Each run's figure. Personalised models see their own client's data only, so then the others are held to that."""
    metric = runs.main.metric
    if not runs.main.is_personal:
        return {arm: run.test.get(metric) for arm, run in runs.tested.items()}
    return {arm: spread(metric, own, [1] * len(own))["mean"] for arm, own in on_own_share(runs).items()}


def _without_result(runs: Runs) -> str:
    run = runs.main
    if run.summary:
        return "The run finished, but has no test figures."
    whose = "This run" if len(runs) == 1 else f"The {run.arm} run"
    if "summary.json" in run.damage:
        return f"{whose} has a summary that cannot be read."
    if runs.kind == "site":
        return "This site has not received the final model."
    if str(len(run.history)) == run.setting("federate.total_round_num"):
        return f"{whose} has done its rounds, but has not been tested."
    return f"{whose} has not finished: {rounds_done(run)}."


def _so_far(run: Run) -> str:
    curve = run.curve(f"val_{run.metric}")
    why = "No site has test data, or none shared its counts." if run.summary else "There are no test figures yet."
    if not curve:
        return why
    best = max(curve, key=lambda at: direction(run.metric) * curve[at])
    return f"{why} The best validation {run.title(run.metric)} is {figure(curve[best])}, in round {best}."


def _comparison(runs: Runs, found: dict[str, Any]) -> tuple[str, str]:
    tested, metric, personal = runs.tested, runs.main.metric, runs.main.is_personal
    alone, federated = found["alone"], found["federated"]
    name, gain = runs.main.title(metric), direction(metric) * (federated - alone)
    margins = [margin_on_test(tested[arm], metric) for arm in ("alone", "federated")]
    chance = None if personal or None in margins else math.hypot(*filter(None, margins))
    if abs(gain) <= (chance or 0):
        outcome = "Federating made no clear difference"
    elif chance is None:
        outcome = f"Federating came out {'ahead' if gain > 0 else 'behind'}"
    else:
        outcome = "Federating paid" if gain > 0 else "Federating did not pay"
    lead = ["Each figure is the mean over the clients, on their own test data."] * personal
    if tested["alone"].shares_test_split and not personal:
        own = [client["test"].get(metric) for client in tested["alone"].clients]
        beaten = sum(value is not None and direction(metric) * (federated - value) > 0 for value in own)
        lead.append(f"On the same test split, the federated model beats {beaten} of {len(own)} clients' own models.")
    if (pooled := found.get("pooled")) is not None:
        room = direction(metric) * (pooled - alone)
        closed = f", so federating closes {percent(gain / room)} of the gap" if (chance or 0) < gain < room else ""
        lead.append(f"Pooling all the data gives {figure(pooled)}{closed}.")
    if chance is not None:
        lead.append(f"Chance in the test split could explain a difference of up to {figure(chance)}.")
    else:
        lead.append(_NO_INTERVAL)
    return f"{outcome}: {name} {figure(federated)}, against {figure(alone)} alone.", " ".join(lead)


def _on_its_own(run: Run) -> tuple[str, str]:
    metric, model = run.metric, _model(run)
    value, chance = run.test[metric] or 0.0, margin_on_test(run, metric)
    score = f"{run.title(metric)} {figure(value)}" + " on average" * (run.arm == "alone")
    where = f"On {_test_size(run)}" + " at this site" * ("site" in run.summary)
    if chance is not None:
        span = f"{figure(max(0, value - chance))} to {figure(min(1, value + chance))}"
        finding = "tells vulnerable code from safe" + ", but weakly" * (value < _WEAK)
        finding = finding if value - chance > 0.5 else "is not clearly better than guessing"
        return f"{model} {finding}: {score}.", f"{where}, the 95% interval is {span}, and guessing gives 0.5."
    constants = [own[metric] for own in (run.summary.get("baselines") or {}).values() if own.get(metric) is not None]
    if not constants:
        return f"{model} reaches {score}.", f"{where}."
    best = max(constants, key=lambda constant: direction(metric) * constant)
    finding = "beats" if direction(metric) * (value - best) > 0 else "does not beat"
    lead = f"{where}, the best constant answer gives {figure(best)}. {_NO_INTERVAL}"
    return f"{model} {finding} a constant answer: {score}.", lead


def _model(run: Run) -> str:
    return "A client's personalised model" if run.is_personal else _MODELS[run.arm]


def _test_size(run: Run) -> str:
    noun = "test function" if run.detects else "test example"
    return counted(run.data["test"], noun) if run.data.get("test") else "the test split"


def _tiles(found: dict[str, Any], run: Run) -> Iterator[Tile]:
    if len(found) > 1:
        for (arm, value), colour in zip(found.items(), colours(list(found)), strict=True):
            yield Tile(capital(arm), figure(value), f"{run.title(run.metric)}, {_MEANINGS[arm]}", colour)
    else:
        usual: list[str] = [name for name in ("f1", "mcc", "acc") if name in run.test] or list(run.test)
        for name in list(dict.fromkeys([run.metric, *usual]))[:3]:
            yield Tile(capital(run.title(name)), figure(run.test[name]), "on the test split")
    if run.clients:
        model = run.setting("model.pretrained").rstrip("/").rpartition("/")[2] or run.setting("model.type")
        rounds = counted(run.summary.get("rounds", len(run.history)), "round")
        yield Tile("Clients", count(len(run.clients)), ", ".join(filter(None, [model, run.method, rounds])))


def _in_practice(run: Run) -> Iterator[str]:
    recall, precision, share = run.test.get("recall"), run.test.get("precision"), prevalence(run)
    if run.task == "binary" and recall is not None and share is not None:
        model = f"At its threshold, {_model(run).lower()}"
        if precision is None:
            yield f"{model} flags nothing."
        else:
            yield (
                f"{model} finds {percent(recall)} of the vulnerable functions, and {percent(precision)} of its flags "
                f"are right. Flagging everything would make that {percent(share)}."
            )


def _caveats(runs: Runs) -> Iterator[str]:
    run = runs.main
    for arm, each in runs.items():
        if each.summary and not each.is_finished:
            yield f"The {arm} run went on after its test figures were taken, and has not finished: {rounds_done(each)}."
        elif not each.summary and each is not run:
            yield f"The {arm} run has no result, and is left out of the comparison: {rounds_done(each)}."
    if apart := [arm for arm, each in runs.items() if each.test and arm not in runs.tested and each is not run]:
        yield f"Not compared, since the data or its splits differ from the {run.arm} run's: {listed(apart)}."
    if run.summary.get("own_models") == "mean":
        yield "The clients' tasks differ, so each figure is a mean over those that have it."
    if warnings := run.summary.get("warnings"):
        yield f"The audit has {counted(len(warnings), 'warning')}, below, which may bear on these figures."
    if run.data.get("synthetic"):
        yield SYNTHETIC
    if runs.kind == "run" and run.arm == "federated" and runs.tested:
        yield "One run cannot say whether federating paid. `fedvul study` can compare it with training alone."
    elif runs.kind == "comparison" and runs.tested:
        yield "This is one seed; `fedvul study` repeats a comparison over several."
