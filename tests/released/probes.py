"""Plug-ins that keep what fedvul hands them. Those objects are public, although their classes have no public path."""

from dataclasses import dataclass

import numpy as np

import fedvul
from fedvul import events

#: Each object, under the name by which the manual or a plug-in would call it.
GIVEN = {}


@fedvul.register_reader("released_probe")
class ProbeReader(fedvul.Reader):
    """Twenty functions, whatever the files hold."""

    def read(self, source):
        GIVEN.update({"source": source, "file": source.files[0]})
        return (fedvul.Sample(f"int f{number}() {{ return g{number % 2}(); }}", number % 2) for number in range(20))


@fedvul.register_splitter("released_probe")
class ProbeSplitter(fedvul.Splitter):
    """Gives every row to the first client."""

    def assign(self, samples, client_num, rng):
        GIVEN["samples"] = samples
        return np.zeros(len(samples), int)


@fedvul.register_metric("released_probe")
class ProbeMetric(fedvul.Metric):
    """Is always 0."""

    def compute(self, outcome):
        GIVEN.update({"outcome": outcome, "outcome.curve": outcome.curve})
        return 0.0


@fedvul.register_method("released_probe")
@dataclass
class ProbeMethod(fedvul.Personal):
    """Changes nothing in the training."""

    @fedvul.on(events.ModelStepped)
    def on_server(self, event):
        server = event.server
        GIVEN.update({"server": server, "server.settings": server.settings, "server.members[]": server.members[1]})
        GIVEN.update({"server.stages[]": server.stages[0], "server.settings.early_stop": server.settings.early_stop})

    @fedvul.on(events.TaskOffered)
    def on_client(self, event):
        client = event.client
        GIVEN.update({"client": client, "client.host": client.host, "client.data": client.data, "order": event.order})
        GIVEN.update({"client.settings": client.settings, "client.settings.optimizer": client.settings.optimizer})
        GIVEN.update({"personal.settings": self.settings, "personal.best": self.best})
        GIVEN[f"features of {client.problem.name}"] = client.data.train.features


@fedvul.register_method("released_messages")
@dataclass
class KeepMessages(fedvul.Method):
    """In the run folder `messages/`, its state is a record of every wire name."""

    records: list = fedvul.server_state(list)
