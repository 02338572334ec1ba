"""Reading tokens and labels off an update (Melis et al., 2019; Zhao, Mopuri and Bilen, 2020)."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from fedvul.core.tensors import Tensors
from fedvul.models.light.ngram import NgramNetwork
from fedvul.models.transformer.classifier import Classifier
from fedvul.study.leakage.findings import Finding, NotApplicable, guessing, ranking
from fedvul.study.leakage.subject import Sighting, Subject

_PROBES = 16


def tokens(subject: Subject) -> Iterator[Finding]:
    """Only the rows of the tokens that were trained on get a gradient."""
    name, first, rng = _token_table(subject), subject.first, subject.stream("ties")
    size = len(first.model[name])

    def examples_with_token(rows: np.ndarray) -> np.ndarray:
        found = np.zeros(size, int)
        for row in rows.tolist():
            found[np.concatenate(subject.experiment.features.sequences(row))] += 1  # once, however often it occurs
        return found

    def named_rightly(client: int, scores: np.ndarray, ties: np.random.Generator) -> int:
        return int(used[client][np.lexsort((ties.random(size), -scores))[: used[client].sum()]].sum())

    seen, after = subject.play("tokens", first, lambda one: (one.client, _movement(one.base[name], one.delta[name])))
    moved = dict(seen)
    used = {client: examples_with_token(subject.training[client]) > 0 for client in moved}
    users, known = np.sum(list(used.values()), axis=0), examples_with_token(subject.all_held_out)
    rare, unused, total = users == 1, (known > 0) & (users == 0), int(users.sum())

    right = sum(named_rightly(client, scores, rng) for client, scores in moved.items())
    # With no update at all, one would name the tokens that are commonest in other code, and often be right.
    blind = sum(named_rightly(client, known, rng) for client in moved)
    yield guessing("the tokens of a site's data", "server", right / total, total, blind / total)
    if len(moved) > 1 and rare.any():
        yield ranking("which site has a rare token", "server", ((moved[one][rare], used[one][rare]) for one in moved))
    if rare.any() and unused.any():
        scores = _movement(first.model[name], after.model[name] - first.model[name])
        yield ranking("whether any site has a rare token", "client", [(scores[rare | unused], rare[rare | unused])])


def labels(subject: Subject) -> Iterator[Finding]:
    """The worst case: each site holds one example."""
    guesser = LabelGuesser(subject)

    def is_right(seen: Sighting) -> bool:
        return guesser.guess(seen) == subject.examples(seen.rows).labels[0]

    right = subject.try_sites("labels", guesser.deal_one, is_right, subject.trials)
    yield guessing(
        "the label of a lone example", "server", sum(right) / len(right), len(right), 1 / len(guesser.classes)
    )


class LabelGuesser:
    """An update on one example raises that class's logit on any input, whichever tensors are shared."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self._labels = subject, subject.examples(subject.all_training).labels
        self._probes = subject.stream("probes").permutation(subject.all_held_out)[:_PROBES]
        self.classes = np.unique(self._labels)

    def deal_one(self, rng: np.random.Generator) -> np.ndarray:
        """Every class is as likely as any other."""
        return rng.choice(self._subject.all_training[self._labels == rng.choice(self.classes)], 1)

    def guess(self, seen: Sighting) -> int:
        gains = (self._logits(seen.trained) - self._logits(seen.base)).mean(0).numpy()
        return int(self.classes[gains[self.classes].argmax()])

    def _logits(self, model: Tensors) -> torch.Tensor:
        return self._subject.logits(self._subject.first, model, self._probes)


def _movement(table: torch.Tensor, change: torch.Tensor) -> np.ndarray:
    """How far each row moved, apart from the weight decay that shrinks all alike."""
    shrinkage = ((change * table).sum(1) / table.square().sum(1)).nanmedian().nan_to_num()
    return (change - shrinkage * table).norm(dim=1).numpy()


def _token_table(subject: Subject) -> str:
    if subject.experiment.federation.learner.model.reads != "text":
        raise NotApplicable("the model does not read text")
    tables: list[torch.Tensor] = []
    for module in subject.host.network.modules():
        if isinstance(module, Classifier):
            tables.append(module.model.get_input_embeddings().weight)
        elif isinstance(module, NgramNetwork | nn.Embedding):
            tables.append(module.weight)
    for name in subject.first.model:
        if tables and subject.host.own[name] is tables[0]:
            return name
    raise NotApplicable("no table of tokens is exchanged; other tensors can still reveal tokens to stronger attacks")
