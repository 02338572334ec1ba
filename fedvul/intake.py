"""Reading the data that a config names, and settling what depends on both."""

from dataclasses import replace

from fedvul.config.resolved import Config
from fedvul.core.errors import InputError
from fedvul.core.progress import log
from fedvul.core.streams import stream
from fedvul.data.items import DataSet, ItemTable, load_items
from fedvul.data.loading import load_samples
from fedvul.data.partitions import Share
from fedvul.data.samples import Samples
from fedvul.federation import build_methods, data_set_of
from fedvul.lines.head import Flaws, training_flaws
from fedvul.problems.detection import LEFT_OUT


def load_labelled(config: Config) -> tuple[Samples, tuple[str, ...]]:
    """The rows that the task has a label for, and its classes. Those of a data set are left to `with_layouts`."""
    settings, seed = config.section("data"), config["seed"]
    if data_set := data_set_of(config):
        return load_items(data_set, settings, seed, config["federate.client_num"]), ()
    samples = load_samples(settings, seed, None if config["data.type"] == "auto" else config.chosen("data.type"))
    task = config.chosen("data.task")
    task.classes = task.find_classes(samples)
    return samples.where(task.labels(samples) != LEFT_OUT), task.classes


def held_out(config: Config, count: int) -> set[int]:
    """Of `count` clients, those that are only tested."""
    clients, rate = range(1, count + 1), config["federate.unseen_clients_rate"]
    if absent := config.clients.keys() - clients:
        raise InputError(f"There are settings for client_{min(absent)}, but the clients are 1 to {count}.")
    unseen = max(1, round(rate * count)) if rate else 0
    if count - unseen < max(1, config["federate.sample_client_num"]):
        raise InputError(
            f"Only {count - unseen} of {count} clients can train, which is too few. Lower "
            "federate.sample_client_num or federate.unseen_clients_rate."
        )
    return set(stream(config["seed"], "unseen").choice(list(clients), unseen, replace=False).tolist())


def number_of(config: Config, client: int) -> int:
    """A site that holds one share of a simulated partition is that share's client."""
    return max(0, config["distribute.data_idx"]) or client


def known_flaws(config: Config, samples: Samples) -> dict[int, Flaws]:
    flaws = {} if isinstance(samples, ItemTable) else training_flaws(samples, config["lines.bits"])
    if not (flaws or config["distribute.role"]):  # a site that has none still gets what the others learn
        raise InputError("lines.head: no training function has flaw lines. Give a flaw_lines column, or unset the key.")
    log.info("Line head: %s training functions have flaw lines.", f"{len(flaws):,}")
    return flaws


def with_layouts(config: Config, data_set: DataSet, table: ItemTable, shares: dict[int, Share]) -> Config:
    """The first client's layout is the federation's, and any other client's goes into its own section."""
    layouts = {}
    for client, share in shares.items():
        given, (shape, outputs) = config.for_client(client), data_set.layout(table.items, table.positions[share.rows])
        asked = given["model.out_channels"] or outputs  # spare classes do no harm, but a number has one output
        if given["model.input_shape"] not in ((), shape) or asked < outputs or asked > outputs == 1:
            raise InputError(
                f"The data of client {client} needs model.input_shape {list(shape)} and model.out_channels {outputs}. "
                "Unset both."
            )
        layouts[client] = {"model.input_shape": shape, "model.out_channels": asked}
    first = layouts[min(layouts)]
    common = first if 1 in layouts else {key: config[key] or own for key, own in first.items()}  # at another's site
    others = {client: {**config.clients.get(client, {}), **own} for client, own in layouts.items() if own != common}
    if others and any(method.pools_data for method in build_methods(config)):
        raise InputError("federate.method global cannot pool clients whose data differ in layout. Use local.")
    return replace(config.with_values({**table.items.settled, **common}), clients={**config.clients, **others})
