"""A pair is a flawed function and its fix. Its two rows are found here, so that training can keep them together."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedvul.core.errors import InputError
from fedvul.data.samples import Sample, Samples, without_layout

#: A row that is in no pair has this partner.
UNPAIRED = -1


def partners(samples: Samples) -> np.ndarray:
    """Returns each row's other half within its split. Several functions of one `pair` are matched by name first."""
    found, labels = np.full(len(samples), UNPAIRED), samples.column("label")
    has_pair = samples.column("pair") != ""
    for columns in (("pair", "split", "project", "name"), ("pair", "split", "project")):
        rows = np.flatnonzero(has_pair & (found == UNPAIRED))
        groups: dict[tuple[str, ...], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for row, *key in zip(rows.tolist(), *(samples.column(name)[rows] for name in columns), strict=True):
            groups[tuple(key)][labels[row]].append(row)
        for fixed, flawed in groups.values():
            if len(fixed) == len(flawed):
                found[fixed], found[flawed] = flawed, fixed
    return found


def leaders(samples: Samples) -> np.ndarray:
    """Returns the row that each row must go with: a fix goes with its flawed function, and any other with itself."""
    others = partners(samples)
    return np.where((others != UNPAIRED) & (samples.column("label") == 0), others, np.arange(len(samples)))


def holds_own_fix(samples: Samples) -> np.ndarray:
    """Marks the flawed rows that hold their fixed text, and whose fix is no row of its own."""
    holds = pc.not_equal(samples.table["fixed"], "").to_numpy() & (samples.column("label") == 1)
    return holds & (partners(samples) == UNPAIRED) if holds.any() else holds


def fixed_texts(samples: Samples) -> Samples:
    """Returns the rows with their fixed text in place of their code."""
    return samples.with_column("code", samples.table["fixed"])


def with_fixed_rows(samples: Samples) -> Samples:
    """Where a training row holds its own fixed text, this adds that text as the second row of a pair."""
    in_training = samples.column("split") == "train"
    rows = np.flatnonzero(in_training & holds_own_fix(samples))
    if not len(rows):
        return samples
    fixes = Samples.of(
        _fix_of(Sample(**cells)) for cells in samples.take(rows).table.select(Sample._fields).to_pylist()
    )
    texts, known = fixes.column("fingerprint"), samples.column("fingerprint")
    # A fix that changes only layout teaches nothing, and one that is held out elsewhere would leak.
    changes = texts != known[rows]
    alike = zip(fixes.where(~changes).codes(), samples.take(rows[~changes]).codes(), strict=True)
    changes[~changes] = [without_layout(fix) != without_layout(flaw) for fix, flaw in alike]
    usable = changes & ~np.isin(texts, known[~in_training])
    names = samples.column("pair")
    names[rows[usable]] = fixes.column("pair")[usable]
    flawed = samples.with_column("pair", pa.array(names, pa.string()))
    return replace(samples, table=pa.concat_tables([flawed.table, fixes.where(usable).table]))


def _fix_of(flawed: Sample) -> Sample:
    name = f"fix of {flawed.id}"
    return flawed._replace(code=flawed.fixed, label=0, fixed="", flaw_lines=(), id=name, pair=name)


def of_large_commits(samples: Samples, most: int) -> np.ndarray:
    """Marks the flawed and fixed rows of commits that change more functions than `most`. A CVE can name the commit."""
    commits = samples.column("commit")
    for row in np.flatnonzero(commits == "").tolist():
        commits[row] = next(iter(samples.table["cves"][row].as_py()), "")
    flawed = (samples.column("label") == 1) & (commits != "")
    if not flawed.any():
        raise InputError(
            "data.max_changed_functions: no vulnerable row has a commit or a CVE. Name its column in data.columns, or "
            "unset the key."
        )
    changes = set(zip(commits[flawed], samples.column("fingerprint")[flawed], strict=True))
    sizes = Counter(commit for commit, _ in changes)
    large = flawed & np.array([sizes[commit] > most for commit in commits])
    return large[leaders(samples)]
