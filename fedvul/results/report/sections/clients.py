"""Alone, federated and pooled, for each client."""

from collections.abc import Iterator

from fedvul.results.report import charts
from fedvul.results.report.blocks import Block, Chart, Section, Table
from fedvul.results.report.canvas import colours
from fedvul.results.report.charts import Series
from fedvul.results.report.folders import Run, Runs
from fedvul.results.report.sections.data import client_name
from fedvul.results.report.wording import capital, count, direction, figure

_MOST_CLIENTS = 30

#: For each kind of model, its figure for each client.
Columns = dict[str, list[float | None]]


def clients(runs: Runs) -> Section | None:
    run = runs.main
    if len(run.clients) < 2 or not runs.tested:
        return None
    name = run.title(run.metric)
    common, own = _on_common_split(runs), on_own_share(runs)
    blocks: list[Block] = [*client_charts(runs)]
    header = [f"{arm}, own data" for arm in own] + ["alone, all data"] * ("alone" in common)
    columns = [*own.values(), *([common["alone"]] if "alone" in common else [])]
    rows = [
        (client_name(client), count(client["test_samples"]), *map(figure, values))
        for client, *values in zip(run.clients, *columns, strict=True)
    ]
    blocks.append(Table(f"{capital(name)} for each client", ("Client", "own test size", *header), rows, folded=True))
    return Section("Each client", blocks, _lead(run))


def client_charts(runs: Runs) -> Iterator[Chart]:
    run = runs.main
    name, own = run.title(run.metric), on_own_share(runs)
    if common := _on_common_split(runs):
        caption = "Each client's own model on everyone's test data: how well it carries over to others' data."
        yield _chart("clients-common", "On the whole test split", run, common, name, caption, None)
    if any(value is not None for values in own.values() for value in values):
        caption = "A client's share of the test split is small, so these figures are rough."
        caption += " A dot is missing where the figure is undefined." * any(None in values for values in own.values())
        overall = run.test.get(run.metric) if len(own) == 1 and run.arm != "alone" else None
        yield _chart("clients-own", "On each client's own test data", run, own, name, caption, overall)


def _chart(file: str, title: str, run: Run, columns: Columns, name: str, caption: str, overall: float | None) -> Chart:
    by_size = sorted(range(len(run.clients)), key=lambda index: -run.clients[index]["train_samples"])
    shown = sorted(by_size[:_MOST_CLIENTS])
    caption += f" The {len(shown)} largest clients of {len(by_size):,}." * (len(shown) < len(by_size))
    series = [
        Series(arm, [values[index] for index in shown], colour=colour)
        for (arm, values), colour in zip(columns.items(), colours(list(columns)), strict=True)
    ]
    rows = [client_name(run.clients[index]) for index in shown]
    reference = None if overall is None else ("all clients", overall)
    return Chart(file, title, charts.dots(rows, series, f"test {name}", reference), caption)


def _comparable(runs: Runs) -> dict[str, Run]:
    """The runs whose clients are the main run's."""

    def dealt(run: Run) -> list[tuple[str, int, int]]:
        return [(client["name"], client["train_samples"], client["test_samples"]) for client in run.clients]

    return {arm: run for arm, run in runs.tested.items() if dealt(run) == dealt(runs.main)}


def _on_common_split(runs: Runs) -> Columns:
    arms, metric = _comparable(runs), runs.main.metric
    if not any(run.shares_test_split for run in arms.values()):
        return {}
    return {
        arm: [(client["test"] if run.arm == "alone" else run.test).get(metric) for client in run.clients]
        for arm, run in arms.items()
        if not run.is_personal
    }


def on_own_share(runs: Runs) -> Columns:
    """Runs of `local` from before `own_test` was recorded are left out."""
    keys = {arm: (run, "own_test" if run.shares_test_split else "test") for arm, run in _comparable(runs).items()}
    return {
        arm: [client[key].get(runs.main.metric) for client in run.clients]
        for arm, (run, key) in keys.items()
        if run.clients and key in run.clients[0]
    }


def at_home(runs: Runs) -> list[str]:
    """A gain on everyone's data can hide that a client gains nothing on its own."""
    own, run = on_own_share(runs), runs.main
    if run.arm == "alone" or not {"alone", run.arm} <= own.keys():
        return []
    pairs = [(a, b) for a, b in zip(own["alone"], own[run.arm], strict=True) if a is not None and b is not None]
    gains = sum(direction(run.metric) * (together - alone) > 0 for alone, together in pairs)
    text = f"On their own test data only, {gains} of {len(pairs)} clients do better {run.arm} than alone."
    return [text] if pairs else []


def _lead(run: Run) -> str:
    sign, name = direction(run.metric), run.title(run.metric)
    scored = [(client["test"].get(run.metric), client["name"]) for client in run.clients]
    defined = sorted((sign * value, client) for value, client in scored if value is not None)
    if not defined:
        return f"No client has the test data for a {name} of its own."
    (worst, last), (best, first) = defined[0], defined[-1]
    return f"{capital(run.arm)}, {name} runs from {figure(sign * worst)} at {last} to {figure(sign * best)} at {first}."
