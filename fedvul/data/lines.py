"""A vulnerable row may name its flaw lines."""

from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from fedvul.data.listing import Listing
from fedvul.data.samples import Samples


def marked_rows(samples: Samples) -> np.ndarray:
    """Returns a mask of the vulnerable rows that name flaw lines."""
    return (pc.list_value_length(samples.table["flaw_lines"]).to_numpy() > 0) & (samples.column("label") > 0)


def flawed_listings(samples: Samples, keep: np.ndarray) -> Iterator[tuple[int, Listing, np.ndarray]]:
    """Yields the index, listing and mask of flaw lines of each kept row that has code on a flaw line."""
    chosen = samples.where(keep)
    for row, code, numbers in zip(np.flatnonzero(keep), chosen.codes(), chosen.table["flaw_lines"], strict=True):
        listing = Listing.of(code)
        if (flawed := listing.among(numbers.as_py())).any():
            yield int(row), listing, flawed
