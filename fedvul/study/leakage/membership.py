"""Was this very example trained on? (Yeom et al., 2018; Nasr, Shokri and Houmansadr, 2019)"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from fedvul.core.tensors import Tensors
from fedvul.models.host import snapshot
from fedvul.study.leakage.findings import Finding, ranking
from fedvul.study.leakage.subject import Moment, Sighting, Subject
from fedvul.trainer.context import TrainContext
from fedvul.trainer.hooks import hook
from fedvul.trainer.trainer import Trainer

Group = tuple[np.ndarray, np.ndarray]


def membership(subject: Subject) -> Iterator[Finding]:
    targets, last = _Targets(subject), subject.last
    fits = (
        targets.by_class(client, targets.margins(client, last.model | subject.private_of_another(client)))
        for client in targets.rows
    )
    yield ranking("membership, from the last model", "client", (group for own in fits for group in own))
    yield ranking("membership, from an update", "server", targets.gains("membership", last))


def gradient_ascent(subject: Subject) -> Iterator[Finding]:
    """The server makes the model worse on its targets. Training wins back the most on those that a site holds."""
    targets, last, experiment = _Targets(subject), subject.last, subject.experiment
    data = subject.examples(np.concatenate(list(targets.rows.values())))
    settings = replace(experiment.config.train, batch_or_epoch="epoch", local_update_steps=1)
    subject.load(last, last.model)
    census, seed = experiment.federation.problem.census(data), experiment.config.seed
    Trainer([_Ascent()]).fit(
        TrainContext(subject.host, experiment.federation.problem, settings, data, last.model, census, seed)
    )
    spoilt = replace(last, model=snapshot({name: subject.host.trainable[name] for name in last.model}))
    yield ranking("membership, after gradient ascent", "server", targets.gains("ascent", spoilt))


def _margins(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """The log-odds of the true class. Unlike a loss, they do not flatten out on examples that fit well."""
    return logits.gather(1, labels[:, None])[:, 0] - logits.scatter(1, labels[:, None], -torch.inf).logsumexp(1)


class _Ascent:
    @hook("on_batch_forward", after="loss")
    def unlearn(self, ctx: TrainContext) -> None:
        # The negated loss has no floor, and would diverge.
        ctx.loss = torch.nn.functional.softplus(_margins(ctx.output.logits, ctx.batch.labels)).mean()


class _Targets:
    """For each site, some of its training examples and as many of its held-out ones."""

    def __init__(self, subject: Subject) -> None:
        self._subject, rng = subject, subject.stream("targets")
        self.rows: dict[int, np.ndarray] = {}
        for client, members in subject.training.items():
            others = subject.held_out[client]
            if size := min(len(members), len(others), -(-subject.samples // len(subject.training))):
                self.rows[client] = np.concatenate(
                    [rng.choice(part, size, replace=False) for part in (members, others)]
                )

    def margins(self, client: int, model: Tensors) -> np.ndarray:
        subject, rows = self._subject, self.rows[client]
        labels = torch.from_numpy(subject.examples(rows).labels)
        return _margins(subject.logits(subject.last, model, rows), labels).numpy()

    def by_class(self, client: int, scores: np.ndarray) -> list[Group]:
        labels = self._subject.examples(self.rows[client]).labels
        is_member = np.arange(len(labels)) < len(labels) // 2
        return [(scores[labels == label], is_member[labels == label]) for label in np.unique(labels)]

    def gains(self, name: str, moment: Moment) -> list[Group]:
        """How much better each site's targets fit with its update than without."""

        def look(seen: Sighting) -> list[Group]:
            if (client := seen.client) not in self.rows:
                return []
            return self.by_class(client, self.margins(client, seen.trained) - self.margins(client, seen.base))

        return [group for own in self._subject.play(name, moment, look)[0] for group in own]
