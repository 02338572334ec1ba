"""An inspection counts what a data set holds."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from fedvul.data.samples import SPLITS, Samples


def headline(samples: Samples) -> dict[str, Any]:
    return {
        "format": samples.format,
        "synthetic": samples.synthetic,
        "rows": len(samples),
        "vulnerable": int(samples.column("label").sum()),
        "rejected": sum(samples.rejected.values()),
        "rejected_reasons": dict(samples.rejected),
    }


def inspect_samples(samples: Samples) -> dict[str, Any]:
    splits = _counts(samples, "split")
    characters = pc.utf8_length(samples.table["code"]).to_numpy()
    points = np.percentile(characters, [0, 50, 90, 99, 100], method="nearest").tolist()
    return {
        **headline(samples),
        "splits": {name: splits[name] for name in (*SPLITS, "unknown") if name in splits},
        "languages": _counts(samples, "language"),
        "projects": _counts(samples, "project"),
        "cwes": _cwe_counts(samples),
        **{f"{name}s": sum(map(bool, samples.categories(name)[0])) for name in ("file", "commit", "pair", "program")},
        "with_flaw_lines": int(np.count_nonzero(pc.list_value_length(samples.table["flaw_lines"]).to_numpy())),
        "lengths": dict(zip(("min", "median", "p90", "p99", "max"), points, strict=True)),
    }


def _counts(samples: Samples, column: str) -> dict[str, dict[str, int]]:
    return _largest_first(*samples.categories(column), samples.column("label"))


def _cwe_counts(samples: Samples) -> dict[str, dict[str, int]]:
    """A row counts under each of its CWEs."""
    cwes, labels = samples.table["cwes"].combine_chunks(), samples.column("label")
    named = pc.list_flatten(cwes).dictionary_encode()
    without = np.flatnonzero(pc.list_value_length(cwes).to_numpy() == 0)
    places = np.concatenate([named.indices.to_numpy(), np.full(len(without), len(named.dictionary))])
    rows = np.concatenate([pc.list_parent_indices(cwes).to_numpy(), without])
    return _largest_first([*named.dictionary.to_pylist(), ""], places, labels[rows])


def _largest_first(names: list[str], places: np.ndarray, labels: np.ndarray) -> dict[str, dict[str, int]]:
    if not any(names):
        return {}
    rows, vulnerable = np.bincount(places), np.bincount(places, labels)
    return {
        names[place] or "unknown": {"rows": int(rows[place]), "vulnerable": int(vulnerable[place])}
        for place in np.argsort(-rows, kind="stable")
    }
