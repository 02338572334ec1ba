"""A signature file of the first format is Parquet. Only this module needs Arrow to read signatures."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fedvul.data.fixes.columns import Arrays, items_of, merged, sizes_of, within


def read_arrays(path: Path, schema: dict[str, Any], version_key: str) -> Arrays:
    """Returns the file's columns and its version, as the present format has them. Damage raises `ValueError`."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            version = int((file.schema_arrow.metadata or {})[version_key.encode()])
            table = file.read(list(schema), use_threads=False)
        if "family" not in table.column_names:  # The release that wrote it read only C and C++.
            table = table.append_column("family", pa.repeat("c", table.num_rows))
        columns = {name: table[name] for name in schema} | {"time": table["time"].fill_null(np.nan)}
        arrays = merged(_arrays(schema[name], column, name) for name, column in columns.items())
    except (KeyError, pa.ArrowException) as error:
        raise ValueError(error) from error
    return arrays | {version_key: np.array([version])}


def _arrays(kind: Any, column: pa.ChunkedArray, name: str) -> Arrays:
    if column.null_count:
        raise ValueError("a value is missing")
    if isinstance(kind, dict):
        return merged(_arrays(own, pc.struct_field(column, field), within(name, field)) for field, own in kind.items())
    if kind is str:
        text = np.frombuffer(b"".join(column.cast(pa.binary()).to_pylist()), np.uint8)
        return _arrays(np.uint32, pc.binary_length(column), sizes_of(name)) | {items_of(name): text}
    if isinstance(kind, list):
        sizes = _arrays(np.uint32, pc.list_value_length(column), sizes_of(name))
        return sizes | _arrays(kind[0], pc.list_flatten(column), items_of(name))
    return {name: column.cast(pa.from_numpy_dtype(kind)).to_numpy()}
