"""What kind of data does a site hold, apart from its labels? (Melis et al., 2019)"""

from collections.abc import Callable, Iterator

import numpy as np

from fedvul.core import tensors
from fedvul.core.tensors import RunningMean, Tensors
from fedvul.study.leakage.findings import Finding, NotApplicable, ranking
from fedvul.study.leakage.subject import Sighting, Subject


def property_inference(subject: Subject) -> Iterator[Finding]:
    """The attacker plays sites with and without the property on held-out data, and learns how their updates differ."""
    title, has = _property(subject)
    own, victims = ([rows[~has[rows]], rows[has[rows]]] for rows in (subject.all_held_out, subject.all_training))
    usual = int(np.median([len(rows) for rows in subject.training.values()]))
    if not (size := min(subject.samples // 4, usual, *(len(rows) // 2 for rows in (*own, *victims)))):
        raise NotApplicable("the examples do not fall into two kinds")

    def deal_from(pools: list[np.ndarray]) -> Callable[[np.random.Generator], np.ndarray]:
        return lambda rng: rng.choice(pools[rng.integers(2)], size, replace=False)

    kinds = (RunningMean(), RunningMean())

    def learn(seen: Sighting) -> None:
        kinds[int(has[seen.rows[0]])].include(_traits(seen.delta))

    subject.try_sites("shadow sites", deal_from(own), learn, subject.trials // 2)
    if not all(kind.weight for kind in kinds):
        raise NotApplicable("its few trials all drew the same kind of site")
    difference = tensors.subtract(kinds[1].result(), kinds[0].result())

    def score(seen: Sighting) -> tuple[float, bool]:
        return tensors.dot(difference, _traits(seen.delta)), has[seen.rows[0]]

    scored = subject.try_sites("sites", deal_from(victims), score, subject.trials)
    scores, truths = map(np.array, zip(*scored, strict=True))
    yield ranking(f"whether a site's {size} examples are {title}", "server", [(scores, truths)])


def _traits(delta: Tensors) -> Tensors:
    """Which way each weight moved, and how far."""
    length = tensors.dot(delta, delta) ** 0.5 or 1.0
    unit = {name: tensor / length for name, tensor in delta.items()}
    return unit | {f"{name}/size": tensor.abs() for name, tensor in unit.items()}


def _property(subject: Subject) -> tuple[str, np.ndarray]:
    """Its description, and which rows have it."""
    experiment = subject.experiment
    names, projects = experiment.samples.categories("project")
    has = projects == (commonest := np.bincount(projects[subject.all_training]).argmax())
    if 0.05 < has[subject.all_held_out].mean() < 0.95:
        return f"from {names[commonest]}", has
    if experiment.federation.learner.model.reads == "array":
        sums = np.array([np.sum(inputs) for inputs in subject.examples(np.arange(len(projects))).inputs])
        return "of high values", sums > np.median(sums)
    return "long", experiment.features.lengths >= np.median(experiment.features.lengths)
